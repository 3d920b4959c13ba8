//! The reply to a user's request, and the description of its outcome in the rule's log.

use super::decision::Decision;
use super::permissions::{AllowedAction, DenialReason};
use super::question::{Choice, ExpectedAnswer, MenuReason};
use crate::config::Config;
use crate::config::resources::ReportKind;
use crate::delivery::outcome::StartedWork;
use crate::id::RunId;
use crate::origin::UserRequest;
use crate::report::{Block, Message, ReportDraft, format_details_link};
use crate::util::text;

const MAX_LISTED_ACTIONS: usize = 20;

pub enum RequestOutcome<'a> {
    Denied(DenialReason),
    /// The ticket already has an active run.
    Busy {
        ticket: &'a str,
        run: RunId,
        playbook: &'a str,
    },
    /// Any decision but [`Decision::Start`].
    Decided(&'a Decision, &'a [AllowedAction]),
    /// `status_text` describes the state of the started work.
    Started {
        choice: &'a Choice,
        ticket_key: Option<&'a str>,
        started: &'a StartedWork,
        status_text: &'a str,
    },
    Failed {
        title: &'a str,
        reason: &'a str,
    },
}

pub struct Reply {
    /// The description of the outcome in the rule's log.
    pub log_message: String,
    pub report: ReportDraft,
}

struct ReplyText {
    log_message: String,
    headline: String,
    blocks: Vec<Block>,
}

/// `answered_kind` is the [`ExpectedAnswer::kind`] of the question that the request answered, if any.
pub fn compose_reply(
    outcome: &RequestOutcome<'_>,
    request: &UserRequest,
    answered_kind: Option<&str>,
    config: &Config,
) -> Reply {
    let quoted_request = format!("“{}”", text::to_single_line(&request.text, 300));
    let ReplyText { log_message, headline, blocks } = describe_outcome(outcome, &quoted_request);
    let has_started = matches!(outcome, RequestOutcome::Started { .. });
    let is_invalid_answer = matches!(outcome, RequestOutcome::Decided(Decision::AskAgain(_), _));
    let log_message = match answered_kind {
        Some(_) if is_invalid_answer => format!("answered unreadably: {log_message}"),
        Some(kind) => format!("answered: {kind} → {log_message}"),
        None if has_started => format!("decided: {log_message}"),
        None => log_message,
    };
    let message = Message::new(headline, blocks, format_details_link(config, "requests", request.request));
    let kind = if has_started { ReportKind::Started } else { ReportKind::NeedsYou };
    Reply { log_message, report: ReportDraft::new(kind, message) }
}

fn describe_outcome(outcome: &RequestOutcome<'_>, quoted_request: &str) -> ReplyText {
    match outcome {
        RequestOutcome::Denied(reason) => ReplyText {
            log_message: format!("refused: {reason}"),
            headline: describe_denial(*reason).to_owned(),
            blocks: Vec::new(),
        },
        RequestOutcome::Busy { ticket, run, playbook } => ReplyText {
            log_message: format!("busy: run {run} is active"),
            headline: format!("{ticket} is being worked on already."),
            blocks: vec![Block::paragraph(&format!("Run {run} of {playbook} has it. Ask again when that has ended."))],
        },
        RequestOutcome::Failed { title, reason } => describe_failure(title, reason),
        RequestOutcome::Started { choice, ticket_key, started, status_text } => {
            let start_mode = match (started.task, started.run) {
                (Some(_), _) => "in the task pool",
                (None, Some(_)) => "started now",
                (None, None) => "queued job",
            };
            let ticket_suffix = ticket_key.map(|key| format!(" on {key}")).unwrap_or_default();
            ReplyText {
                log_message: format!("started {} ({start_mode})", choice.title),
                headline: format!("▶ {}{ticket_suffix}", choice.title),
                blocks: format_choice(choice, quoted_request, status_text),
            }
        }
        RequestOutcome::Decided(decision, allowed_actions) => {
            describe_decision(decision, allowed_actions, quoted_request)
        }
    }
}

