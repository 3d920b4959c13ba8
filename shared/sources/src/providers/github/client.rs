//! GitHub REST client: App and token authentication, rate limits and pagination.

use beckon_domain::Time;
use beckon_domain::providers::github::{GitHubAuth, GitHubConfig};
use beckon_domain::util::time::MINUTE;
use beckon_net::{Method, RequestBuilder, Response};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::common::cache::CachedToken;
use crate::common::json::JsonExt;
use crate::common::rest::{self, with_json_body};
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::providers::shared::code_host::{self, ListPage, PageLimit};

pub const MAX_COMMENT_CHARS: usize = 65_000;

pub struct Client<'a> {
    pub context: ClientContext<'a>,
    pub config: GitHubConfig<'a>,
}

/// The identity that a request is authenticated as.
#[derive(Clone, Copy)]
pub enum Principal<'a> {
    App,
    /// The installation that covers this repository.
    Repository(&'a str),
    Installation(&'a str),
}

impl Client<'_> {
    pub fn is_app(&self) -> bool {
        self.config.is_app()
    }

    fn create_jwt(&self) -> CallResult<String> {
        let GitHubAuth::App { app_id, .. } = self.config.auth else {
            return Err(CallError::Rejected("the connection has no app_id".to_owned()));
        };
        let invalid_key = |_| CallError::Unauthorized("the private_key is not an RSA key in PEM form".to_owned());
        let key = EncodingKey::from_rsa_pem(self.context.token.replace("\\n", "\n").as_bytes()).map_err(invalid_key)?;
        // `iat` is backdated and `exp` is below the ten-minute maximum, to allow for clock skew.
        let now = self.context.now.millis() / 1000;
        let claims = json!({"iss": app_id, "iat": now - 60, "exp": now + 480});
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).map_err(invalid_key)
    }

    async fn call_as_app(&self, method: Method, path: &str, body: Option<&Value>) -> CallResult<Value> {
        let request = with_json_body(self.context.build_request(method, path)?, body);
        let call =
            async { rest::parse_response("GitHub", &self.send(add_headers(request, &self.create_jwt()?)).await?) };
        call.await.map_err(CallError::for_read_only_call)
    }

    /// The App's installation that covers `repo`.
    pub async fn get_installation(&self, repo: &str) -> CallResult<Value> {
        match self.call_as_app(Method::GET, &format!("repos/{repo}/installation"), None).await {
            Err(CallError::NotFound(_)) => Err(CallError::NotFound(format!("the App is not installed on {repo}"))),
            result => result,
        }
    }

    /// Creates an installation token, valid for an hour. `restrictions` limits its repositories and permissions.
    pub async fn create_token(&self, installation_id: &str, restrictions: Value) -> CallResult<String> {
        let path = format!("app/installations/{installation_id}/access_tokens");
        Ok(self.call_as_app(Method::POST, &path, Some(&restrictions)).await?["token"].scalar_to_string())
    }

    /// Adds the credentials of `principal` to `request`.
    pub async fn authorize(&self, principal: Principal<'_>, request: RequestBuilder) -> CallResult<RequestBuilder> {
        let token = match principal {
            _ if !self.is_app() => self.context.token.clone(),
            Principal::App => self.create_jwt()?,
            Principal::Repository(repo) => {
                let get_id = async { Ok(self.get_installation(repo).await?["id"].scalar_to_string()) };
                self.get_installation_token(principal, get_id).await?
            }
            Principal::Installation(id) => self.get_installation_token(principal, async { Ok(id.to_owned()) }).await?,
        };
        Ok(add_headers(request, &token))
    }

    /// Returns the response without checking its status, except for rate limiting.
    pub async fn send_as(
        &self,
        principal: Principal<'_>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> CallResult<Response> {
        let request = with_json_body(self.context.build_request(method, path)?, body);
        self.send(self.authorize(principal, request).await?).await
    }

    /// Awaits `installation_id` only if no token is cached.
    async fn get_installation_token(
        &self,
        principal: Principal<'_>,
        installation_id: impl Future<Output = CallResult<String>>,
    ) -> CallResult<String> {
        let ClientContext { cache, now, .. } = self.context;
        let create = async {
            let value = self.create_token(&installation_id.await?, json!({})).await?;
            Ok(CachedToken { value, refresh_at: now + 50 * MINUTE })
        };
        cache.get_or_create_token(&self.token_cache_key(principal), now, create).await
    }

    fn token_cache_key(&self, principal: Principal<'_>) -> String {
        self.context.token_cache_key(match principal {
            Principal::App => "",
            Principal::Repository(scope) | Principal::Installation(scope) => scope,
        })
    }

    pub async fn send(&self, request: RequestBuilder) -> CallResult<Response> {
        let response = self.context.net.send(request).await?;
        check_rate_limit(&response, self.context.now)?;
        Ok(response)
    }

    /// Evicts the cached token of `principal` if `response` rejects it.
    pub fn parse_response(&self, principal: Principal<'_>, response: &Response) -> CallResult<Value> {
        let result = rest::parse_response("GitHub", response);
        result.map_err(|error| self.context.cache.invalidate_if_unauthorized(&self.token_cache_key(principal), error))
    }

    pub async fn call(
        &self,
        principal: Principal<'_>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> CallResult<Value> {
        self.parse_response(principal, &self.send_as(principal, method, path, body).await?)
    }

    /// `path` is relative to `repos/{repo}`.
    pub async fn get(&self, repo: &str, path: &str) -> CallResult<Value> {
        self.call(Principal::Repository(repo), Method::GET, &format!("repos/{repo}{path}"), None)
            .await
            .map_err(CallError::for_read_only_call)
    }

    pub async fn post(&self, repo: &str, path: &str, body: Value) -> CallResult<Value> {
        self.call(Principal::Repository(repo), Method::POST, &format!("repos/{repo}{path}"), Some(&body)).await
    }

    pub async fn list_pages(&self, principal: Principal<'_>, path: &str, limit: PageLimit) -> CallResult<Vec<Value>> {
        let fetch_page = |path: String| async move {
            Ok(ListPage { body: self.call(principal, Method::GET, &path, None).await?, has_next_page: None })
        };
        code_host::fetch_pages(path, limit, fetch_page).await.map_err(CallError::for_read_only_call)
    }

    /// Like [`Self::get`], but null if the resource does not exist, and `None` if the connection may not read it.
    pub async fn get_if_permitted(&self, repo: &str, path: &str) -> CallResult<Option<Value>> {
        let principal = Principal::Repository(repo);
        let get = async {
            let response = self.send_as(principal, Method::GET, &format!("repos/{repo}{path}"), None).await?;
            match response.status.as_u16() {
                403 => Ok(None),
                404 | 410 => Ok(Some(Value::Null)),
                _ => self.parse_response(principal, &response).map(Some),
            }
        };
        get.await.map_err(CallError::for_read_only_call)
    }

    /// Like [`Self::list`], but empty if the list does not exist, and `None` if the connection may not read it.
    pub async fn list_if_permitted(&self, repo: &str, path: &str, limit: PageLimit) -> CallResult<Option<Vec<Value>>> {
        let fetch_page = |path: String| async move {
            let body = self.get_if_permitted(repo, &path).await?.ok_or(CallError::NotFound(path))?;
            Ok(ListPage { body, has_next_page: None })
        };
        rest::ignore_not_found(code_host::fetch_pages(path, limit, fetch_page).await)
    }

    /// Lists the 100 newest pull requests in any state whose head is `branch` in `repo` itself, not in a fork.
    pub async fn list_branch_pull_requests(&self, repo: &str, branch: &str) -> CallResult<Vec<Value>> {
        let head = format!("{}:{branch}", repo.split('/').next().unwrap_or_default());
        let path = format!("repos/{repo}/pulls?head={}&state=all", rest::percent_encode(&head));
        self.list_pages(Principal::Repository(repo), &path, PageLimit::Count(100)).await
    }

    pub async fn list(&self, repo: &str, path: &str) -> CallResult<Vec<Value>> {
        self.list_pages(Principal::Repository(repo), &format!("repos/{repo}{path}"), PageLimit::Unlimited).await
    }
}

