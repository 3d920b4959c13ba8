//! API tokens and their scopes.

use beckon_domain::Time;
use beckon_domain::util::config_values::DurationSpec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Admin,
    /// Read-only access to everything that an admin can read.
    Viewer,
    /// Leases and completes the jobs of one agent.
    Agent,
    /// Saves, reads and deletes only the rules and workflows that the application owns.
    App,
}

impl Scope {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    pub scope: Scope,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateTokenRequest {
    /// How long the previous secret remains valid, such as `1h`. By default it expires immediately.
    #[schema(value_type = Option<String>)]
    pub overlap: Option<DurationSpec>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Token)]
pub struct TokenView {
    pub name: String,
    pub scope: Scope,
    pub created_at: Time,
    /// When the previous secret expires or expired.
    pub overlap_until: Option<Time>,
    /// The secret. Present only in the response that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}
