//! Slack Web API client.

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::{ChatContext, Membership};
use beckon_domain::report::{Message, has_report_footer};
use beckon_domain::ticket::Named;
use beckon_domain::util::text;
use beckon_net::Method;
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::common::rest::parse_lenient_response;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::markup::chat::render_message;
use crate::traits::{ChatAddress, ChatService};

/// A user with any of these flags is not a full member.
const OUTSIDER_FLAGS: [&str; 5] = ["is_restricted", "is_ultra_restricted", "is_stranger", "is_bot", "deleted"];

pub struct Client<'a> {
    pub context: ClientContext<'a>,
}

impl Client<'_> {
    /// Sends the non-empty `parameters` as a form, which every method accepts. Only some accept JSON.
    async fn call(&self, method: &str, parameters: &[(&str, &str)]) -> CallResult<Value> {
        let form: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
        let request = self.context.build_request(Method::POST, method)?;
        let response = self.context.net.send(request.bearer_auth(&self.context.token).form(&form)).await?;
        let body = parse_lenient_response("Slack", &response)?;
        if body["ok"] == true {
            return Ok(body);
        }
        let code = body["error"].str_or_empty();
        let message = format!("Slack rejected {method}: {}", text::to_single_line(code, 100));
        Err(match code {
            "ratelimited" | "rate_limited" | "service_unavailable" => {
                CallError::Retryable { message, retry_after: None }
            }
            "" | "internal_error" | "fatal_error" | "request_timeout" => CallError::UnknownOutcome(message),
            "user_not_found" | "channel_not_found" | "thread_not_found" => CallError::NotFound(message),
            _ => CallError::Rejected(message),
        })
    }
}

#[async_trait]
impl ChatService for Client<'_> {
    async fn get_current_user(&self) -> CallResult<Named> {
        let identity = self.call("auth.test", &[]).await?;
        Ok(Named {
            id: identity["user_id"].str_or_empty().to_owned(),
            name: identity["user"].str_or_empty().to_owned(),
            aliases: Vec::new(),
        })
    }

    async fn get_membership(&self, person: &Named, chat: &ChatContext) -> CallResult<Membership> {
        let user = self.call("users.info", &[("user", &person.id)]).await?["user"].take();
        let mut team_ids = user["enterprise_user"]["teams"].array_or_empty().iter().chain([&user["team_id"]]);
        let is_in_workspace = team_ids.any(|team_id| *team_id == *chat.site);
        let is_member = is_in_workspace && OUTSIDER_FLAGS.iter().all(|flag| user[flag] != true);
        Ok(if is_member { Membership::Member } else { Membership::Outsider })
    }

    fn get_channel_address(&self, channel_id: &str, thread: Option<&str>) -> ChatAddress {
        ChatAddress { channel: channel_id.to_owned(), thread: thread.map(str::to_owned), service_url: None }
    }

    async fn open_direct_conversation(&self, person_id: &str) -> CallResult<ChatAddress> {
        let response = self.call("conversations.open", &[("users", person_id)]).await?;
        Ok(self.get_channel_address(response["channel"]["id"].str_or_empty(), None))
    }

    async fn has_message(&self, address: &ChatAddress, reference: &str, since: Time) -> CallResult<Option<bool>> {
        let method = if address.thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let thread = address.thread.as_deref().unwrap_or_default();
        let oldest = (since.millis() / 1000 - 60).to_string();
        let is_report = |message: &Value| {
            message["bot_id"].is_string() && has_report_footer(message["text"].str_or_empty(), Some(reference))
        };
        let mut cursor = String::new();
        loop {
            let form = [("channel", &*address.channel), ("ts", thread), ("oldest", &oldest), ("cursor", &cursor)];
            let page = self.call(method, &form).await?;
            let is_found = page["messages"].array_or_empty().iter().any(is_report);
            cursor = page["response_metadata"]["next_cursor"].str_or_empty().to_owned();
            if is_found || cursor.is_empty() {
                return Ok(Some(is_found));
            }
        }
    }

    async fn post_message(&self, address: &ChatAddress, message: &Message, reference: &str) -> CallResult<()> {
        let mention = message.to.as_ref().map(|person| format!("<@{}> ", person.id)).unwrap_or_default();
        let text = mention + &render_message(message, reference);
        let form = [
            ("channel", &*address.channel),
            ("thread_ts", address.thread.as_deref().unwrap_or_default()),
            ("text", &text),
            // Unfurling would make Slack fetch any URL that an agent wrote.
            ("unfurl_links", "false"),
            ("unfurl_media", "false"),
        ];
        self.call("chat.postMessage", &form).await.map(drop)
    }
}
