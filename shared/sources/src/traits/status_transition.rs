//! Selects the status that a ticket moves to, from those that its tracker offers.

use beckon_domain::report::Stage;
use beckon_domain::util::text;
use serde_json::Value;

use crate::common::status_names::{is_cancellation_name, is_code_review_name, is_waiting_name};
use crate::error::{CallError, CallResult};

pub struct StatusTransition {
    /// The provider-specific request that performs the transition.
    pub request_body: Value,
    /// The name of the resulting status.
    pub target_status: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StatusCategory {
    Open,
    InProgress,
    Closed,
}

pub struct Status {
    pub id: String,
    pub name: String,
    pub category: StatusCategory,
}

impl Status {
    fn has_name_or_id(&self, name: &str) -> bool {
        text::eq_ignore_case(&self.name, name) || self.id == name
    }

    /// Whether a ticket in this status stays in it. Status sync, which sets `stage`, never moves a closed ticket.
    pub fn needs_no_transition(&self, name: &str, stage: Option<Stage>) -> bool {
        self.has_name_or_id(name) || (stage.is_some() && self.category == StatusCategory::Closed)
    }

    /// Returns the index in `targets` of the status called `name`, or else of one whose category and name suit `stage`.
    /// `None` if a ticket in this status stays in it.
    pub fn select_target(&self, targets: &[Status], name: &str, stage: Option<Stage>) -> CallResult<Option<usize>> {
        if self.needs_no_transition(name, stage) {
            return Ok(None);
        }
        let index = targets
            .iter()
            .position(|target| target.has_name_or_id(name))
            .or_else(|| targets.iter().position(|target| self.accepts_fallback(target, stage)));
        if stage == Some(Stage::NamedOpen)
            && index.is_some_and(|index| targets[index].category == StatusCategory::Closed)
        {
            return Ok(None);
        }
        let is_optional = matches!(stage, Some(Stage::Validating | Stage::InReview))
            || (stage == Some(Stage::Started) && self.category == StatusCategory::InProgress);
        if index.is_some() || is_optional {
            return Ok(index);
        }
        let names: Vec<_> = targets.iter().map(|target| &target.name).collect();
        let available = if names.is_empty() { "none".to_owned() } else { text::format_list(&names) };
        Err(CallError::Rejected(format!(
            "no transition leads from {} to {name}; available transitions for this account: {available}",
            self.name
        )))
    }

    fn accepts_fallback(&self, target: &Status, stage: Option<Stage>) -> bool {
        let is_progress = || !is_cancellation_name(&target.name) && !is_waiting_name(&target.name);
        let is_in_progress = self.category == StatusCategory::InProgress;
        match stage {
            Some(Stage::Started) => target.category == StatusCategory::InProgress && !is_in_progress && is_progress(),
            Some(Stage::InReview) => {
                let has_suitable_category = match target.category {
                    StatusCategory::InProgress => true,
                    // From a status that is in progress, this would move the ticket back, as to a triage queue.
                    StatusCategory::Open => !is_in_progress,
                    StatusCategory::Closed => false,
                };
                has_suitable_category && is_code_review_name(&target.name) && !is_code_review_name(&self.name)
            }
            Some(Stage::Resolved) => target.category == StatusCategory::Closed && is_progress(),
            Some(Stage::Validating | Stage::Named | Stage::NamedOpen) | None => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StatusCategory::*;
    use super::*;

    #[test]
    fn in_review_falls_back_to_a_code_review_status_or_to_none() {
        let build_status =
            |(name, category): (&str, _)| Status { id: name.to_owned(), name: name.to_owned(), category };
        let doing = ("Doing", InProgress);
        for (current, targets, expected_index) in [
            (doing, [("Code Review", InProgress), ("In Review", InProgress)], Some(1)),
            (doing, [("Design Review", InProgress), ("Code Review", InProgress)], Some(1)),
            (doing, [("Needs review", Open), ("Waiting for review", InProgress)], Some(1)),
            (("Doing", Open), [("Preview", Open), ("👀 Review", Open)], Some(1)),
            (doing, [("QA", InProgress), ("Review", Closed)], None),
            (("Peer review", InProgress), [("Ready for review", InProgress), doing], None),
            (("Done", Closed), [("In Review", InProgress), doing], None),
        ] {
            let result =
                build_status(current).select_target(&targets.map(build_status), "In Review", Some(Stage::InReview));
            assert_eq!(result.ok(), Some(expected_index), "from {} to {:?}", current.0, targets.map(|target| target.0));
        }
    }
}
