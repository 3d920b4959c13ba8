//! GitLab REST client: authentication, pagination and resource paths.

use beckon_net::{Method, RequestBuilder, Response};
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::common::rest::{self, percent_encode, with_json_body};
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::providers::shared::code_host::{self, ListPage, PageLimit, TicketKey};
use crate::traits::TicketRef;

/// GitLab accepts a million characters. This limit keeps a comment readable.
pub const MAX_COMMENT_CHARS: usize = 100_000;

pub struct Client<'a> {
    pub context: ClientContext<'a>,
}

impl Client<'_> {
    pub fn build_request(&self, method: Method, path: &str) -> CallResult<RequestBuilder> {
        Ok(self.context.build_request(method, &format!("api/v4/{path}"))?.bearer_auth(&self.context.token))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> CallResult<Value> {
        rest::send(self.context.net, "GitLab", with_json_body(self.build_request(method, path)?, body)).await
    }

    pub async fn get(&self, path: &str) -> CallResult<Value> {
        self.call(Method::GET, path, None).await.map_err(CallError::for_read_only_call)
    }

    pub async fn list(&self, path: &str) -> CallResult<Vec<Value>> {
        self.list_pages(path, PageLimit::Unlimited).await
    }

    pub async fn list_pages(&self, path: &str, limit: PageLimit) -> CallResult<Vec<Value>> {
        let fetch_page = |path: String| async move { parse_page(&self.send_get(&path).await?) };
        code_host::fetch_pages(path, limit, fetch_page).await.map_err(CallError::for_read_only_call)
    }

    /// Like [`Self::list_pages`], but empty if the list does not exist or the token may not read it.
    pub async fn list_or_empty(&self, path: &str, limit: PageLimit) -> CallResult<Vec<Value>> {
        let fetch_page = |path: String| async move {
            match self.send_get(&path).await? {
                response if matches!(response.status.as_u16(), 403 | 404) => {
                    Ok(ListPage { body: Value::Null, has_next_page: None })
                }
                response => parse_page(&response),
            }
        };
        code_host::fetch_pages(path, limit, fetch_page).await.map_err(CallError::for_read_only_call)
    }

    async fn send_get(&self, path: &str) -> CallResult<Response> {
        Ok(self.context.net.send(self.build_request(Method::GET, path)?).await?)
    }

    pub fn project_path(name: &str) -> CallResult<String> {
        Ok(format!("projects/{}", percent_encode(code_host::validate_repository_name(name)?)))
    }

    pub fn merge_request_path(repository: &str, iid: u64) -> CallResult<String> {
        Ok(format!("{}/merge_requests/{iid}", Self::project_path(repository)?))
    }

    pub fn ticket_path(ticket: TicketRef<'_>) -> CallResult<String> {
        let TicketKey { repository, separator, suffix } = code_host::parse_key(ticket.key)?;
        let collection = match separator {
            '#' => "issues",
            '!' => "merge_requests",
            _ if ticket.id.contains(".commit.") => "repository/commits",
            _ => return Err(CallError::NotFound(format!("{} is a branch, which has no conversation", ticket.key))),
        };
        Ok(format!("{}/{collection}/{}", Self::project_path(repository)?, percent_encode(suffix)))
    }

    pub async fn find_user_id(&self, username: &str) -> CallResult<Option<Value>> {
        let users = self.get(&format!("users?username={}", percent_encode(username))).await?;
        Ok(users.array_or_empty().first().map(|user| user["id"].clone()))
    }
}

/// A page that is not the last can be short, because GitLab removes the items that the token may not read after paging.
fn parse_page(response: &Response) -> CallResult<ListPage> {
    let has_next_page = response.get_header("x-next-page").map(|next_page| !next_page.is_empty());
    Ok(ListPage { body: rest::parse_response("GitLab", response)?, has_next_page })
}
