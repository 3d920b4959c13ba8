//! The decider: at most one model call to choose what a request starts, and one to summarise the result.
//!
//! Each call is recorded in the store before it is made, so a crash results in a menu or a reply without a summary,
//! never in a second call.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::AllowedRequesters;
use beckon_domain::event::Membership;
use beckon_domain::id::RequestId;
use beckon_domain::report::{Report, Subject};
use beckon_domain::request::llm::{Summary, build_decide_request, build_summary_request};
use beckon_domain::request::{MenuReason, Request, UserRequest};
use beckon_domain::spend::{CostAttribution, CostCategory, Usage};
use beckon_sources::CallError;
use beckon_sources::llm::REQUEST_TIMEOUT;

use super::apply_decision::{ApplyResult, TicketLookup, apply_decision, find_active_run, find_ticket_reference};
use super::policy::{ModelResponse, RequestPolicy};
use crate::llm::{ModelAvailability, ModelService};
use crate::outbox::EffectKind;
use crate::ports::Key;
use crate::providers::{CallLimiter, ProviderClients};
use crate::storage::records::LastReply;
use crate::storage::{CommitOutcome, Db, Txn, keys};
use crate::tickets::TicketResolver;
use crate::{Error, Result};

/// After this long, a model call has either returned or its process has died.
const MODEL_CALL_EXPIRY: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(20));

enum ModelStep {
    Done(ModelResponse),
    /// Another worker may be calling the model for the same request.
    RetryAt(Time),
}

pub struct Decider {
    pub(crate) db: Db,
    pub(crate) models: Arc<ModelService>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
    pub(crate) ticket_resolver: Arc<TicketResolver>,
}

impl Decider {
    /// Returns the time at which to try again, if another worker's model call is in flight.
    pub async fn decide_request(&self, id: RequestId) -> Result<Option<Time>> {
        let mut txn = self.db.begin();
        let Some(mut request) = read_undecided_request(&mut txn, id).await? else { return Ok(None) };
        let config = txn.load_config().await?;
        request.membership = self.resolve_membership(&config, &request).await?;
        let response = match self.request_proposal(txn, &config, &mut request).await? {
            ModelStep::Done(response) => response,
            ModelStep::RetryAt(time) => return Ok(Some(time)),
        };
        while self.commit_decision(id, request.membership, &response).await? == ApplyResult::StaleTicketLookup {}
        Ok(None)
    }

    /// Releases a report that awaits its summary, with the model's summary if one is available.
    pub async fn summarize_report(&self, request_id: RequestId, report_id: &str) -> Result<()> {
        let subject = Subject::Request(request_id);
        let report_key = Key::new(keys::report_partition(subject), report_id);
        let summary = self.request_summary(request_id, &report_key).await?;
        self.db
            .transact(async |txn| {
                let Some(mut report) = read_unsummarized_report(txn, &report_key).await? else { return Ok(()) };
                if let Some(summary) = &summary {
                    summary.apply(&mut report.message);
                }
                report.awaits_summary = false;
                txn.put(&report);
                txn.add_effect(EffectKind::SendReports(subject), Duration::ZERO);
                Ok(())
            })
            .await
    }

    /// A chat event does not say whether its sender is a guest. That matters only if `requests.who` is `anyone`.
    async fn resolve_membership(&self, config: &Config, request: &Request) -> Result<Membership> {
        let UserRequest { chat, connection, person, .. } = &request.user_request;
        let workspace = config.resolve_workspace(request.origin.rule.as_deref(), None);
        if workspace.is_some_and(|saved| saved.spec.requests.who == Some(AllowedRequesters::Anyone))
            && let Some(chat) = chat
            && let Some(saved) = config.connections.get(connection)
            && let Some(client) = self.clients.get_chat_client(connection, &saved.spec).await?
        {
            return match self.call_limiter.call_destination(connection, client.get_membership(person, chat)).await {
                Err(Error::Provider(CallError::NotFound(_) | CallError::Rejected(_))) => Ok(Membership::Outsider),
                result => result,
            };
        }
        Ok(request.membership)
    }

