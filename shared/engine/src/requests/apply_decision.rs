//! Staging a request's decision in a transaction: the work or the open question, the reply, and the logs.
//!
//! The decision is made under the transaction's configuration, which may be newer than the one shown to the model.

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Action, ActionKind};
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::delivery::outcome::{Outcome, Reason, StartedWork};
use beckon_domain::job::draft_jobs;
use beckon_domain::origin::JobOrigin;
use beckon_domain::playbook::assignment::PlaybookDraft;
use beckon_domain::playbook::run::Run;
use beckon_domain::report::{ReportContext, ReportDraft, Subject};
use beckon_domain::request::llm::Proposal;
use beckon_domain::request::{
    AllowedAction, Choice, Decision, Question, Reply, Request, RequestOutcome, UserRequest, compose_reply,
};
use beckon_domain::ticket::Ticket;
use beckon_domain::util::config_values::Scalar;
use beckon_domain::util::text;

use super::conversations::read_conversation_state;
use super::policy::{ModelResponse, RequestPolicy};
use crate::Result;
use crate::execution::job_transitions::start_jobs;
use crate::execution::task_transitions::submit_playbook;
use crate::reporting::reports::enqueue_reports;
use crate::spend::budgets::find_exhausted_budget;
use crate::storage::records::RuleLogRecord;
use crate::storage::{Txn, keys};
use crate::tickets::state::{get_pending_task, read_ticket_state};

/// The result of resolving a ticket's key or URL before the transaction.
pub struct TicketLookup {
    pub reference: String,
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ApplyResult {
    Applied,
    /// The configuration has changed, and the decision now needs a ticket that was not looked up. Nothing is staged.
    StaleTicketLookup,
}

enum StartResult {
    Started {
        outcome: Outcome,
        ticket_key: Option<String>,
    },
    /// The message is shown to the requester.
    Refused(String),
    StaleTicketLookup,
}

/// A request, with the values that each step of its decision uses.
struct DecisionContext<'a> {
    config: &'a Config,
    policy: RequestPolicy,
    request: &'a Request,
    /// For an answer, this has the text of the request that led to the question.
    user_request: UserRequest,
    origin: JobOrigin,
}

/// The ticket key or URL that [`apply_decision`] needs a [`TicketLookup`] for. It only reads.
pub async fn find_ticket_reference(
    txn: &mut Txn<'_>,
    request: &Request,
    response: &ModelResponse,
) -> Result<Option<String>> {
    if request.ticket.is_some() {
        return Ok(None);
    }
    let config = txn.load_config().await?;
    let policy = RequestPolicy::new(&config, request);
    if let Ok(actions) = &policy.allowed_actions
        && let Decision::Start(choice) = policy.decide(request, actions, response)
        && matches!(ChosenAction::from_choice(&choice), ChosenAction::Playbook(_))
        && find_start_refusal(txn, &config, &policy).await?.is_none()
    {
        return Ok(Some(get_ticket_input(&choice).to_owned()));
    }
    Ok(None)
}

pub async fn apply_decision(
    txn: &mut Txn<'_>,
    request: Request,
    response: &ModelResponse,
    lookup: Option<&TicketLookup>,
) -> Result<ApplyResult> {
    let config = txn.load_config().await?;
    let context = DecisionContext::new(&config, &request, response);
    let answer_kind = request.answered_question.as_ref().map(|question| question.expected.kind());
    let compose = |outcome: RequestOutcome<'_>| compose_reply(&outcome, &context.user_request, answer_kind, &config);

    let mut started = request.started.clone();
    let active_run = find_active_run(txn, request.ticket.as_ref()).await?;
    let Reply { log_message: mut summary, report: reply } = match (&context.policy.allowed_actions, active_run) {
        (Err(reason), _) => compose(RequestOutcome::Denied(*reason)),
        (_, Some(run)) => {
            compose(RequestOutcome::Busy { ticket: &run.assignment.ticket.key, run: run.id, playbook: &run.title })
        }
        (Ok(actions), None) => match context.policy.decide(&request, actions, response) {
            Decision::Start(choice) => match Box::pin(context.start_chosen_action(txn, &choice, lookup)).await? {
                StartResult::Started { outcome, ticket_key } => {
                    started = outcome.started;
                    compose(RequestOutcome::Started {
                        choice: &choice,
                        ticket_key: ticket_key.as_deref(),
                        started: &started,
                        status_text: &outcome.message,
                    })
                }
                StartResult::Refused(reason) => {
                    compose(RequestOutcome::Failed { title: &choice.title, reason: &reason })
                }
                StartResult::StaleTicketLookup => return Ok(ApplyResult::StaleTicketLookup),
            },
            decision => {
                context.record_open_question(txn, &decision).await?;
                compose(RequestOutcome::Decided(&decision, actions))
            }
        },
    };
    if let Some(error_message) = &response.error_message {
        summary += &format!(" ({error_message})");
    }
    context.enqueue_reply(txn, reply);
    context.write_logs(txn, &summary, &started).await?;

    let text = context.user_request.text;
    let user_request = UserRequest { text, ..request.user_request };
    txn.put(&Request { user_request, decided: Some(summary), started, ..request });
    Ok(ApplyResult::Applied)
}

