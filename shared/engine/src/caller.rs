//! The authenticated identity behind an API request.

use beckon_api_types::tokens::Scope;
use beckon_domain::config::resources::Saved;
use beckon_domain::config::revision::AuditEntry;

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// The token's name. For an agent's token, the agent's name.
    pub name: String,
    pub scope: Scope,
}

impl Caller {
    /// The caller of changes that Beckon makes by itself.
    pub fn system() -> Self {
        Self { name: AuditEntry::SYSTEM_ACTOR.to_owned(), scope: Scope::Admin }
    }

    /// An application can see only the resources that it owns.
    pub fn can_see<T>(&self, saved: &Saved<T>) -> bool {
        self.scope != Scope::App || saved.owner.as_ref() == Some(&self.name)
    }

    pub fn build_audit_entry(&self, action: &str, collection: &str, id: impl std::fmt::Display) -> AuditEntry {
        AuditEntry::new(&self.name, action, format!("{collection}/{id}"))
    }
}
