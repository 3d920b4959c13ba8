//! The trigger fields and `when` variables that GitHub and GitLab share.

use super::{ConditionVariable, TriggerField};

pub(super) const TRIGGER_FIELDS: &[TriggerField] = {
    use TriggerField::*;
    &[
        Connection, Repository, Label, LabelAdded, Author, Branch, BaseBranch, Verdict, Merged, Title, Body, Mention,
        MinAuthor, Bots, When, Debounce,
    ]
};

pub(super) const CONDITION_VARIABLES: &[ConditionVariable] =
    &[ConditionVariable::Event, ConditionVariable::Ticket, ConditionVariable::Comment, ConditionVariable::Code];
