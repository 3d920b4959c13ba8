//! Trust levels: the values of a trigger's `min_author`.

/// How far an event's actor is trusted, from lowest to highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TrustLevel {
    Anyone,
    /// On a code host, someone who has contributed.
    Contributor,
    /// On a code host, someone who was given access to the repository.
    Collaborator,
    Member,
    Owner,
}