pub async fn find_active_run(txn: &mut Txn<'_>, ticket: Option<&Ticket>) -> Result<Option<Run>> {
    let Some(ticket) = ticket else { return Ok(None) };
    match read_ticket_state(txn, &ticket.identity()).await?.run {
        Some(run_id) => txn.get(keys::run_key(run_id)).await,
        None => Ok(None),
    }
}

impl<'a> DecisionContext<'a> {
    fn new(config: &'a Config, request: &'a Request, response: &ModelResponse) -> Self {
        let mut user_request = request.user_request.clone();
        let mut origin = request.origin.clone();
        if let Some(question) = &request.answered_question {
            user_request.text.clone_from(&question.user_request.text);
            user_request.restated.clone_from(&question.user_request.restated);
            // The reply goes to the original comment's audience, unless the answer is restricted.
            let restricted_comment = origin.comment.filter(|comment| comment.restriction.is_some());
            origin.comment = restricted_comment.or(question.comment.clone());
        } else if let Ok(Proposal { restated: Some(restated), .. }) = &response.proposal {
            user_request.restated = Some(text::to_single_line(restated, 1000));
        }
        origin.user_request = Some(Box::new(user_request.clone()));
        Self { config, policy: RequestPolicy::new(config, request), request, user_request, origin }
    }

    async fn start_chosen_action(
        &self,
        txn: &mut Txn<'_>,
        choice: &Choice,
        lookup: Option<&TicketLookup>,
    ) -> Result<StartResult> {
        if let Some(message) = find_start_refusal(txn, self.config, &self.policy).await? {
            return Ok(StartResult::Refused(message));
        }
        let playbook = match ChosenAction::from_choice(choice) {
            ChosenAction::Workflow(workflow) => return self.start_workflow(txn, workflow, choice).await,
            ChosenAction::Playbook(playbook) => playbook,
        };
        if let Some(ticket) = &self.request.ticket {
            return self.start_playbook(txn, playbook, ticket, self.request.seen_at).await;
        }
        let reference = get_ticket_input(choice);
        let Some(lookup) = lookup.filter(|lookup| lookup.reference == reference) else {
            return Ok(StartResult::StaleTicketLookup);
        };
        match lookup.ticket.as_ref().filter(|ticket| self.is_in_workspace(ticket)) {
            Some(ticket) => self.start_playbook(txn, playbook, ticket, Time::default()).await,
            // One message for both cases, so that it does not reveal which tickets exist in other workspaces.
            None => Ok(StartResult::Refused(format!("I found no ticket {reference} in this workspace's projects."))),
        }
    }

    fn is_in_workspace(&self, ticket: &Ticket) -> bool {
        self.config.resolve_workspace(None, Some(ticket)).map(|saved| &saved.name) == self.policy.workspace.as_ref()
    }

    async fn start_workflow(&self, txn: &mut Txn<'_>, workflow: &str, choice: &Choice) -> Result<StartResult> {
        let action = Action {
            kind: ActionKind::Workflow,
            workflow: Some(workflow.to_owned()),
            inputs: choice.inputs.iter().map(|(name, value)| (name.clone(), Scalar(value.clone()))).collect(),
            ..self.policy.action.clone()
        };
        let ticket = self.request.ticket.as_ref();
        Ok(match draft_jobs(self.config, &action, ticket, self.origin.clone(), None) {
            Ok(draft) => StartResult::Started {
                outcome: start_jobs(txn, "", Reason::Matched, draft).await?,
                ticket_key: ticket.map(|ticket| ticket.key.clone()),
            },
            Err(error) => StartResult::Refused(format!("{error}.")),
        })
    }

