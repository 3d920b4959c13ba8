//! The variables that a `when` condition can read from an event.

use serde_json::{Value, json};

use crate::event::Event;
use crate::providers::ConditionVariable;
use crate::ticket::{Field, Ticket};

/// Null for `slot` and for the variables that are read from the payload. Absent fields are empty.
pub fn get_event_variable(event: &Event, variable: ConditionVariable) -> Value {
    match variable {
        ConditionVariable::Event => json!({
            "kind": event.kind,
            "actor": event.actor.account.name,
            "actor_id": event.actor.account.id,
            "changed": event.changed,
            "labels_added": event.labels_added,
        }),
        ConditionVariable::Ticket => build_ticket_variable(event.ticket.as_ref().unwrap_or(&Ticket::default())),
        ConditionVariable::Comment => {
            let comment = event.comment.clone().unwrap_or_default();
            json!({"body": comment.body, "internal": comment.internal})
        }
        ConditionVariable::Code => {
            json!(event.ticket.as_ref().and_then(|ticket| ticket.code.clone()).unwrap_or_default())
        }
        ConditionVariable::Job => match &event.job {
            Some(job) => json!({"workflow": job.workflow, "agent": job.agent, "outcome": job.state}),
            None => json!({"workflow": "", "agent": "", "outcome": ""}),
        },
        ConditionVariable::ScheduledTime
        | ConditionVariable::Payload
        | ConditionVariable::Record
        | ConditionVariable::OldRecord => Value::Null,
    }
}

fn build_ticket_variable(ticket: &Ticket) -> Value {
    let brief = ticket.to_brief();
    json!({
        "key": brief.key,
        "summary": brief.summary,
        "description": ticket.description,
        "closed": ticket.closed,
        "project": brief.project.unwrap_or_default(),
        "issue_type": brief.issue_type.unwrap_or_default(),
        "status": brief.status.unwrap_or_default(),
        "assignee": brief.assignee.unwrap_or_default(),
        "labels": ticket.labels,
        "components": ticket.components,
        "priority": ticket.priority.as_deref().unwrap_or_default(),
        "author": ticket.author.as_ref().map_or("", |author| &author.name),
    })
}

/// The names under which a condition reads a ticket's `field`, and every value that is derived from it.
pub(super) fn list_variable_names(field: Field) -> &'static [&'static str] {
    match field {
        Field::Key => &["key"],
        Field::Project => &["project"],
        Field::IssueType => &["issue_type"],
        Field::Status => &["status", "closed"],
        Field::Assignee => &["assignee"],
        Field::Labels => &["labels"],
        Field::Components => &["components"],
        Field::Priority => &["priority"],
        Field::Summary => &["summary"],
        Field::Description => &["description"],
        Field::Author => &["author"],
        Field::Code => &["code"],
        Field::Blockers => &[],
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::test_support::build_named;
    use crate::ticket::Code;

    /// Every value that a condition can read about `ticket`, by name.
    fn list_condition_values(ticket: Ticket) -> serde_json::Map<String, Value> {
        let event = Event { ticket: Some(ticket), ..Event::default() };
        let mut values = get_event_variable(&event, ConditionVariable::Ticket).as_object().unwrap().clone();
        values.insert("code".to_owned(), get_event_variable(&event, ConditionVariable::Code));
        values
    }

    #[test]
    fn every_condition_value_is_listed_under_the_field_that_a_lookup_fills_it_from() {
        let fetched = Ticket {
            key: "ENG-1".to_owned(),
            project: Some(build_named("1", "ENG")),
            issue_type: Some(build_named("2", "Bug")),
            status: Some(build_named("3", "Done")),
            closed: true,
            assignee: Some(build_named("4", "Tester")),
            author: Some(build_named("5", "Reporter")),
            labels: vec!["backend".to_owned()],
            components: vec!["Checkout".to_owned()],
            priority: Some("High".to_owned()),
            summary: "Summary".to_owned(),
            description: "Description".to_owned(),
            code: Some(Code { branch: "main".to_owned(), ..Code::default() }),
            ..Ticket::default()
        };
        let empty_values = list_condition_values(Ticket::default());
        let mut listed_names = BTreeSet::new();
        for &field in Field::ALL {
            let mut ticket = Ticket { missing: vec![field], ..Ticket::default() };
            ticket.fill_missing_fields(&fetched);
            let values = list_condition_values(ticket);
            let changed = values.iter().filter(|(name, value)| empty_values[*name] != **value);
            let changed_names: BTreeSet<_> = changed.map(|(name, _)| name.as_str()).collect();
            assert_eq!(changed_names, list_variable_names(field).iter().copied().collect(), "{field}");
            listed_names.extend(list_variable_names(field).iter().copied());
        }
        assert_eq!(listed_names, empty_values.keys().map(String::as_str).collect());
    }
}
