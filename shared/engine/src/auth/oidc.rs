//! Mapping the claims of an OpenID Connect ID token to a caller and a scope.

use beckon_api_types::tokens::Scope;
use beckon_domain::providers::oidc::OidcConfig;
use beckon_domain::util::text;
use serde_json::Value;

use crate::caller::Caller;
use crate::{Error, Result};

pub fn map_claims_to_caller(config: &OidcConfig<'_>, claims: &Value) -> Result<Caller> {
    let groups = &claims[config.groups_claim];
    // The claim is one string or an array of strings.
    let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
    let is_member = |allowed: &[String]| allowed.iter().any(|name| groups.iter().any(|group| group == name));
    let scope = if is_member(config.admin_groups) {
        Scope::Admin
    } else if is_member(config.viewer_groups) {
        Scope::Viewer
    } else {
        return Err(Error::Forbidden("your account is in none of the groups that may use Beckon".to_owned()));
    };
    let verified_email = claims["email"].as_str().filter(|_| claims["email_verified"] != false);
    let account = verified_email.or(claims["sub"].as_str()).unwrap_or_default();
    // No token's name can contain a colon, so the audit log distinguishes users from tokens.
    Ok(Caller { name: format!("oidc:{}", text::to_single_line(account, 100)), scope })
}