    async fn start_playbook(
        &self,
        txn: &mut Txn<'_>,
        playbook: &str,
        ticket: &Ticket,
        seen_at: Time,
    ) -> Result<StartResult> {
        let ticket_state = read_ticket_state(txn, &ticket.identity()).await?;
        if let Some(task) = get_pending_task(txn, &ticket_state).await? {
            return Ok(StartResult::Refused(format!("{} is in the pool already, as task {}.", ticket.key, task.id)));
        }
        let action =
            Action { kind: ActionKind::Playbook, playbook: Some(playbook.to_owned()), ..self.policy.action.clone() };
        let Some(draft) = PlaybookDraft::new(self.config, &action, ticket, seen_at, self.origin.clone()) else {
            return Ok(StartResult::Refused("Its type is routed to `skip`.".to_owned()));
        };
        let outcome = Box::pin(submit_playbook(txn, draft, Reason::Matched)).await?;
        Ok(if outcome.reason.is_started() {
            StartResult::Started { outcome, ticket_key: Some(ticket.key.clone()) }
        } else {
            StartResult::Refused(outcome.message)
        })
    }

    /// If `decision` is a question, makes the requester's next comment its answer, unless they have made a later
    /// request.
    async fn record_open_question(&self, txn: &mut Txn<'_>, decision: &Decision) -> Result<()> {
        let (Decision::Ask(expected) | Decision::AskAgain(expected)) = decision else { return Ok(()) };
        let user_request = &self.user_request;
        let mut state = read_conversation_state(txn, &user_request.conversation, &user_request.person.id).await?;
        if state.latest == user_request.request {
            state.question = Some(Question {
                expected: expected.clone(),
                rule: self.origin.rule.clone().unwrap_or_default(),
                user_request: user_request.clone(),
                comment: self.origin.comment.clone(),
                had_invalid_answer: matches!(decision, Decision::AskAgain(_)),
                asked_at: txn.now,
                until: txn.now + self.config.settings.get_wait_timeout(),
            });
            txn.put(&state);
        }
        Ok(())
    }

    fn enqueue_reply(&self, txn: &mut Txn<'_>, reply: ReportDraft) {
        let context = ReportContext {
            subject: Subject::Request(self.user_request.request),
            sequence: 0,
            ticket: self.request.ticket.as_ref(),
            origin: &self.origin,
            workspace: self.policy.workspace.as_ref(),
        };
        enqueue_reports(txn, self.config, &context, [reply]);
    }

    /// Appends the decision to the audit log, and updates the request's entry in its rule's log.
    async fn write_logs(&self, txn: &mut Txn<'_>, summary: &str, started: &StartedWork) -> Result<()> {
        let UserRequest { request: request_id, connection, person, text, .. } = &self.request.user_request;
        let actor = format!("{connection}:{}", person.id);
        let action = if self.request.answered_question.is_some() { "answer" } else { "ask" };
        let detail = format!("{}: “{}”; {summary}", person.name, text::to_single_line(text, 200));
        txn.append_audit_entry(AuditEntry::new(&actor, action, format!("requests/{request_id}")).with_detail(&detail));

        let Some(rule) = self.origin.rule.as_ref().and_then(|name| self.config.get_rule(name)) else { return Ok(()) };
        let key = keys::rule_log_key(&rule, &self.request.log_entry_id);
        if let Some(mut record) = txn.get::<RuleLogRecord>(key).await? {
            record.entry.detail.message = summary.to_owned();
            record.entry.detail.started = StartedWork { request: Some(*request_id), ..started.clone() };
            txn.put(&record);
        }
        Ok(())
    }
}

/// The name of the workflow or playbook in a [`Choice`], whose `action` is `{kind}/{name}`.
enum ChosenAction<'a> {
    Workflow(&'a str),
    Playbook(&'a str),
}

impl<'a> ChosenAction<'a> {
    fn from_choice(choice: &'a Choice) -> Self {
        let (kind, name) = choice.action.split_once('/').unwrap_or_default();
        if kind == ActionKind::Workflow.as_str() { Self::Workflow(name) } else { Self::Playbook(name) }
    }
}

fn get_ticket_input(choice: &Choice) -> &str {
    choice.inputs.get(AllowedAction::TICKET_INPUT).map_or("", String::as_str)
}

/// The message for the requester, if the account's pause or a budget blocks every start.
async fn find_start_refusal(txn: &mut Txn<'_>, config: &Config, policy: &RequestPolicy) -> Result<Option<String>> {
    if config.settings.paused {
        return Ok(Some("Beckon is paused.".to_owned()));
    }
    find_exhausted_budget(txn, config, policy.workspace.as_ref()).await
}
