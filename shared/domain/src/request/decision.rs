//! Deciding a request from its text, a model's proposal or an answer. Each function receives the actions that are
//! currently allowed, and every start passes through [`authorize_choice`], which enforces that list.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::llm::Proposal;
use super::permissions::AllowedAction;
use super::question::{Choice, ExpectedAnswer, MAX_INPUT_BYTES, MenuReason, Question, is_cancellation};
use crate::config::resources::Action;
use crate::util::text;

const MAX_OPTIONS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Start(Choice),
    Ask(ExpectedAnswer),
    /// The answer could not be parsed, so the question stays open.
    AskAgain(ExpectedAnswer),
    /// The user cancelled the request, or gave a second answer that could not be parsed.
    #[serde(rename = "let_go")]
    Cancel,
    List,
    /// The chosen action is no longer allowed.
    Withdrawn(Choice),
}

/// Whether the user must answer `go` before an action starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confirmation {
    Required,
    NotRequired,
}

impl Confirmation {
    pub fn from_action(action: &Action) -> Self {
        if action.confirm == Some(true) { Self::Required } else { Self::NotRequired }
    }
}

/// The only function that returns [`Decision::Start`]. It drops undeclared inputs, and asks for missing ones.
fn authorize_choice(mut choice: Choice, allowed_actions: &[AllowedAction], confirmation: Confirmation) -> Decision {
    let Some(action) = allowed_actions.iter().find(|action| action.id() == choice.action) else {
        return Decision::Withdrawn(choice);
    };
    choice.inputs.retain(|name, value| !value.is_empty() && action.inputs.iter().any(|input| input.name == *name));
    match action.inputs.iter().find(|input| input.required && !choice.inputs.contains_key(&input.name)) {
        Some(missing) => Decision::Ask(ExpectedAnswer::Input { choice, name: missing.name.clone() }),
        None if confirmation == Confirmation::Required => Decision::Ask(ExpectedAnswer::Go(choice)),
        None => Decision::Start(choice),
    }
}

fn find_unique(
    allowed_actions: &[AllowedAction],
    predicate: impl Fn(&AllowedAction) -> bool,
) -> Option<&AllowedAction> {
    let mut matches = allowed_actions.iter().filter(|action| predicate(action));
    matches.next().filter(|_| matches.next().is_none())
}

/// The fast path, for a request that is empty or is an action's name. `None` means that the model is needed.
pub fn decide_without_model(
    request_text: &str,
    allowed_actions: &[AllowedAction],
    confirmation: Confirmation,
) -> Option<Decision> {
    if !request_text.contains(char::is_alphanumeric) {
        return Some(Decision::List);
    }
    let action = find_unique(allowed_actions, |action| action.matches_name(request_text))?;
    Some(authorize_choice(Choice::from_action(action), allowed_actions, confirmation))
}

/// Falls back to a menu of the allowed actions if there is no usable `proposal`.
pub fn decide_from_proposal(
    proposal: Result<&Proposal, MenuReason>,
    allowed_actions: &[AllowedAction],
    confirmation: Confirmation,
) -> Decision {
    let ask_with_menu = |reason| {
        let options = allowed_actions.iter().take(MAX_OPTIONS).map(Choice::from_action).collect();
        Decision::Ask(ExpectedAnswer::Option { options, menu: Some(reason) })
    };
    let proposal = match proposal {
        Ok(proposal) => proposal,
        Err(reason) => return ask_with_menu(reason),
    };
    let resolve_action = |name: &String| {
        find_unique(allowed_actions, |action| text::eq_ignore_case(&action.id(), name.trim()))
            .or_else(|| find_unique(allowed_actions, |action| action.matches_name(name)))
    };
    let mut options: Vec<Choice> = Vec::new();
    for action in proposal.action.iter().chain(&proposal.options).filter_map(resolve_action) {
        if options.len() < MAX_OPTIONS && options.iter().all(|option| option.action != action.id()) {
            options.push(build_proposed_choice(action, proposal));
        }
    }
    match &*text::fold_case(proposal.decision.trim()) {
        "list" => Decision::List,
        "none" => ask_with_menu(MenuReason::Declined),
        "start" if proposal.action.as_ref().and_then(resolve_action).is_none() => ask_with_menu(MenuReason::Unresolved),
        "start" if proposal.sure => authorize_choice(options.remove(0), allowed_actions, confirmation),
        "start" | "choose" if options.is_empty() => ask_with_menu(MenuReason::Unresolved),
        "start" | "choose" => Decision::Ask(ExpectedAnswer::Option { options, menu: None }),
        _ => ask_with_menu(MenuReason::Invalid),
    }
}

/// `action` with the first non-empty value that `proposal` has for each of its declared inputs.
fn build_proposed_choice(action: &AllowedAction, proposal: &Proposal) -> Choice {
    let mut choice = Choice::from_action(action);
    for proposed in &proposal.inputs {
        let declared = action.inputs.iter().find(|input| text::eq_ignore_case(&input.name, &proposed.name));
        let value = text::to_single_line(proposed.value.as_deref().unwrap_or_default(), MAX_INPUT_BYTES);
        if let Some(input) = declared.filter(|_| !value.is_empty()) {
            choice.inputs.entry(input.name.clone()).or_insert(value);
        }
    }
    choice
}

pub fn decide_from_answer(
    question: &Question,
    answer: &str,
    allowed_actions: &[AllowedAction],
    confirmation: Confirmation,
) -> Decision {
    if is_cancellation(answer) {
        return Decision::Cancel;
    }
    // The title of another action selects that action, and is not the requested value.
    if matches!(question.expected, ExpectedAnswer::Input { .. })
        && let Some(action) = find_unique(allowed_actions, |action| action.matches_name(answer))
    {
        return authorize_choice(Choice::from_action(action), allowed_actions, confirmation);
    }
    let is_confirming = matches!(question.expected, ExpectedAnswer::Go(_));
    match question.expected.parse_answer(answer) {
        Some(choice) if is_confirming => authorize_choice(choice, allowed_actions, Confirmation::NotRequired),
        Some(choice) => authorize_choice(choice, allowed_actions, confirmation),
        None if question.had_invalid_answer => Decision::Cancel,
        None => Decision::AskAgain(question.expected.clone()),
    }
}
