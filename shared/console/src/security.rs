//! Middleware for every console route: security headers, the cross-site check and limits on form size.

use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const MAX_FORM_BYTES: usize = 1 << 20;
/// Lower, because this form is posted without a session.
const MAX_SIGN_IN_FORM_BYTES: usize = 32 << 10;
const DEFAULT_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn apply_security_policy(request: Request, next: Next) -> Response {
    let mut response =
        if request.method() == Method::POST { handle_post(request, next).await } else { next.run(request).await };
    for (name, value) in DEFAULT_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A form's CSRF token is the main defence. `Sec-Fetch-Site` also covers sign-in, which has no session or token.
async fn handle_post(request: Request, next: Next) -> Response {
    if request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return (StatusCode::FORBIDDEN, "This form was sent from another site.").into_response();
    }
    let max_bytes = if request.uri().path() == "/sign-in" { MAX_SIGN_IN_FORM_BYTES } else { MAX_FORM_BYTES };
    match beckon_api::buffer_request(request, max_bytes).await {
        Ok(request) => next.run(request).await,
        Err(rejection) => *rejection,
    }
}
