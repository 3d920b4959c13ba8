//! Accounts on a code host, and their trust levels.

use beckon_domain::event::{Actor, Membership};
use beckon_domain::providers::TrustLevel;
use beckon_domain::ticket::Named;
use serde_json::Value;

use crate::common::json::JsonExt;

/// The account's id is its login, which mentions and access lists use. The numeric id is kept as an alias, because a
/// login can pass to another user.
pub fn parse_account(login: &Value, numeric_id: &Value) -> Option<Named> {
    let login = Some(login.scalar_to_string()).filter(|login| !login.is_empty())?;
    let numeric_id = numeric_id.scalar_to_string();
    let aliases = if numeric_id.is_empty() { Vec::new() } else { vec![format!("id:{numeric_id}")] };
    Some(Named { id: login.clone(), name: login, aliases })
}

/// `trust_level` is a lower bound, which a lookup can raise.
pub fn build_user_actor(account: Named, trust_level: TrustLevel) -> Actor {
    let membership = if trust_level >= TrustLevel::Collaborator { Membership::Member } else { Membership::Unknown };
    Actor { account, membership, trust_level: Some(trust_level) }
}

/// Returns `actor` with its trust level raised to `trust_level`, and the membership that follows from it.
pub fn apply_trust_level(actor: &Actor, trust_level: TrustLevel) -> Actor {
    let trust_level = actor.trust_level.max(Some(trust_level));
    let membership = match actor.membership {
        Membership::Bot => Membership::Bot,
        _ if trust_level >= Some(TrustLevel::Collaborator) => Membership::Member,
        _ => Membership::Outsider,
    };
    Actor { account: actor.account.clone(), membership, trust_level }
}
