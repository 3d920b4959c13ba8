//! The value of a trigger's `mention` field.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::config_values::Scalar;

/// Whom a comment must mention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Scalar", into = "Value")]
pub enum Mention {
    /// `false`: any comment matches.
    NotRequired,
    /// `true`: Beckon, by its handle or by the connection's account.
    Bot,
    /// Only the typed handle.
    Handle,
    /// Only the connection's account.
    Identity,
    /// `"@login"`.
    Login(String),
}

impl TryFrom<Scalar> for Mention {
    type Error = &'static str;

    fn try_from(Scalar(text): Scalar) -> Result<Self, Self::Error> {
        let is_login = |name: &&str| {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        Ok(match text.trim() {
            "false" | "none" => Self::NotRequired,
            "true" => Self::Bot,
            "handle" => Self::Handle,
            "identity" => Self::Identity,
            other => {
                let login = other.strip_prefix('@').filter(is_login);
                Self::Login(
                    login.ok_or("use true, false, handle, identity, or a login such as \"@reviewer\"")?.to_owned(),
                )
            }
        })
    }
}

impl From<Mention> for Value {
    fn from(mention: Mention) -> Self {
        match mention {
            Mention::NotRequired => false.into(),
            Mention::Bot => true.into(),
            Mention::Handle => "handle".into(),
            Mention::Identity => "identity".into(),
            Mention::Login(login) => format!("@{login}").into(),
        }
    }
}
