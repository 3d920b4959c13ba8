//! Linear GraphQL client. User-supplied text is sent only as variables, never in the query.

use beckon_domain::Time;
use beckon_domain::providers::linear::{LinearAuth, LinearConfig};
use beckon_domain::util::text;
use beckon_domain::util::time::days;
use beckon_net::{Method, Response};
use serde_json::{Value, json};

use super::types::get_nodes;
use crate::common::cache::CachedToken;
use crate::common::json::JsonExt;
use crate::common::rest;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::traits::TicketRef;

pub const USER_FIELDS: &str = "{ id name displayName email guest app }";
pub const ISSUE_FIELDS: &str = "id identifier title url description priorityLabel trashed labelIds \
    labels { nodes { id name } } team { id key name } state { id name type } assignee { id name displayName email }";
pub const PAGE_INFO: &str = "pageInfo { hasNextPage endCursor }";
/// Linear documents no limit. This is well below the length that it is known to accept.
pub const MAX_COMMENT_CHARS: usize = 30_000;

pub struct Client<'a> {
    pub context: ClientContext<'a>,
    pub config: LinearConfig<'a>,
}

impl Client<'_> {
    async fn get_authorization_header(&self) -> CallResult<String> {
        let ClientContext { token, cache, now, .. } = &self.context;
        let LinearAuth::OAuthApp { client_id, .. } = self.config.auth else {
            // An API key is sent without an authorization scheme.
            return Ok(if token.starts_with("lin_oauth_") { format!("Bearer {token}") } else { token.clone() });
        };
        let cache_key = self.context.token_cache_key("");
        let access_token = cache.get_or_create_token(&cache_key, *now, self.request_app_token(client_id)).await?;
        Ok(format!("Bearer {access_token}"))
    }

    async fn request_app_token(&self, client_id: &str) -> CallResult<CachedToken> {
        let form = [
            ("grant_type", "client_credentials"),
            ("scope", "read,write,app:assignable,app:mentionable"),
            ("client_id", client_id),
            ("client_secret", &self.context.token),
        ];
        let request = self.context.build_request(Method::POST, "oauth/token")?.form(&form);
        let grant = rest::send(self.context.net, "Linear", request).await.map_err(CallError::for_read_only_call)?;
        Ok(CachedToken {
            value: grant["access_token"].str_or_empty().to_owned(),
            refresh_at: self.context.now + days(7),
        })
    }

    /// Returns the response's `data`. Linear can return errors with status 200, and rate limiting with status 400.
    pub async fn execute_query(&self, query: &str, variables: Value) -> CallResult<Value> {
        let request = self
            .context
            .build_request(Method::POST, "graphql")?
            .header("authorization", self.get_authorization_header().await?)
            .json(&json!({"query": query, "variables": variables}));
        let response = self.context.net.send(request).await?;
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let result = match &body["errors"][0] {
            Value::Null => rest::parse_response("Linear", &response).map(|_| body["data"].clone()),
            error => Err(classify_graphql_error(error, &response, self.context.now)),
        };
        let cache_key = self.context.token_cache_key("");
        result.map_err(|error| self.context.cache.invalidate_if_unauthorized(&cache_key, error))
    }

    pub async fn get_issue(&self, ticket: TicketRef<'_>, fields: &str) -> CallResult<Value> {
        let query = format!("query($id: String!) {{ issue(id: $id) {{ {fields} }} }}");
        Ok(self.execute_query(&query, json!({"id": ticket.id})).await?["issue"].clone())
    }

    /// Lists every node of the GraphQL connection `list`, on `issue` if given and otherwise at the query root.
    pub async fn list_nodes(&self, issue: Option<TicketRef<'_>>, list: &str, fields: &str) -> CallResult<Vec<Value>> {
        let page = format!("{list}(first: 250, after: $after) {{ nodes {{ {fields} }} {PAGE_INFO} }}");
        let query = match issue {
            Some(_) => format!("query($after: String, $id: String!) {{ issue(id: $id) {{ {page} }} }}"),
            None => format!("query($after: String) {{ {page} }}"),
        };
        let mut all_nodes = Vec::new();
        let mut after = Value::Null;
        for _ in 0..40 {
            let data = self.execute_query(&query, json!({"after": after, "id": issue.map(|issue| issue.id)})).await?;
            let page = &data.get("issue").unwrap_or(&data)[list];
            all_nodes.extend_from_slice(get_nodes(page));
            if page["pageInfo"]["hasNextPage"] != true {
                return Ok(all_nodes);
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
        Err(CallError::Rejected(format!("`{list}` exceeds the limit of 10,000 items")))
    }

    /// Executes the mutation `{entity}Create`, or `{entity}Update` if `id` is given.
    pub async fn execute_mutation(&self, entity: &str, id: Option<&str>, input: Value) -> CallResult<()> {
        let mutation = format!("{entity}{}", if id.is_some() { "Update" } else { "Create" });
        let input_type = format!("{}{}Input", mutation[..1].to_uppercase(), &mutation[1..]);
        let (id_declaration, id_argument) = if id.is_some() { ("$id: String!, ", "id: $id, ") } else { ("", "") };
        let query = format!(
            "mutation({id_declaration}$input: {input_type}!) \
             {{ done: {mutation}({id_argument}input: $input) {{ success }} }}"
        );
        let data = self.execute_query(&query, json!({"id": id, "input": input})).await?;
        (data["done"]["success"] == true)
            .ok_or_else(|| CallError::Rejected(format!("Linear's {mutation} did not succeed")))
    }

    pub async fn get_user(&self, id: &str, fields: &str) -> CallResult<Value> {
        let query = format!("query($id: String!) {{ user(id: $id) {fields} }}");
        Ok(self.execute_query(&query, json!({"id": id})).await?["user"].clone())
    }
}

fn classify_graphql_error(error: &Value, response: &Response, now: Time) -> CallError {
    let detail = error["message"].str_or_empty();
    let extensions = &error["extensions"];
    let code = format!("{} {}", extensions["type"].str_or_empty(), extensions["code"].str_or_empty()).to_lowercase();
    let message = format!("Linear rejected the request: {}", text::to_single_line(detail, 300));
    if code.contains("ratelimited") {
        let reset_millis = response.get_header("x-ratelimit-requests-reset").and_then(|millis| millis.parse().ok());
        let until_reset = reset_millis.map(|millis| Time::from_millis(millis).since(now));
        CallError::Retryable { message, retry_after: response.get_retry_after().or(until_reset) }
    } else if code.contains("authentication") {
        CallError::Unauthorized("Linear did not accept the credentials; they may have expired".to_owned())
    } else if detail.to_lowercase().contains("not found") {
        CallError::NotFound(message)
    } else if code.contains("internal") || code.contains("lock timeout") || response.status.is_server_error() {
        CallError::UnknownOutcome(message)
    } else {
        CallError::Rejected(message)
    }
}
