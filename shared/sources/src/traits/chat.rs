//! [`ChatService`]: posts messages and checks membership in a chat provider.

use async_trait::async_trait;
use beckon_domain::Time;
use beckon_domain::event::{ChatContext, Membership};
use beckon_domain::report::Message;
use beckon_domain::ticket::Named;

use super::webhook_source::WebhookSource;
use crate::context::ClientContext;
use crate::error::CallResult;

/// The conversation that a message is posted to.
#[derive(Clone, Debug, Default)]
pub struct ChatAddress {
    pub channel: String,
    pub thread: Option<String>,
    pub service_url: Option<String>,
}

impl From<&ChatContext> for ChatAddress {
    fn from(chat: &ChatContext) -> Self {
        Self { channel: chat.channel.clone(), thread: chat.thread.clone(), service_url: chat.service_url.clone() }
    }
}

pub trait ChatProvider: WebhookSource {
    fn create_chat_service<'a>(&self, context: ClientContext<'a>) -> Box<dyn ChatService + 'a>;
}

#[async_trait]
pub trait ChatService: Send + Sync {
    /// The bot account that the connection's credentials belong to.
    async fn get_current_user(&self) -> CallResult<Named>;

    /// A guest or a user from another organization is an outsider.
    async fn get_membership(&self, person: &Named, chat: &ChatContext) -> CallResult<Membership>;

    fn get_channel_address(&self, channel_id: &str, thread: Option<&str>) -> ChatAddress;

    async fn open_direct_conversation(&self, person_id: &str) -> CallResult<ChatAddress>;

    /// Whether the report `reference` was posted after `since`. `None` if the provider cannot list messages.
    async fn has_message(&self, address: &ChatAddress, reference: &str, since: Time) -> CallResult<Option<bool>>;

    async fn post_message(&self, address: &ChatAddress, message: &Message, reference: &str) -> CallResult<()>;
}
