//! The questions that Beckon asks a user about a request, and parsing their answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::permissions::{AllowedAction, matches_any_name};
use crate::Time;
use crate::config::resources::ActionKind;
use crate::event::Comment;
use crate::origin::UserRequest;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

/// Enough for a long URL.
pub(super) const MAX_INPUT_BYTES: usize = 2048;
/// Answers that cancel the request, whatever the question was.
const CANCEL_PHRASES: [&str; 8] = ["no", "no thanks", "none", "cancel", "stop", "never mind", "nevermind", "forget it"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MenuReason {
    #[serde(rename = "no provider")]
    #[strum(serialize = "no provider")]
    NoProvider,
    /// No allowed action fits.
    Declined,
    Timeout,
    /// The provider is out of credit, a budget is exceeded, or the model refused to answer.
    #[serde(rename = "provider refused")]
    #[strum(serialize = "provider refused")]
    ProviderRefused,
    #[serde(rename = "provider error")]
    #[strum(serialize = "provider error")]
    ProviderError,
    Invalid,
    #[serde(rename = "cut off")]
    #[strum(serialize = "cut off")]
    CutOff,
    /// The model named an action that is not allowed.
    Unresolved,
}

impl_string_enum!(MenuReason);

/// An action, with the inputs known so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Choice {
    /// [`AllowedAction::id`].
    pub action: String,
    pub title: String,
    pub inputs: BTreeMap<String, String>,
}

impl Choice {
    pub(super) fn from_action(action: &AllowedAction) -> Self {
        Self { action: action.id(), title: action.title.clone(), inputs: BTreeMap::new() }
    }

    /// Like [`AllowedAction::matches_name`]. A choice does not store its action's kind, so the default is assumed.
    fn matches_name(&self, text: &str) -> bool {
        let name = self.action.rsplit('/').next().unwrap_or_default();
        matches_any_name(text, &[&self.title, name, &format!("{}/{name}", ActionKind::default())])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExpectedAnswer {
    /// If `menu` is set, `options` is the fallback menu and not the model's shortlist.
    Option {
        options: Vec<Choice>,
        menu: Option<MenuReason>,
    },
    Input {
        choice: Choice,
        name: String,
    },
    Go(Choice),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    #[serde(rename = "wanted")]
    pub expected: ExpectedAnswer,
    pub rule: String,
    /// The request that led to the question, and its comment.
    #[serde(rename = "asked")]
    pub user_request: UserRequest,
    pub comment: Option<Comment>,
    /// An earlier answer to it could not be parsed.
    #[serde(rename = "missed")]
    pub had_invalid_answer: bool,
    pub asked_at: Time,
    pub until: Time,
}

impl ExpectedAnswer {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Option { .. } => "option",
            Self::Input { .. } => "input",
            Self::Go(_) => "go",
        }
    }

    pub fn is_answered_by(&self, answer: &str) -> bool {
        is_cancellation(answer) || self.parse_answer(answer).is_some()
    }

    /// The choice that `answer` makes. Case, punctuation and common prefixes are ignored.
    pub fn parse_answer(&self, answer: &str) -> Option<Choice> {
        match self {
            Self::Option { options, .. } => select_option(options, answer).cloned(),
            Self::Input { choice, name } => {
                let mut choice = choice.clone();
                choice.inputs.insert(name.clone(), parse_input_value(answer)?);
                Some(choice)
            }
            Self::Go(choice) => {
                let is_confirmation = matches!(&*normalize_answer(answer), "go" | "go ahead") && !answer.contains('?');
                is_confirmation.then(|| choice.clone())
            }
        }
    }
}

pub(super) fn is_cancellation(answer: &str) -> bool {
    CANCEL_PHRASES.contains(&normalize_answer(answer).as_str())
}

/// The option with the number in `answer`, or else the only option whose name it is, with or without its number.
fn select_option<'a>(options: &'a [Choice], answer: &str) -> Option<&'a Choice> {
    let normalized = normalize_answer(answer);
    let digits = ["option", "number", "no."].iter().fold(&*normalized, |rest, prefix| rest.trim_start_matches(prefix));
    if let Ok(number) = digits.trim_start_matches([' ', '#']).parse::<usize>()
        && !answer.trim().starts_with('-')
    {
        return options.get(number.wrapping_sub(1));
    }
    let mut matches = (1usize..).zip(options).filter(|(number, option)| {
        let without_number = answer.trim().strip_prefix(&number.to_string());
        option.matches_name(answer) || without_number.is_some_and(|name| option.matches_name(name))
    });
    let (_, option) = matches.next()?;
    matches.next().is_none().then_some(option)
}

fn parse_input_value(answer: &str) -> Option<String> {
    let value = text::to_single_line(answer.trim().trim_matches(['`', '"', '“', '”']), MAX_INPUT_BYTES);
    // A question, or a message to another user, is conversation and not a value.
    let is_conversation =
        value.ends_with(['?', '？']) || value.contains("[~") || value.split(' ').any(|word| word.starts_with('@'));
    (!value.is_empty() && !is_conversation).then_some(value)
}

fn normalize_answer(answer: &str) -> String {
    text::fold_case(answer.trim_matches(|c: char| !c.is_alphanumeric()))
}