fn add_headers(request: RequestBuilder, token: &str) -> RequestBuilder {
    request
        .bearer_auth(token)
        .header("accept", "application/vnd.github+json")
        .header("x-github-api-version", "2022-11-28")
}

fn is_quota_exhausted(response: &Response) -> bool {
    response.get_header("x-ratelimit-remaining") == Some("0")
}

/// GitHub reports rate limiting with 403 as well as 429.
pub fn check_rate_limit(response: &Response, now: Time) -> CallResult<()> {
    let is_rate_limited = matches!(response.status.as_u16(), 403 | 429)
        && (is_quota_exhausted(response) || String::from_utf8_lossy(&response.body).contains("rate limit"));
    if is_rate_limited { Err(build_rate_limit_error(response, now)) } else { Ok(()) }
}

pub fn build_rate_limit_error(response: &Response, now: Time) -> CallError {
    let until_reset = response
        .get_header("x-ratelimit-reset")
        .filter(|_| is_quota_exhausted(response))
        .and_then(|seconds| seconds.parse::<u32>().ok())
        .map(|seconds| Time::from_millis(i64::from(seconds) * 1000).since(now));
    let retry_after = response.get_retry_after().or(until_reset).unwrap_or(MINUTE);
    CallError::Retryable { message: "GitHub's rate limit was reached".to_owned(), retry_after: Some(retry_after) }
}
