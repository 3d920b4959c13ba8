//! Posting a report to a chat channel, a direct conversation, or the thread of the request.

use beckon_domain::config::resources::ReportTarget;
use beckon_domain::report::{Message, SendResult};
use beckon_sources::CallError;
use beckon_sources::traits::ChatAddress;

use super::ReportSender;
use super::sender::{NOT_RESENT, SendAttempt};
use crate::Result;

impl ReportSender {
    pub(super) async fn post_in_chat(&self, attempt: SendAttempt<'_>) -> Result<SendResult> {
        let SendAttempt { config, report, .. } = attempt;
        let target = &attempt.delivery.target;
        let request = report.user_request.as_ref();
        let name = match target {
            ReportTarget::Channel { connection, .. } | ReportTarget::Dm { connection, .. } => connection.as_str(),
            _ => request.map_or("", |request| &request.connection),
        };
        let no_client = || Ok(SendResult::Rejected(format!("connection `{name}` does not exist or has no token")));
        let Some(saved) = config.connections.get(name) else { return no_client() };
        let Some(client) = self.clients.get_chat_client(name, &saved.spec).await? else { return no_client() };
        // The requester's account id is valid only on the connection that received the request.
        let requester = request.filter(|request| request.connection == name).map(|request| &request.person);
        let address = match target {
            ReportTarget::Channel { id, thread, .. } => client.get_channel_address(id, thread.as_deref()),
            ReportTarget::Dm { id, .. } => {
                let account_id = id.as_deref().or(requester.map(|person| person.id.as_str())).or_else(|| {
                    let request = request?;
                    config.find_person(&request.connection, &request.person)?.get_account_id(name)
                });
                let Some(account_id) = account_id else {
                    return Ok(SendResult::Dropped(format!("nobody with an account on `{name}` asked for it")));
                };
                client.open_direct_conversation(account_id).await.map_err(CallError::for_read_only_call)?
            }
            _ => request.and_then(|request| request.chat.as_ref()).map(ChatAddress::from).unwrap_or_default(),
        };
        if attempt.maybe_sent {
            let search = client.has_message(&address, report.get_reference(), report.created_at).await;
            match search.map_err(CallError::for_read_only_call)? {
                Some(true) => return Ok(SendResult::Sent),
                Some(false) => {}
                None => return Ok(SendResult::Rejected(NOT_RESENT.to_owned())),
            }
        }
        let to = requester.filter(|_| *target == ReportTarget::Comment).cloned();
        client.post_message(&address, &Message { to, ..report.message.clone() }, report.get_reference()).await?;
        Ok(SendResult::Sent)
    }
}
