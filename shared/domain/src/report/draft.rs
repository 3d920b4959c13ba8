//! A report before its targets are resolved.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::message::Message;
use crate::config::resources::ReportKind;
use crate::id::RunId;
use crate::util::string_enum::impl_string_enum;
use crate::util::tuple_conversions::impl_tuple_conversions;

#[derive(Clone, Debug, PartialEq)]
pub struct ReportDraft {
    pub kind: ReportKind,
    pub message: Message,
    pub status: Option<StatusChange>,
    /// Set on a report about a halt.
    pub halt: Option<HaltRef>,
    /// It reports that work ended unsuccessfully.
    pub is_failure: bool,
}

impl ReportDraft {
    pub fn new(kind: ReportKind, message: Message) -> Self {
        Self { kind, message, status: None, halt: None, is_failure: false }
    }
}

/// The status that the ticket should move to.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusChange {
    pub name: String,
    pub stage: Stage,
}

/// The stage of a run that a ticket's status change reflects. Unless it is `named`, a similar status is acceptable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Started,
    Validating,
    InReview,
    Resolved,
    Named,
    /// Like `named`, but a status that closes the ticket is skipped, because its change is not merged.
    NamedOpen,
}

impl_string_enum!(Stage);

/// One halt of a run. It has ended if the run's [`halt_count`](crate::playbook::run::Run::halt_count) has changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(RunId, u32)", into = "(RunId, u32)")]
pub struct HaltRef {
    pub run: RunId,
    pub halt_count: u32,
}

impl_tuple_conversions!(HaltRef { run: RunId, halt_count: u32 });
