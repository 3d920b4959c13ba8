//! Authentication and authorization. A handler under `/v1` declares who may call it by taking one of these extractors.

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use beckon_api_types::tokens::Scope;
use beckon_domain::job::Job;
use beckon_engine::{Caller, Error};

use super::headers::get_header;
use crate::problem::{ApiResult, Problem};
use crate::routing::SharedEngine;

fn get_bearer_token(parts: &Parts) -> Result<&str, Error> {
    let header = get_header(parts, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or(Error::Unauthorized("send a token as `Authorization: Bearer TOKEN`"))
}

fn check_scope(scope: Scope, allowed_scopes: &[Scope]) -> Result<(), Error> {
    if allowed_scopes.contains(&scope) {
        return Ok(());
    }
    let message = match scope {
        _ if allowed_scopes.contains(&Scope::Agent) => {
            "this route requires an agent's token; `beckon agents token NAME` creates one"
        }
        Scope::Agent => "an agent's token works only under /v1/agent",
        Scope::App => "an application's token can access only its own rules and workflows",
        Scope::Viewer | Scope::Admin => "this route requires an admin token",
    };
    Err(Error::Forbidden(message.to_owned()))
}

async fn authorize(parts: &Parts, engine: &SharedEngine, allowed_scopes: &[Scope]) -> ApiResult<Caller> {
    let caller = engine.tokens().authenticate(get_bearer_token(parts)?).await?;
    check_scope(caller.scope, allowed_scopes)?;
    Ok(caller)
}

pub struct Admin(pub Caller);

impl FromRequestParts<SharedEngine> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        authorize(parts, engine, &[Scope::Admin]).await.map(Self)
    }
}

/// A caller who may write. The engine restricts an application to the resources that it manages.
pub struct AdminOrApp(pub Caller);

impl FromRequestParts<SharedEngine> for AdminOrApp {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        authorize(parts, engine, &[Scope::Admin, Scope::App]).await.map(Self)
    }
}

/// An admin or a viewer.
pub struct Reader;

impl FromRequestParts<SharedEngine> for Reader {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        authorize(parts, engine, &[Scope::Admin, Scope::Viewer]).await.map(|_| Self)
    }
}

/// A [`Reader`], or an application, which may see only the resources that it manages.
pub struct ReaderOrApp(pub Caller);

impl FromRequestParts<SharedEngine> for ReaderOrApp {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        authorize(parts, engine, &[Scope::Admin, Scope::Viewer, Scope::App]).await.map(Self)
    }
}

/// The name of the agent whose token a runner sent.
pub struct Runner(pub String);

impl FromRequestParts<SharedEngine> for Runner {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        authorize(parts, engine, &[Scope::Agent]).await.map(|caller| Self(caller.name))
    }
}

/// The token of a running job, and that job.
pub struct JobToken {
    pub token: String,
    pub job: Box<Job>,
}

impl FromRequestParts<SharedEngine> for JobToken {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        let token = get_bearer_token(parts)?;
        let job = engine.leases().authenticate_job(token).await?;
        Ok(Self { token: token.to_owned(), job: Box::new(job) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_scheme_is_accepted_in_any_letter_case() {
        for (value, expected) in [("bEARER  abc ", Some("abc")), ("Basic abc", None), ("abc", None), ("Bearer", None)] {
            let request = axum::http::Request::builder().header(header::AUTHORIZATION, value).body(()).unwrap();
            assert_eq!(get_bearer_token(&request.into_parts().0).ok(), expected, "{value}");
        }
    }

    #[test]
    fn a_rejected_scope_gets_a_message_with_the_fix() {
        assert!(check_scope(Scope::Viewer, &[Scope::Admin, Scope::Viewer]).is_ok());
        for (scope, allowed_scope, expected) in [
            (Scope::Viewer, Scope::Admin, "admin token"),
            (Scope::Agent, Scope::Admin, "/v1/agent"),
            (Scope::App, Scope::Admin, "its own rules"),
            (Scope::Admin, Scope::Agent, "beckon agents token"),
        ] {
            assert!(check_scope(scope, &[allowed_scope]).unwrap_err().to_string().contains(expected), "{scope}");
        }
    }
}
