//! The extractor that authenticates the session cookie, and gives a handler its API client and CSRF token.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::cookie::CookieJar;
use beckon_api_types::client::Client;
use beckon_api_types::common::ListQuery;
use beckon_api_types::tokens::Scope;
use beckon_domain::config::Config;
use beckon_engine::{Caller, Engine, Error, derive_secret};

use crate::error::{PageError, PageResult};
use crate::form_data::FormData;
use crate::in_process_transport::InProcessTransport;
use crate::state::ConsoleState;
use crate::urls::{PageUrl, encode_component};

pub const SESSION_COOKIE: &str = "beckon_session";
pub const CSRF_FIELD: &str = "_token";
pub const PAGE_SIZE: usize = 50;

/// A signed-in user's request. Without a valid session, the extractor redirects to the sign-in page.
pub struct CurrentUser {
    pub caller: Caller,
    /// Has the user's permissions.
    pub client: Client<InProcessTransport>,
    pub engine: Arc<Engine>,
    pub config: Arc<Config>,
    pub url: PageUrl,
}

impl FromRequestParts<ConsoleState> for CurrentUser {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &ConsoleState) -> Result<Self, Response> {
        let cookies = CookieJar::from_headers(&parts.headers);
        let session = cookies.get(SESSION_COOKIE).map(|cookie| cookie.value().to_owned()).unwrap_or_default();
        let url = PageUrl::new(&parts.uri);
        let to_rejection = |error| match error {
            Error::Unauthorized(_) => {
                Redirect::to(&format!("/sign-in?next={}", encode_component(&url.path_and_query))).into_response()
            }
            error => PageError::from(error).into_response(),
        };
        let caller = state.engine.sessions().authenticate_session(&session).await.map_err(to_rejection)?;
        let config = state.engine.config().load_config().await.map_err(to_rejection)?;
        let client = Client::from_transport(InProcessTransport { router: state.api.clone(), session });
        Ok(Self { caller, client, engine: state.engine.clone(), config, url })
    }
}

impl CurrentUser {
    pub fn is_admin(&self) -> bool {
        self.caller.scope == Scope::Admin
    }

    pub fn get_session(&self) -> &str {
        &self.client.get_transport().session
    }

    pub fn derive_csrf_token(&self) -> String {
        derive_secret(self.get_session(), "form")
    }

    /// Parses a posted form, and fails unless it has this session's CSRF token.
    pub fn verify_form(&self, body: &[u8]) -> PageResult<FormData> {
        let form = FormData::parse(body);
        // Comparing digests prevents a timing attack on the token.
        let expected_digest = derive_secret(&self.derive_csrf_token(), "");
        if form.iter().any(|(name, value)| name == CSRF_FIELD && derive_secret(value, "") == expected_digest) {
            Ok(form)
        } else {
            Err(PageError::new(StatusCode::FORBIDDEN, "The form is out of date; reload its page."))
        }
    }

    /// The query for the page of a list that the URL's `cursor` selects.
    pub fn build_page_query(&self) -> ListQuery {
        ListQuery { limit: Some(PAGE_SIZE), cursor: self.url.find_parameter("cursor"), ..ListQuery::default() }
    }

    /// Like [`Self::build_page_query`], with the URL's `rule`, `state` and `ticket` filters.
    pub fn build_filtered_query(&self) -> ListQuery {
        ListQuery {
            rule: self.url.find_parameter("rule"),
            state: self.url.find_parameter("state"),
            ticket: self.url.find_parameter("ticket"),
            ..self.build_page_query()
        }
    }
}
