//! What a rule starts once its trigger and preconditions have passed, and the state that can still prevent it.

use super::evaluator::RuleEvaluator;
use super::preconditions::ActorTrust;
use super::{MatchContext, MatchDecision, StartAction};
use crate::config::resources::{ActionKind, AgentSelector, Rule, Saved};
use crate::delivery::outcome::Reason;
use crate::event::Comment;
use crate::event::payload::extract_inputs;
use crate::job::draft_jobs;
use crate::origin::JobOrigin;
use crate::playbook::assignment::PlaybookDraft;
use crate::providers::Source;
use crate::ticket::{Field, Ticket};
use crate::trigger::{BotIdentity, MissingData, Trigger, TriggerConfig};
use crate::util::text::to_single_line;
use crate::util::time::Time;

impl RuleEvaluator<'_> {
    pub(super) fn decide_start(&self, rule: &Saved<Rule>, trigger: &Trigger, actor: ActorTrust) -> MatchDecision {
        let obstacle = self
            .check_debounce(trigger)
            .or_else(|| self.check_session_stop())
            .or_else(|| self.check_pause(rule))
            .or_else(|| self.check_closed_while_waiting())
            .or_else(|| self.check_ticket_budget(rule))
            .or_else(|| self.check_active_run(&rule.spec))
            .or_else(|| self.should_look_up_first(rule).then_some(MatchDecision::NeedsLookup))
            .or_else(|| self.check_workspace(rule));
        if let Some(decision) = obstacle {
            return decision;
        }
        let build_origin = || JobOrigin::from_delivery(rule, self.delivery);
        match (rule.spec.action.kind, &self.event.ticket) {
            (ActionKind::Decide, _) => MatchDecision::Start(StartAction::Request(self.question.cloned().map(Box::new))),
            (ActionKind::Playbook, Some(ticket)) if self.delivery.source.is_code_host() => {
                self.start_playbook_on_linked_ticket(&rule.spec, ticket, build_origin(), actor)
            }
            (ActionKind::Playbook, Some(ticket)) => self.start_playbook(&rule.spec, ticket, build_origin(), actor),
            (ActionKind::Workflow, _) | (ActionKind::Playbook, None) => {
                self.start_workflow(&rule.spec, trigger, build_origin())
            }
        }
    }

    fn is_reevaluation(&self) -> bool {
        self.delivery.reevaluation.is_some()
    }

    /// The time at which the event's copy of the ticket was current.
    fn get_observation_time(&self) -> Time {
        self.event.at.unwrap_or(self.delivery.received_at)
    }

    fn is_any_field_missing(&self, fields: &[Field]) -> bool {
        self.event.ticket.as_ref().is_some_and(|ticket| fields.iter().any(|field| ticket.is_missing(*field)))
    }

    fn check_debounce(&self, trigger: &Trigger) -> Option<MatchDecision> {
        let delay = trigger.config().as_ticket_config()?.debounce?;
        (!self.is_reevaluation()).then_some(MatchDecision::Debounce(delay))
    }

    /// An admin's replay overrides a stop.
    fn check_session_stop(&self) -> Option<MatchDecision> {
        let stop = self.context.ticket_state?.last_stop.as_ref()?;
        (!self.delivery.is_replay() && stop.cutoff.covers_delivery(self.delivery))
            .then(|| MatchDecision::skip(Reason::Stopped, "The ticket's agent session was stopped after this event."))
    }

    /// A re-evaluation is only subject to current pauses, and not to those at the event's arrival.
    fn check_pause(&self, rule: &Saved<Rule>) -> Option<MatchDecision> {
        let arrived_at = (!self.is_reevaluation()).then(|| self.get_effective_arrival_time());
        let connection = self.delivery.get_pausable_connection();
        let message = self.config.get_pause_reason(&rule.name, connection, self.event.ticket.as_ref(), arrived_at)?;
        Some(MatchDecision::skip(Reason::Paused, message))
    }

    fn check_closed_while_waiting(&self) -> Option<MatchDecision> {
        let ticket = self.event.ticket.as_ref().filter(|ticket| self.is_reevaluation() && !ticket.closed)?;
        let is_closed = self.context.ticket_state?.is_closed(ticket.closed, self.get_observation_time());
        is_closed.then(|| MatchDecision::skip(Reason::TicketClosed, "The ticket has been closed since."))
    }

    fn check_ticket_budget(&self, rule: &Saved<Rule>) -> Option<MatchDecision> {
        if rule.spec.action.kind == ActionKind::Decide {
            return None;
        }
        let ticket_cost = *self.context.ticket_state?.cost_by_rule.get(&rule.name)?;
        let message = self.config.get_rule_budget(Some(&rule.name)).describe_exceeded_cap(0.0, ticket_cost)?;
        Some(MatchDecision::skip(Reason::Budget, message))
    }

    /// A follow-up to a job queues behind the run, and a request gets a reply that the ticket is busy.
    fn check_active_run(&self, rule: &Rule) -> Option<MatchDecision> {
        let run = self.active_run.filter(|_| self.event.job.is_none() && rule.action.kind != ActionKind::Decide)?;
        Some(MatchDecision::skip(Reason::ActiveRun, format!("Run {run} is working on the ticket.")))
    }

    fn should_look_up_first(&self, saved: &Saved<Rule>) -> bool {
        if !self.can_look_up {
            return false;
        }
        let rule = &saved.spec;
        // These determine a playbook's route and order, or the workspace, so a failed lookup is retried.
        let lacks_routing_fields = rule.action.kind != ActionKind::Workflow
            && self.is_any_field_missing(&[Field::Blockers, Field::IssueType, Field::Project]);
        let lacks_project =
            rule.action.requires_workspace(self.delivery.source) && self.is_any_field_missing(&[Field::Project]);
        // These get one attempt. Without the identity, Beckon's own events cannot be recognised.
        let lacks_text = self.is_any_field_missing(&[Field::Summary, Field::Description, Field::Code])
            || self.event.get_review_id().is_some();
        let lacks_identity = matches!(self.connection.bot_identity, BotIdentity::Unknown)
            && self.config.connections.get(&self.delivery.connection).is_some_and(|saved| saved.spec.is_dedicated());
        lacks_routing_fields
            || lacks_project
            || (self.delivery.lookup.is_none() && (lacks_text || lacks_identity))
            || self.lacks_repository_fields(&saved.name)
    }

    /// Whether the event omits labels or components that could select among the workspace's repositories.
    fn lacks_repository_fields(&self, rule_name: &str) -> bool {
        if !self.is_any_field_missing(&[Field::Labels, Field::Components]) {
            return false;
        }
        let Some(workspace) = self.config.resolve_workspace(Some(rule_name), self.event.ticket.as_ref()) else {
            return false;
        };
        let repositories = &workspace.spec.repositories;
        repositories.len() > 1
            && repositories.iter().any(|repository| {
                (!repository.labels.is_empty() && self.is_any_field_missing(&[Field::Labels]))
                    || (!repository.components.is_empty() && self.is_any_field_missing(&[Field::Components]))
            })
    }

    /// A request resolves its workspace when it is decided.
    fn check_workspace(&self, rule: &Saved<Rule>) -> Option<MatchDecision> {
        let action = &rule.spec.action;
        let ticket = self.event.ticket.as_ref()?;
        let project = ticket.project.as_ref()?;
        if action.kind == ActionKind::Decide
            || !action.requires_workspace(self.delivery.source)
            || self.config.resolve_workspace(Some(&rule.name), Some(ticket)).is_some()
        {
            return None;
        }
        if ticket.is_missing(Field::Project) {
            return Some(self.decide_on_missing_data(MissingData::Fields));
        }
        let message = format!("{} is in no workspace.", to_single_line(&project.name, 200));
        Some(MatchDecision::skip(Reason::NoWorkspace, message))
    }

    fn start_workflow(&self, rule: &Rule, trigger: &Trigger, origin: JobOrigin) -> MatchDecision {
        let mut action = rule.action.clone();
        if self.delivery.source == Source::Runner && action.get_agent_selector() == AgentSelector::Same {
            action.agent = Some(self.event.actor.account.id.clone());
        }
        if let TriggerConfig::Payload(config) = trigger.config() {
            action.inputs.extend(extract_inputs(self.event, &config.input_paths));
        }
        let draft = draft_jobs(self.config, &action, self.event.ticket.as_ref(), origin, self.event.job.as_ref());
        MatchDecision::from_job_draft(draft)
    }

    /// On a code host, a playbook works on the ticket that the description of `host_ticket` references. An issue that
    /// references none is worked on itself.
    fn start_playbook_on_linked_ticket(
        &self,
        rule: &Rule,
        host_ticket: &Ticket,
        mut origin: JobOrigin,
        actor: ActorTrust,
    ) -> MatchDecision {
        let is_issue = host_ticket.code.is_none() && !host_ticket.is_missing(Field::Code);
        let linked_ticket = match self.event.linked.as_deref() {
            None => return self.decide_on_missing_data(MissingData::LinkedTicket),
            Some([linked_ticket, ..]) => linked_ticket,
            Some([]) if is_issue => return self.start_playbook(rule, host_ticket, origin, actor),
            Some([]) => {
                let message = "Its description names no ticket of a connected tracker.";
                return MatchDecision::skip(Reason::NoTicket, message);
            }
        };
        // Replies go to the linked ticket, so only the comment's text is kept, and not its id or thread.
        origin.comment = origin.comment.map(|comment| Comment { body: comment.body, ..Comment::default() });
        origin.is_truncated = false;
        let evaluator = RuleEvaluator { context: MatchContext { ticket_state: None, ..self.context }, ..*self };
        let mut decision = evaluator.start_playbook(rule, linked_ticket, origin, actor);
        if let MatchDecision::Start(StartAction::Playbook(draft)) = &mut decision {
            let assignment = &mut draft.assignment;
            // The linked ticket was just read, and the event's time is on another provider's clock.
            assignment.seen_at = Time::default();
            if assignment.workspace.is_none() {
                let workspace = self.config.resolve_workspace(None, Some(host_ticket));
                assignment.workspace = workspace.map(|saved| saved.name.clone());
                assignment.is_workspace_pinned = workspace.is_some();
            }
        }
        decision
    }

    fn start_playbook(&self, rule: &Rule, ticket: &Ticket, origin: JobOrigin, actor: ActorTrust) -> MatchDecision {
        let ticket_state = self.context.ticket_state;
        let seen_at = self.get_observation_time();
        if ticket_state.map_or(ticket.closed, |state| state.is_closed(ticket.closed, seen_at)) {
            return MatchDecision::skip(Reason::TicketClosed, "The ticket is closed.");
        }
        if actor == ActorTrust::NeedsApproval && ticket_state.is_some_and(|state| state.task.is_some()) {
            let message =
                format!("{} may not be a member, so the ticket's task stays as it is.", self.get_actor_name());
            return MatchDecision::skip(Reason::Outsider, message);
        }
        let Some(mut draft) = PlaybookDraft::new(self.config, &rule.action, ticket, seen_at, origin) else {
            let issue_type = to_single_line(ticket.issue_type.as_ref().map_or("", |issue_type| &issue_type.name), 100);
            return MatchDecision::skip(Reason::TypeSkipped, format!("The type {issue_type} is routed to skip."));
        };
        if actor == ActorTrust::NeedsApproval {
            let actor_name = self.get_actor_name();
            draft.hold_reason = Some(format!("It is held for approval, because {actor_name} may not be a member."));
        }
        MatchDecision::Start(StartAction::Playbook(Box::new(draft)))
    }
}
