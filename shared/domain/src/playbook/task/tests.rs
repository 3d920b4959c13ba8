//! Tests of refreshing a task and of its blockers.

use super::*;
use crate::config::resources::{Action, ActionKind, Approval};
use crate::id::{DeliveryId, TaskId};
use crate::origin::JobOrigin;
use crate::test_support::{build_config, build_ticket, time_at};
use crate::ticket::Link;

fn build_draft(blockers: &[&str], seen_seconds: i64, approval: Approval) -> PlaybookDraft {
    let link = |id: &&str| Link { id: (*id).to_owned(), key: format!("ENG-{id}"), closed: false };
    let ticket =
        Ticket { blockers: blockers.iter().map(link).collect(), summary: seen_seconds.to_string(), ..build_ticket() };
    let action = Action { kind: ActionKind::Playbook, approval: Some(approval), ..Action::default() };
    PlaybookDraft::new(
        &build_config(),
        &action,
        &ticket,
        time_at(seen_seconds),
        JobOrigin { delivery: Some(DeliveryId::new("d")), ..JobOrigin::default() },
    )
    .unwrap()
}

fn list_blocker_keys(task: &Task) -> Vec<&str> {
    task.blockers.iter().map(|blocker| blocker.link.key.as_str()).collect()
}

#[test]
fn firing_again_refreshes_the_ticket_and_keeps_manual_changes() {
    let mut task = Task::new(TaskId(1), build_draft(&["2", "3"], 10, Approval::Hold), time_at(10));
    task.approve().unwrap();
    task.assign_playbook("hotfix").unwrap();
    task.remove_blocker("eng-2").unwrap();
    task.add_blocker(&Ticket { id: "9".into(), key: "ENG-9".into(), ..build_ticket() }).unwrap();

    task.refresh(build_draft(&["2", "4"], 20, Approval::Hold));
    assert_eq!((task.state, task.playbook.as_deref()), (TaskState::Waiting, Some("hotfix")));
    assert_eq!((list_blocker_keys(&task), task.assignment.ticket.summary.as_str()), (vec!["ENG-9", "ENG-4"], "20"));
}

#[test]
fn an_older_event_changes_nothing() {
    let mut task = Task::new(TaskId(1), build_draft(&["2"], 20, Approval::Auto), time_at(20));
    let before = task.clone();
    task.refresh(build_draft(&[], 10, Approval::Auto));
    assert_eq!(task, before);
}

#[test]
fn too_many_open_blockers_require_approval() {
    let ids: Vec<_> = (0..=MAX_BLOCKERS).map(|id| id.to_string()).collect();
    let task = Task::new(
        TaskId(1),
        build_draft(&ids.iter().map(String::as_str).collect::<Vec<_>>(), 0, Approval::Auto),
        time_at(0),
    );
    assert_eq!((task.state, task.blockers.len()), (TaskState::NeedsApproval, MAX_BLOCKERS));
}
