//! Signing in with a token, a one-time link or OpenID Connect, and signing out.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use beckon_domain::util::text::to_single_line;
use beckon_engine::{Error, SESSION_TTL, derive_secret};
use maud::html;

use crate::current_user::{CurrentUser, SESSION_COOKIE};
use crate::error::{PageError, PageResult};
use crate::form_data::FormData;
use crate::html::document::render_standalone_page;
use crate::html::text::capitalize;
use crate::state::ConsoleState;
use crate::urls::{get_request_origin, sanitize_redirect};

/// Binds the identity provider's callback to the browser that started the sign-in.
const OIDC_ATTEMPT_COOKIE: &str = "beckon_attempt";
const OIDC_ATTEMPT_TTL: Duration = Duration::from_secs(600);

/// Shows the form, or redeems the `code` of a one-time link.
pub async fn show_sign_in(
    State(state): State<ConsoleState>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> PageResult {
    let query = FormData::parse(query.unwrap_or_default().as_bytes());
    match query.get("code") {
        "" => render_sign_in_form(&state, query.get("next"), None).await,
        code => {
            let session = state.engine.sessions().sign_in_with_link(code).await;
            complete_sign_in(&state, &headers, query.get("next"), session).await
        }
    }
}

pub async fn sign_in_with_token(State(state): State<ConsoleState>, headers: HeaderMap, body: Bytes) -> PageResult {
    let form = FormData::parse(&body);
    let session = state.engine.sessions().sign_in_with_token(form.get("token").trim()).await;
    complete_sign_in(&state, &headers, form.get("next"), session).await
}

pub async fn start_oidc_sign_in(State(state): State<ConsoleState>, headers: HeaderMap) -> PageResult {
    let attempt = beckon_engine::generate_token_secret();
    let url = state.engine.sessions().get_authorization_url(&get_request_origin(&headers), &attempt).await?;
    Ok(redirect_with_cookie(&url, build_cookie(&headers, OIDC_ATTEMPT_COOKIE, attempt, OIDC_ATTEMPT_TTL)))
}

pub async fn finish_oidc_sign_in(
    State(state): State<ConsoleState>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> PageResult {
    let query = FormData::parse(query.unwrap_or_default().as_bytes());
    let cookies = CookieJar::from_headers(&headers);
    let attempt = cookies.get(OIDC_ATTEMPT_COOKIE).map(Cookie::value);
    let verified_attempt = attempt.filter(|attempt| derive_secret(attempt, "state") == query.get("state"));
    let session = match (verified_attempt, query.get("code")) {
        (None, _) => {
            Err(Error::Unauthorized("this sign-in was not started in this browser, or has timed out; try again"))
        }
        (Some(_), "") => Err(Error::Forbidden(format!(
            "the identity provider rejected the sign-in: {}",
            to_single_line(query.get("error"), 60)
        ))),
        (Some(attempt), code) => {
            state.engine.sessions().sign_in_with_oidc(&get_request_origin(&headers), attempt, code).await
        }
    };
    complete_sign_in(&state, &headers, "", session).await
}

pub async fn sign_out(user: CurrentUser, headers: HeaderMap, body: Bytes) -> PageResult {
    user.verify_form(&body)?;
    user.engine.sessions().sign_out(user.get_session()).await?;
    Ok(redirect_with_cookie("/sign-in", build_cookie(&headers, SESSION_COOKIE, String::new(), Duration::ZERO)))
}

/// Sets the session cookie and redirects to `next_path`, or shows the form with the error.
async fn complete_sign_in(
    state: &ConsoleState,
    headers: &HeaderMap,
    next_path: &str,
    session: Result<String, Error>,
) -> PageResult {
    match session {
        Ok(session) => {
            let cookie = build_cookie(headers, SESSION_COOKIE, session, SESSION_TTL);
            Ok(redirect_with_cookie(sanitize_redirect(next_path), cookie))
        }
        Err(error) => render_sign_in_form(state, next_path, Some(error.into())).await,
    }
}

async fn render_sign_in_form(state: &ConsoleState, next_path: &str, error: Option<PageError>) -> PageResult {
    let has_identity_provider = state.engine.config().load_config().await?.find_identity_provider().is_some();
    let body = html! {
        @if let Some(error) = &error {
            p.alert role="alert" { (capitalize(&error.detail)) }
        }
        @if has_identity_provider {
            a.button.primary href="/sign-in/oidc" { "Sign in with your company account" }
        }
        form.stack method="post" action="/sign-in" {
            input type="hidden" name="next" value=(next_path);
            label {
                "Admin or viewer token"
                input type="password" name="token" required autocomplete="current-password" autofocus;
            }
            button.primary[!has_identity_provider] { "Sign in" }
        }
    };
    let status = error.map_or(StatusCode::OK, |error| error.status);
    Ok((status, render_standalone_page("Sign in", body)).into_response())
}

fn build_cookie(request_headers: &HeaderMap, name: &'static str, value: String, max_age: Duration) -> Cookie<'static> {
    Cookie::build((name, value))
        .path("/")
        .max_age(max_age.try_into().unwrap_or_default())
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(get_request_origin(request_headers).starts_with("https:"))
        .build()
}

fn redirect_with_cookie(location: &str, cookie: Cookie<'static>) -> Response {
    (CookieJar::new().add(cookie), Redirect::to(location)).into_response()
}

#[cfg(test)]
mod tests {
    use axum::http::header;

    use super::*;

    #[test]
    fn a_cookie_is_http_only_and_is_secure_except_on_loopback() {
        for (host, expected) in [
            ("127.0.0.1:8700", "beckon_session=secret; HttpOnly; SameSite=Lax; Path=/; Max-Age=60"),
            ("beckon.example", "beckon_session=secret; HttpOnly; SameSite=Lax; Secure; Path=/; Max-Age=60"),
        ] {
            let headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            let cookie = build_cookie(&headers, SESSION_COOKIE, "secret".to_owned(), Duration::from_secs(60));
            assert_eq!(redirect_with_cookie("/", cookie).headers()[header::SET_COOKIE], expected);
        }
    }
}
