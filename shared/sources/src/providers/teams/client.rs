//! Bot Framework connector client, for posting to Teams.

use std::time::Duration;

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::{ChatContext, Membership};
use beckon_domain::providers::teams::TeamsConfig;
use beckon_domain::report::Message;
use beckon_domain::ticket::Named;
use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_net::Method;
use serde_json::{Value, json};
use url::Url;

use super::authentication::ISSUER;
use super::webhook::BOT_ID_PREFIX;
use crate::common::cache::CachedToken;
use crate::common::json::JsonExt;
use crate::common::rest::parse_lenient_response;
use crate::context::ClientContext;
use crate::error::{CallError, CallResult};
use crate::markup::chat::{escape_markup, render_message};
use crate::signature;
use crate::traits::{ChatAddress, ChatService};

pub struct Client<'a> {
    pub context: ClientContext<'a>,
    pub config: TeamsConfig<'a>,
}

impl Client<'_> {
    fn bot_id(&self) -> String {
        format!("{BOT_ID_PREFIX}{}", self.config.client_id)
    }

    async fn get_access_token(&self) -> CallResult<String> {
        let login_url = self.config.login_url.unwrap_or("https://login.microsoftonline.com");
        let tenant_id = self.config.tenant_id;
        let token_url = format!("{login_url}/{tenant_id}/oauth2/v2.0/token");
        let cache_key =
            signature::sign_hex(&self.context.token, format!("{token_url} {}", self.config.client_id).as_bytes());
        let token = self
            .context
            .cache
            .get_or_create_token(&cache_key, self.context.now, self.request_access_token(&token_url))
            .await;
        token.map_err(CallError::for_read_only_call)
    }

    async fn request_access_token(&self, token_url: &str) -> CallResult<CachedToken> {
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", self.config.client_id),
            ("client_secret", &self.context.token),
            ("scope", &format!("{ISSUER}/.default")),
        ];
        let response =
            self.context.net.send(self.context.net.build_request(Method::POST, token_url)?.form(&form)).await?;
        let grant = parse_lenient_response("Microsoft's token endpoint", &response)?;
        let ttl = Duration::from_secs(grant["expires_in"].as_u64().unwrap_or(0)).min(HOUR);
        Ok(CachedToken {
            value: grant["access_token"].str_or_empty().to_owned(),
            refresh_at: self.context.now + ttl - 5 * MINUTE,
        })
    }

    /// Sends a POST with `body`, or else a GET, to `path` under `v3/conversations`.
    ///
    /// `service_url` comes from a webhook, so it gets the access token only if it has the origin of the connection's.
    async fn call(&self, service_url: Option<&str>, path: &[&str], body: Option<Value>) -> CallResult<Value> {
        let default_url =
            Url::parse(self.config.service_url).map_err(|error| CallError::Rejected(error.to_string()))?;
        let mut url = service_url
            .and_then(|url| Url::parse(url).ok())
            .filter(|url| url.origin() == default_url.origin())
            .unwrap_or(default_url);
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["v3", "conversations"]).extend(path);
        }
        let request = match body {
            Some(body) => self.context.net.build_request(Method::POST, url.as_str())?.json(&body),
            None => self.context.net.build_request(Method::GET, url.as_str())?,
        };
        parse_lenient_response(
            "Teams",
            &self.context.net.send(request.bearer_auth(self.get_access_token().await?)).await?,
        )
    }
}

fn get_teams_id(person: &Named) -> &str {
    person.aliases.first().unwrap_or(&person.id)
}

#[async_trait]
impl ChatService for Client<'_> {
    async fn get_current_user(&self) -> CallResult<Named> {
        self.get_access_token().await?;
        Ok(Named { id: self.bot_id(), name: self.config.client_id.to_owned(), aliases: Vec::new() })
    }

    async fn get_membership(&self, person: &Named, chat: &ChatContext) -> CallResult<Membership> {
        let path = [&*chat.channel, "members", get_teams_id(person)];
        let member = self.call(chat.service_url.as_deref(), &path, None).await?;
        let is_in_tenant = member["tenantId"].as_str().is_some_and(|tenant| tenant.eq_ignore_ascii_case(&chat.site));
        Ok(if is_in_tenant && member["userRole"] == "user" { Membership::Member } else { Membership::Outsider })
    }

    /// In Teams a thread is a separate conversation.
    fn get_channel_address(&self, channel_id: &str, thread: Option<&str>) -> ChatAddress {
        let channel = thread.map_or_else(|| channel_id.to_owned(), |thread| format!("{channel_id};messageid={thread}"));
        ChatAddress { channel, ..ChatAddress::default() }
    }

    async fn open_direct_conversation(&self, person_id: &str) -> CallResult<ChatAddress> {
        let tenant_id = self.config.tenant_id;
        let body = json!({
            "bot": {"id": self.bot_id()},
            "members": [{"id": person_id}],
            "isGroup": false,
            "tenantId": tenant_id,
            "channelData": {"tenant": {"id": tenant_id}},
        });
        let conversation = self.call(None, &[], Some(body)).await?;
        Ok(self.get_channel_address(conversation["id"].str_or_empty(), None))
    }

    async fn has_message(&self, _: &ChatAddress, _: &str, _: Time) -> CallResult<Option<bool>> {
        Ok(None)
    }

    async fn post_message(&self, address: &ChatAddress, message: &Message, reference: &str) -> CallResult<()> {
        let mut text = render_message(message, reference).replace('\n', "<br>");
        let mut entities = Vec::new();
        if let Some(person) = &message.to {
            let tag = format!("<at>{}</at>", escape_markup(&person.name));
            let mentioned = json!({"id": get_teams_id(person), "name": person.name});
            entities.push(json!({"type": "mention", "text": tag, "mentioned": mentioned}));
            text = format!("{tag} {text}");
        }
        // Sent as XML, so that Markdown in an agent's text cannot form an image or a link with a misleading label.
        let body = json!({"type": "message", "textFormat": "xml", "text": text, "entities": entities});
        self.call(address.service_url.as_deref(), &[&address.channel, "activities"], Some(body)).await.map(drop)
    }
}