    /// Calls the model if the decision needs it and no call has been made. `txn` has read `request`.
    async fn request_proposal(&self, mut txn: Txn<'_>, config: &Config, request: &mut Request) -> Result<ModelStep> {
        let no_proposal = |reason| Ok(ModelStep::Done(ModelResponse::without_proposal(reason)));
        let policy = RequestPolicy::new(config, request);
        let Ok(actions) = &policy.allowed_actions else { return no_proposal(MenuReason::Unresolved) };
        if policy.decide_without_model(request, actions).is_some()
            || find_active_run(&mut txn, request.ticket.as_ref()).await?.is_some()
        {
            return no_proposal(MenuReason::Unresolved);
        }
        let availability = self.models.find_available_model(config, policy.workspace.as_ref()).await?;
        if let Some(called_at) = request.called_at {
            let expires_at = called_at + MODEL_CALL_EXPIRY;
            return if txn.now < expires_at {
                Ok(ModelStep::RetryAt(expires_at))
            } else {
                no_proposal(MenuReason::Timeout)
            };
        }
        let connection = match availability {
            ModelAvailability::Available(connection) => connection,
            ModelAvailability::NotConfigured => return no_proposal(MenuReason::NoProvider),
            ModelAvailability::BudgetExhausted => return no_proposal(MenuReason::ProviderRefused),
        };

        let UserRequest { text, person, conversation, .. } = &request.user_request;
        let last_reply = txn.get::<LastReply>(keys::last_reply_key(conversation)).await?.map(|reply| reply.text);
        let ticket = request.ticket.as_ref().map(Into::into);
        let llm_request = build_decide_request(text, &person.name, ticket, last_reply.as_deref(), actions);
        request.called_at = Some(txn.now);
        txn.put(&*request);
        if txn.try_commit().await? == CommitOutcome::Conflict {
            return Ok(ModelStep::RetryAt(self.db.now()));
        }
        let completion = self.models.call_model_unless_suspended(connection, &llm_request).await;
        let response = ModelResponse { proposal: completion.parse(), error_message: completion.error_detail() };
        self.record_request_charge(config, request, "decide", completion.usage).await?;
        Ok(ModelStep::Done(response))
    }

    /// Fetches the ticket that the decision names, if any, and then applies the decision in a transaction.
    async fn commit_decision(
        &self,
        id: RequestId,
        membership: Membership,
        response: &ModelResponse,
    ) -> Result<ApplyResult> {
        let mut txn = self.db.begin();
        let Some(request) = read_undecided_request(&mut txn, id).await? else { return Ok(ApplyResult::Applied) };
        let lookup = match find_ticket_reference(&mut txn, &Request { membership, ..request }, response).await? {
            Some(reference) => Some(self.look_up_ticket(&*txn.load_config().await?, reference).await?),
            None => None,
        };
        txn.run(async |txn| {
            let Some(request) = read_undecided_request(txn, id).await? else { return Ok(ApplyResult::Applied) };
            Box::pin(apply_decision(txn, Request { membership, ..request }, response, lookup.as_ref())).await
        })
        .await
    }

    async fn look_up_ticket(&self, config: &Config, reference: String) -> Result<TicketLookup> {
        match self.ticket_resolver.find_ticket(config, &reference).await {
            Err(error) if error.is_retryable() => Err(error),
            result => Ok(TicketLookup { reference, ticket: result.ok() }),
        }
    }

    /// `None` if the report needs no summary, a call has already been made, or the model is unavailable or fails.
    async fn request_summary(&self, request_id: RequestId, report_key: &Key) -> Result<Option<Summary>> {
        let mut txn = self.db.begin();
        let config = txn.load_config().await?;
        let Some(report) = read_unsummarized_report(&mut txn, report_key).await? else { return Ok(None) };
        let request = txn.get::<Request>(keys::request_key(request_id)).await?;
        let Some(mut request) = request.filter(|request| !request.summarised) else { return Ok(None) };
        let workspace = RequestPolicy::new(&config, &request).workspace;
        let availability = self.models.find_available_model(&config, workspace.as_ref()).await?;
        let ModelAvailability::Available(connection) = availability else { return Ok(None) };
        request.summarised = true;
        txn.put(&request);
        if txn.try_commit().await? == CommitOutcome::Conflict {
            return Ok(None);
        }
        let llm_request = build_summary_request(&request.user_request.text, &report.message);
        let completion = self.models.call_model_unless_suspended(connection, &llm_request).await;
        let summary = completion.parse::<Summary>().ok();
        self.record_request_charge(&config, &request, "result", completion.usage).await?;
        Ok(summary)
    }

    async fn record_request_charge(
        &self,
        config: &Config,
        request: &Request,
        call_name: &str,
        usage: Option<Usage>,
    ) -> Result<()> {
        let category = CostCategory::for_request(request.user_request.chat.as_ref().map(|chat| chat.source));
        let description = format!("request {}: {call_name}", request.user_request.request);
        let workspace = RequestPolicy::new(config, request).workspace;
        let attribution =
            CostAttribution { origin: &request.origin, workspace: workspace.as_ref(), ticket: request.ticket.as_ref() };
        self.models.record_charge(config, category, &description, &attribution, usage).await?;
        Ok(())
    }
}

async fn read_undecided_request(txn: &mut Txn<'_>, id: RequestId) -> Result<Option<Request>> {
    Ok(txn.get::<Request>(keys::request_key(id)).await?.filter(|request| request.decided.is_none()))
}

async fn read_unsummarized_report(txn: &mut Txn<'_>, key: &Key) -> Result<Option<Report>> {
    Ok(txn.get::<Report>(key.clone()).await?.filter(|report| report.awaits_summary))
}