fn describe_decision(decision: &Decision, allowed_actions: &[AllowedAction], quoted_request: &str) -> ReplyText {
    match decision {
        Decision::Ask(expected) => compose_question(expected, quoted_request),
        Decision::AskAgain(expected) => {
            let question = compose_question(expected, quoted_request);
            ReplyText {
                log_message: "asked again".to_owned(),
                headline: format!("I could not read that as an answer. {}", question.headline),
                blocks: question.blocks,
            }
        }
        Decision::List => {
            let format_action = |action: &AllowedAction| {
                format!("{}: {}", action.title, action.description).trim_end_matches(": ").to_owned()
            };
            let list = format_numbered_list(allowed_actions.iter().take(MAX_LISTED_ACTIONS).map(format_action));
            ReplyText {
                log_message: "listed the actions".to_owned(),
                headline: "This is what you can ask me for here:".to_owned(),
                blocks: vec![list, Block::paragraph("Mention me with the one that you want.")],
            }
        }
        Decision::Withdrawn(choice) | Decision::Start(choice) => {
            describe_failure(&choice.title, "It is no longer on your list here.")
        }
        Decision::Cancel => ReplyText {
            log_message: "let the question go".to_owned(),
            headline: "I have started nothing. Mention me when you want to start over.".to_owned(),
            blocks: Vec::new(),
        },
    }
}

fn describe_failure(title: &str, reason: &str) -> ReplyText {
    ReplyText {
        log_message: format!("failed: {reason}"),
        headline: format!("I could not start {title}."),
        blocks: vec![Block::paragraph(reason)],
    }
}

fn describe_denial(reason: DenialReason) -> &'static str {
    match reason {
        DenialReason::NoList => "No workspace here offers anything to ask for yet. An admin can add to its list.",
        DenialReason::NotListed => "You may not start work here. An admin can change that.",
        DenialReason::NotLinked => {
            "I do not know your account yet. An admin can link it to a person who may start work."
        }
    }
}

fn compose_question(expected: &ExpectedAnswer, quoted_request: &str) -> ReplyText {
    match expected {
        ExpectedAnswer::Option { options, menu } => {
            let log_message = match menu {
                Some(reason) => format!("menu: {reason}"),
                None => format!("asked: {} options", options.len()),
            };
            let headline = match menu {
                None => "Which of these do you mean?",
                Some(MenuReason::Declined) => "Nothing that I can start seems to fit. These are on offer:",
                Some(_) => "What should I start?",
            };
            let list = format_numbered_list(options.iter().map(|option| option.title.clone()));
            let blocks = vec![list, Block::paragraph("Answer with its number.")];
            ReplyText { log_message, headline: headline.to_owned(), blocks }
        }
        ExpectedAnswer::Input { choice, name } => ReplyText {
            log_message: "asked for an input".to_owned(),
            headline: format!("{} needs a value for {name}.", choice.title),
            blocks: vec![Block::paragraph("Answer with just the value, or `cancel`.")],
        },
        ExpectedAnswer::Go(choice) => ReplyText {
            log_message: format!("asked to confirm {}", choice.title),
            headline: format!("Shall I start {}?", choice.title),
            blocks: format_choice(choice, quoted_request, "Answer `go` and I will."),
        },
    }
}

/// The quoted request, the inputs of `choice`, and `last_paragraph`.
fn format_choice(choice: &Choice, quoted_request: &str, last_paragraph: &str) -> Vec<Block> {
    let mut blocks = vec![Block::paragraph(quoted_request)];
    if !choice.inputs.is_empty() {
        let items = choice.inputs.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        blocks.push(Block::List { title: "With".to_owned(), items });
    }
    blocks.push(Block::paragraph(last_paragraph));
    blocks
}

fn format_numbered_list(items: impl Iterator<Item = String>) -> Block {
    let lines: Vec<_> = (1..).zip(items).map(|(number, item)| format!("{number}. {item}")).collect();
    Block::paragraph(&lines.join("\n"))
}
