//! The `If-Match` and `Idempotency-Key` headers.

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use beckon_domain::util::validation::require;
use beckon_engine::{Error, Precondition};

use crate::problem::{ApiResult, Problem};
use crate::routing::SharedEngine;

/// The trimmed value of the header `name`. A value that is not ASCII reads as empty.
pub fn get_header<'a>(parts: &'a Parts, name: &str) -> Option<&'a str> {
    Some(parts.headers.get(name)?.to_str().unwrap_or_default().trim())
}

pub struct IfMatch(pub Precondition);

impl FromRequestParts<SharedEngine> for IfMatch {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &SharedEngine) -> ApiResult<Self> {
        Ok(Self(parse_if_match(get_header(parts, header::IF_MATCH.as_str()))?))
    }
}

fn parse_if_match(value: Option<&str>) -> Result<Precondition, Error> {
    match value {
        None => Ok(Precondition::None),
        Some("*") => Ok(Precondition::Exists),
        Some(tag) => tag.trim_start_matches("W/").trim_matches('"').parse().map(Precondition::Version).map_err(|_| {
            let message = "If-Match must be `*` or the resource's ETag, such as \"3\"; read the resource again";
            Error::PreconditionFailed(message.to_owned())
        }),
    }
}

pub struct IdempotencyKey(pub Option<String>);

impl FromRequestParts<SharedEngine> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &SharedEngine) -> ApiResult<Self> {
        let key = get_header(parts, "idempotency-key");
        let is_valid = key.is_none_or(|key| (1..=255).contains(&key.len()));
        require(is_valid, "Idempotency-Key", "use 1 to 255 ASCII characters")?;
        Ok(Self(key.map(str::to_owned)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn if_match_accepts_a_wildcard_and_bare_quoted_or_weak_versions() {
        assert!(matches!(parse_if_match(None), Ok(Precondition::None)));
        assert!(matches!(parse_if_match(Some("*")), Ok(Precondition::Exists)));
        for tag in ["3", "\"3\"", "W/\"3\""] {
            assert!(matches!(parse_if_match(Some(tag)), Ok(Precondition::Version(3))), "{tag}");
        }
        for tag in ["", "\"abc\"", "-1"] {
            assert!(matches!(parse_if_match(Some(tag)), Err(Error::PreconditionFailed(_))), "{tag}");
        }
    }
}
