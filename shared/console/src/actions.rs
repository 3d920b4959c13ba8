//! `POST /do`: makes the API call of a [`crate::components::button::Button`], then redirects or shows the result.

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect};
use beckon_api_types::connections::{ConnectionStatus, EndpointUrl};
use beckon_api_types::held_events::ReleaseResult;
use beckon_api_types::tokens::TokenView;
use maud::html;
use serde_json::Value;

use crate::components::button::{CALL_FIELD, REDIRECT_FIELD, RESULT_VIEW_FIELD, ResultView, VERSION_FIELD};
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::editor::FormState;
use crate::error::{PageError, PageResult};
use crate::form_data::FormData;
use crate::html::EMPTY;
use crate::urls::sanitize_redirect;

struct ResultPage {
    title: &'static str,
    message: String,
    secret: Option<String>,
}

pub async fn run_action(user: CurrentUser, body: Bytes) -> PageResult {
    let form = user.verify_form(&body)?;
    let return_path = sanitize_redirect(form.get(REDIRECT_FIELD));
    let response = call_api(&user, &form).await?;
    let Some(page) = build_result_page(form.get(RESULT_VIEW_FIELD).parse().ok(), &response) else {
        return Ok(Redirect::to(return_path).into_response());
    };
    let body = html! {
        p { (page.message) }
        @if let Some(secret) = page.secret {
            pre.secret { (secret) }
        }
        p { a.button href=(return_path) { "Done" } }
    };
    Ok(render_page(&user, page.title, EMPTY, body))
}

async fn call_api(user: &CurrentUser, form: &FormData) -> PageResult<Bytes> {
    let (method, path) = form.get(CALL_FIELD).split_once(' ').unwrap_or_default();
    let method: Method = method.parse().map_err(|_| {
        PageError::new(StatusCode::NOT_FOUND, format!("`{CALL_FIELD}` must be a method and an API path."))
    })?;
    let mut body = FormState::decode(form).value;
    if method == Method::PUT {
        // PUT replaces the resource, and the form has only the changed fields. `If-Match` detects a concurrent change.
        let mut resource: Value = user.client.call_path(Method::GET, path).send().await?;
        if let (Value::Object(resource_fields), Value::Object(changed_fields)) = (&mut resource, body) {
            resource_fields.extend(changed_fields);
        }
        body = resource;
    }
    let version = Some(form.get(VERSION_FIELD)).filter(|version| !version.is_empty());
    Ok(user.client.call_path::<()>(method, path).with_body(&body).with_if_match(version).send_bytes().await?)
}

/// `None` if the response has nothing to show.
fn build_result_page(view: Option<ResultView>, response: &[u8]) -> Option<ResultPage> {
    match view {
        Some(ResultView::Token) => {
            let TokenView { token, .. } = serde_json::from_slice(response).ok()?;
            Some(ResultPage {
                title: "New token",
                message: "Copy it now: it is not shown again.".to_owned(),
                secret: token,
            })
        }
        Some(ResultView::Url) => {
            let EndpointUrl { url, path, verification_token } = serde_json::from_slice(response).ok()?;
            let message = "Anyone who has this URL can post events.".to_owned();
            Some(ResultPage { title: "Endpoint URL", message, secret: url.or(path).or(verification_token) })
        }
        Some(ResultView::Test) => Some(describe_connection_test(serde_json::from_slice(response).ok()?)),
        None => describe_incomplete_replay(serde_json::from_slice(response).ok()?),
    }
}

fn describe_connection_test(status: ConnectionStatus) -> ResultPage {
    if let Some(error) = status.error {
        return ResultPage { title: "The connection test failed", message: error, secret: None };
    }
    let message = match status.identity {
        Some(identity) => format!("It is signed in as {}.", identity.name),
        None => "The provider responded.".to_owned(),
    };
    ResultPage { title: "The connection works", message, secret: None }
}

fn describe_incomplete_replay(ReleaseResult { count, still_held, refused, .. }: ReleaseResult) -> Option<ResultPage> {
    (still_held > 0).then(|| ResultPage {
        title: "Some events are still held",
        message: format!("Replayed {count}. Still held: {still_held}. {}", Vec::from_iter(refused).join(" ")),
        secret: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_shows_a_result_only_if_events_are_still_held() {
        let mut result = ReleaseResult { count: 2, ..ReleaseResult::default() };
        assert!(build_result_page(None, &serde_json::to_vec(&result).unwrap()).is_none());
        assert!(build_result_page(None, b"").is_none());

        result.still_held = 1;
        result.refused.insert("The account is paused.".to_owned());
        let page = build_result_page(None, &serde_json::to_vec(&result).unwrap()).unwrap();
        assert_eq!(page.message, "Replayed 2. Still held: 1. The account is paused.");
    }
}
