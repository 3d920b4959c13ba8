//! Which events start work, and the recorded reason when they do not.

use std::time::Duration;

use beckon_domain::util::time::{MINUTE, days};
use beckon_engine::ports::Queue;
use beckon_tests::api_client::{ApiResponse, sign_jira_webhook};
use beckon_tests::fakes::jira::*;
use futures::future::join_all;
use serde_json::json;

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        new_bug_creates_a_job_that_a_runner_completes,
        concurrent_duplicates_create_one_job,
        comment_sent_as_two_events_starts_once_in_any_order,
        rule_matches_once_saved_and_not_when_disabled;
    in_process:
        filters_are_anded_and_triggers_are_ored,
        condition_reads_text_beyond_the_stored_truncation,
        redelivery_after_twenty_days_is_a_duplicate,
        events_with_the_same_delivery_header_are_distinguished_by_content,
        queued_event_ignores_newer_rules_and_matches_edited_rules,
        event_received_during_pause_is_skipped_after_resume,
        daily_cap_limits_bulk_events_and_resets_at_midnight[WastedDailyCapPermits],
        concurrent_duplicates_at_the_daily_cap_start_once[WastedDailyCapPermits],
        events_caused_by_beckon_never_start_work,
        personal_account_events_match_and_its_mentions_do_not,
        edited_comment_starts_nothing,
        bot_comments_require_allow_listing_and_bot_tickets_do_not,
        outsiders_start_nothing_unless_min_author_allows_them,
        mention_rule_has_precedence_and_quoted_mentions_are_ignored,
        all_matches_start_when_they_exceed_one_commit,
        deliveries_are_retained_for_fourteen_days,
        one_event_matches_over_100_rules_with_effects,
        one_ticket_uses_at_most_a_tenth_of_the_daily_cap[NonAtomicRequest],
        concurrent_matchers_never_exceed_the_ticket_cap,
        refreshing_a_task_does_not_count_toward_the_ticket_cap[WastedDailyCapPermits],
        flood_on_one_ticket_leaves_daily_cap_for_other_tickets[WastedDailyCapPermits],
}

async fn new_bug_creates_a_job_that_a_runner_completes(app: &TestApp) {
    app.connect_jira().await;
    let inputs = json!([{"name": "environment", "default": "staging"}, {"name": "retries"}]);
    let prompt = "Fix {{ inputs.ticket_key }} on {{ inputs.environment }}.";
    app.put("workflows/fix", json!({"role": "engineer", "prompt": prompt, "inputs": inputs})).await;
    let action =
        json!({"kind": "workflow", "workflow": "fix", "inputs": {"retries": 2}, "hint": "Be brief.", "effort": "high"});
    app.save_rule_with_action(
        "bugs",
        json!({"events": ["issue_created"], "project": "ENG", "issue_type": "Bug"}),
        action,
    )
    .await;
    let builder = app.create_agent("builder", &["engineer"]).await;

    app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.assignee = Some(TESTER))).await;
    app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, "ENG-2", "Story", |_| {})).await;

    let lease = builder.start_job().await;
    assert!(lease.get_prompt().starts_with("Fix ENG-1 on staging.\n\nBe brief.\n\n"), "{}", lease.get_prompt());
    assert!(lease.get_prompt().contains("Summary of ENG-1") && lease.get_prompt().contains("Description of ENG-1"));
    assert_eq!(lease.job["effort"], "high");
    let inputs = json!({
        "ticket_url": app.jira.get_issue_url("ENG-1"), "ticket_key": "ENG-1", "project": "ENG", "issue_type": "Bug",
        "assignee": "Tester", "status": "To Do", "environment": "staging", "retries": "2",
    });
    assert_eq!(lease.job["inputs"], inputs);
    lease.call("heartbeat").await.expect_success();
    lease.succeed("Fixed.").await;

    let [job] = &app.list_items("jobs").await[..] else { panic!("expected one job") };
    assert_eq!(
        [&job["state"], &job["rule"], &job["agent"], &job["result"]["summary"]],
        ["succeeded", "bugs", "builder", "Fixed."]
    );
    let [entry] = &app.list_items("rules/bugs/logs").await[..] else { panic!("expected one log entry") };
    assert_eq!((&entry["outcome"], &entry["started"]["jobs"]), (&json!("match"), &json!([job["id"]])));
    assert_eq!(app.list_field("deliveries", "/state").await, ["matched", "unmatched"]);
}

async fn concurrent_duplicates_create_one_job(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let bug = app.jira.create_bug("ENG-1");
    join_all((0..8).map(|_| app.deliver_jira_webhook(&bug))).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
    let reasons = app.list_log_reasons("bugs").await;
    assert_eq!((reasons.len(), reasons.iter().filter(|reason| *reason == "duplicate").count()), (8, 7));
}

async fn comment_sent_as_two_events_starts_once_in_any_order(app: &TestApp) {
    for (has_token, key) in [(false, "ENG-1"), (true, "ENG-2")] {
        app.connect_jira_with(app.jira.build_connection(&format!("{}{key}", app.secret), has_token)).await;
        app.save_rule("comments", json!({"events": ["comment_added", "issue_updated"], "project": "ENG"})).await;
        app.jira.create_bug(key);
        for order in [&[&[0][..], &[1]][..], &[&[1], &[0]], &[&[0, 1]]] {
            let pair = app.jira.add_data_center_comment(REPORTER, key, "Again.");
            for batch in order {
                for &index in *batch {
                    app.post_signed_webhook(&format!("{}{key}", app.secret), pair[index].to_string())
                        .await
                        .unwrap()
                        .expect_success();
                }
                app.drain_queues().await;
            }
        }
        assert_eq!(app.list_items(&format!("jobs?ticket={key}")).await.len(), 3);
    }
}

async fn rule_matches_once_saved_and_not_when_disabled(app: &TestApp) {
    app.connect_jira().await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    let mut rule = app.get("rules/bugs").await;
    rule["enabled"] = false.into();
    app.put("rules/bugs", rule).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-3")).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-2"]);
    assert_eq!(app.list_log_reasons("bugs").await, ["matched"]);
}

async fn condition_reads_text_beyond_the_stored_truncation(app: &TestApp) {
    app.connect_jira().await;
    let has_marker = "ticket.description.endsWith('MARKER') || comment.body.endsWith('MARKER')";
    let events = ["issue_created", "comment_added"];
    app.save_rule("with-marker", json!({"events": events, "when": has_marker})).await;
    app.save_rule("without-marker", json!({"events": events, "when": format!("!({has_marker})")})).await;
    let long_text = format!("{} MARKER", "log line ".repeat(8000));
    app.deliver_jira_webhook(
        &app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.description.clone_from(&long_text)),
    )
    .await;
    app.jira.create_bug("ENG-2");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-2", &long_text)).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["with-marker"; 2]);
}

async fn filters_are_anded_and_triggers_are_ored(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("qa", json!({"events": "issue_updated", "label_added": "Needs-QA"})).await;
    app.save_rule("mine", json!({"events": "issue_assigned", "assignee": TESTER.id})).await;
    let triggers = json!([
        {"source": "jira", "events": "issue_updated", "status": "in review"},
        {
            "source": "jira", "events": ["issue_created", "issue_updated"], "project": ["ops", "SEC"],
            "connection": "jira",
        },
    ]);
    app.put("rules/either", json!({"triggers": triggers, "action": {"kind": "workflow", "workflow": "fix"}})).await;

    let jira = &app.jira;
    let events = [
        jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.labels = vec!["ui".into()]),
        jira.add_label(REPORTER, "ENG-1", "needs-qa"),
        jira.add_label(REPORTER, "ENG-1", "urgent"),
        jira.assign(REPORTER, "ENG-1", Some(REPORTER)),
        jira.assign(REPORTER, "ENG-1", Some(TESTER)),
        jira.assign(REPORTER, "ENG-1", None),
        jira.create_bug("OPS-1"),
        jira.transition(REPORTER, "OPS-1", "In Review"),
    ];
    for event in &events {
        app.deliver_jira_webhook(event).await;
    }
    assert_eq!(app.list_field("jobs", "/rule").await, ["qa", "mine", "either", "either"]);
}

async fn redelivery_after_twenty_days_is_a_duplicate(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let bug = app.jira.create_bug("ENG-1");
    for delay in [Duration::from_secs(1), MINUTE, days(20), Duration::ZERO] {
        app.deliver_jira_webhook(&bug).await;
        app.advance_clock(delay).await;
    }
    assert_eq!(app.list_log_reasons("bugs").await, ["matched", "duplicate", "duplicate", "duplicate"]);
}

async fn events_with_the_same_delivery_header_are_distinguished_by_content(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for key in ["ENG-1", "ENG-2", "ENG-3"] {
        let body = app.jira.create_bug(key).to_string();
        let request =
            app.build_anonymous_request("POST", "/hooks/jira/jira").header("x-atlassian-webhook-identifier", "same");
        let signature = sign_jira_webhook(&app.secret, body.as_bytes());
        ApiResponse::receive(request.header("x-hub-signature", signature).body(body)).await.unwrap().expect_success();
    }
    app.drain_queues().await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1", "ENG-2", "ENG-3"]);
}

async fn queued_event_ignores_newer_rules_and_matches_edited_rules(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("older", json!({})).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    app.server().clock.advance(Duration::from_millis(1));
    app.save_rule("newer", json!({})).await;
    app.save_rule("older", json!({"project": "ENG"})).await;
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["older"]);
}

async fn event_received_during_pause_is_skipped_after_resume(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.update_settings(json!({"paused": true})).await;
    let first = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&first).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-2").to_string()).await.expect_success();
    app.server().clock.advance(MINUTE);
    app.update_settings(json!({"paused": false})).await;
    app.deliver_jira_webhook(&first).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-3")).await;
    assert_eq!(app.list_log_reasons("bugs").await, ["paused", "paused", "duplicate", "matched"]);
    assert_eq!(app.list_job_tickets().await, ["ENG-3"]);
}

async fn daily_cap_limits_bulk_events_and_resets_at_midnight(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    assert_eq!(app.get("settings").await["daily_cap"], 200);
    app.update_settings(json!({"daily_cap": 13})).await;
    for n in 0..40 {
        app.post_jira_webhook(app.jira.create_bug(&format!("ENG-{n}")).to_string()).await.expect_success();
    }
    join_all([app.drain_queues(), app.drain_queues(), app.drain_queues()]).await;
    assert_eq!(app.list_job_tickets().await.len(), 13);
    let skipped = app.list_items("deliveries?state=skipped").await;
    assert_eq!(skipped.len(), 27);
    assert_eq!(skipped[0]["outcomes"][0]["message"], "The daily cap of 13 starts was reached.");

    app.advance_clock(days(1)).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-99")).await;
    assert_eq!(app.list_job_tickets().await.len(), 14);
}

async fn concurrent_duplicates_at_the_daily_cap_start_once(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for n in 1..=4 {
        app.update_settings(json!({"daily_cap": n})).await;
        let bug = app.jira.create_bug(&format!("ENG-{n}")).to_string();
        join_all((0..6).map(|_| app.post_jira_webhook(bug.clone()))).await;
        join_all((0..6).map(|_| app.server().consume_batch(Queue::Events, 1))).await;
        assert_eq!(app.list_job_tickets().await.len(), n);
    }
}

async fn events_caused_by_beckon_never_start_work(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("all", json!({"events": ["issue_updated", "comment_added"]})).await;
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(BECKON, "ENG-1", "You asked: @beckon fix this")).await;
    app.deliver_jira_webhook(&app.jira.transition(BECKON, "ENG-1", "In Progress")).await;
    assert_eq!(app.list_log_reasons("all").await, ["own_event", "own_event"]);
}

async fn personal_account_events_match_and_its_mentions_do_not(app: &TestApp) {
    let mut connection = app.jira.build_connection(&app.secret, true);
    connection["account"] = "personal".into();
    app.connect_jira_with(connection).await;
    app.save_rule("asked", json!({"mention": true})).await;
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", &BECKON.format_mention())).await;
    assert_eq!(app.list_job_tickets().await, EMPTY);
    app.deliver_jira_webhook(&app.jira.add_comment(BECKON, "ENG-1", "@beckon fix this")).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

async fn edited_comment_starts_nothing(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("asked", json!({"mention": true})).await;
    app.jira.create_bug("ENG-1");
    let mut edit = app.jira.add_comment(REPORTER, "ENG-1", "@beckon fix this");
    edit["webhookEvent"] = "comment_updated".into();
    app.deliver_jira_webhook(&edit).await;
    assert_eq!(app.list_log_reasons("asked").await, ["edited_comment"]);
}

async fn bot_comments_require_allow_listing_and_bot_tickets_do_not(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("plain", json!({"events": ["issue_created", "comment_added"], "mention": true})).await;
    app.save_rule("listed", json!({"mention": true, "bots": "Review Bot"})).await;
    app.deliver_jira_webhook(&app.jira.create_issue(REVIEW_BOT, "ENG-1", "Bug", |_| {})).await;
    app.deliver_jira_webhook(&app.jira.add_comment(REVIEW_BOT, "ENG-1", "Thanks, @beckon")).await;
    assert_eq!(app.list_log_reasons("plain").await, ["matched", "bot"]);
    assert_eq!(app.list_log_reasons("listed").await, ["matched"]);
}

async fn outsiders_start_nothing_unless_min_author_allows_them(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("members", json!({})).await;
    app.save_rule("open", json!({"min_author": "anyone"})).await;
    for (who, key) in [(CUSTOMER, "HELP-1"), (UNLICENSED_USER, "HELP-2"), (REPORTER, "HELP-3")] {
        app.deliver_jira_webhook(&app.jira.create_issue(who, key, "Bug", |_| {})).await;
    }
    assert_eq!(app.list_log_reasons("members").await, ["outsider", "outsider", "matched"]);
    assert_eq!(app.list_log_reasons("open").await, ["matched"; 3]);
}

async fn mention_rule_has_precedence_and_quoted_mentions_are_ignored(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("any-comment", json!({"events": "comment_added"})).await;
    app.save_rule("asked", json!({"events": "comment_added", "mention": true})).await;
    app.jira.create_bug("ENG-1");
    let addressed = [format!("{} please", BECKON.format_mention()), "@Beckon, please".to_owned()];
    let indirect_mention = format!("{} should we ask @beckon?", TESTER.format_mention());
    let non_mentions =
        ["{quote}@beckon go{quote} no", "{{@beckon}}", "@beckoner", "mail ops@beckon.example", &indirect_mention];
    for text in addressed.iter().map(String::as_str).chain(non_mentions) {
        app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", text)).await;
    }
    assert_eq!(app.list_log_reasons("asked").await, ["matched"; 2]);
    assert_eq!(app.list_log_reasons("any-comment").await, [&["comment_claimed"; 2][..], &["matched"; 5]].concat());
    let job = app.get(&format!("jobs/{}", app.list_items("jobs").await[1]["id"])).await;
    assert!(job["prompt"].as_str().unwrap().contains("Comment:\n@Beckon, please"));
}

async fn all_matches_start_when_they_exceed_one_commit(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": null})).await;
    for n in 0..60 {
        app.save_rule(&format!("rule-{n}"), json!({})).await;
    }
    let bug = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&bug).await;
    app.deliver_jira_webhook(&bug).await;
    assert_eq!(app.list_job_tickets().await.len(), 60);
    assert_eq!(app.list_log_reasons("rule-59").await, ["matched", "duplicate"]);
}

async fn deliveries_are_retained_for_fourteen_days(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "ENG"})).await;
    for event in [app.jira.create_bug("ENG-1"), app.jira.create_bug("OPS-1"), json!({"webhookEvent": "sprint_started"})]
    {
        app.deliver_jira_webhook(&event).await;
    }
    app.advance_clock(days(14) - MINUTE).await;
    assert_eq!(app.list_field("deliveries", "/state").await, ["matched", "unmatched", "ignored"]);
    assert_eq!(app.list_field("deliveries?rule=bugs", "/event/ticket/key").await, ["ENG-1"]);
    assert_eq!(app.list_field("deliveries?ticket=ops-1", "/event/ticket/description").await, ["Description of OPS-1"]);
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_items("deliveries").await, EMPTY);
}

async fn one_event_matches_over_100_rules_with_effects(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": null, "reporting": {"acknowledged": "comment"}})).await;
    for index in 0..52 {
        app.save_rule(&format!("debounced-{index}"), json!({"events": "comment_added", "debounce": "30s"})).await;
        app.save_rule(&format!("plain-{index}"), json!({"events": "comment_added"})).await;
    }
    app.save_rule("labelled", json!({"events": "comment_added", "label": "payments"})).await;
    app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.labels = vec!["payments".into()]);
    let comment = app.jira.add_comment(REPORTER, "ENG-1", "Still broken.");
    app.deliver_jira_webhook(&comment).await;
    assert_eq!((app.list_job_tickets().await.len(), app.jira.list_replies("ENG-1").len()), (53, 53));
    app.deliver_jira_webhook(&comment).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_job_tickets().await.len(), 105);
    let outcomes = app.list_items("deliveries").await[0]["outcomes"].take();
    assert_eq!(Vec::from_iter(outcomes.as_array().unwrap().iter().map(|outcome| &outcome["reason"])), ["matched"; 105]);
}

/// It runs on one backend, since it saves enough rules for their outcomes to exceed the size of an item.
#[tokio::test]
async fn outcomes_that_exceed_one_item_are_all_recorded_and_replayed() {
    const RULE_COUNT: usize = 900;
    let app = TestApp::start_local().await;
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": null})).await;
    let name_rule = |index: usize| format!("{}-{index:03}", "r".repeat(40));
    for index in 0..RULE_COUNT {
        app.save_rule(&name_rule(index), json!({})).await;
    }
    app.post("connections/jira/pause", json!({"reason": "x".repeat(300)})).await;
    let bug = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&bug).await;
    let verdicts = app.get("why?about=ENG-1").await["events"][0]["verdicts"].take();
    assert_eq!(verdicts.as_array().unwrap().iter().filter(|verdict| verdict["reason"] == "paused").count(), RULE_COUNT);

    app.post("connections/jira/resume", json!({})).await;
    assert_eq!(app.post("held/replay", json!({"all": true})).await["count"], RULE_COUNT);
    app.advance_clock(10 * MINUTE).await;
    app.deliver_jira_webhook(&bug).await;
    assert_eq!((app.list_job_tickets().await.len(), app.list_items("held").await.len()), (RULE_COUNT, 0));
    assert_eq!(app.list_log_reasons(&name_rule(RULE_COUNT - 1)).await, ["paused", "matched", "duplicate"]);
    app.assert_clean_state().await;
}

async fn one_ticket_uses_at_most_a_tenth_of_the_daily_cap(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    for index in 0..24 {
        app.post_jira_webhook(app.jira.add_label(REPORTER, "ENG-1", &format!("label-{index}")).to_string())
            .await
            .expect_success();
    }
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert_eq!(
        [app.list_items("jobs?ticket=ENG-1").await.len(), app.list_items("jobs?ticket=ENG-2").await.len()],
        [20, 1]
    );
    assert_eq!(app.list_field("held", "/reason").await, ["ticket_cap"; 5]);
    assert_eq!(app.get("why?about=ENG-1").await["events"][19]["verdicts"][0]["reason"], "ticket_cap");
    for (key, expected) in [("ENG-1", json!("ticket_cap")), ("ENG-2", json!(null))] {
        let simulation = app.post("simulate", json!({"rule": "bugs", "event": {"key": key}})).await;
        assert_eq!(simulation["verdicts"][0]["reason"], expected);
    }

    let replay = async |expected_count: usize| {
        let released = app.post("held/replay", json!({"all": true})).await;
        app.drain_queues().await;
        assert_eq!(released["count"], expected_count);
        assert_eq!(released["still_held"], app.list_items("held").await.len());
        released["refused"].to_string()
    };
    assert!(replay(0).await.contains("ENG-1"));
    app.update_settings(json!({"daily_cap": 220})).await;
    replay(2).await;
    app.advance_clock(days(1)).await;
    replay(3).await;
    assert_eq!(app.list_items("jobs?ticket=ENG-1").await.len(), 25);
}

async fn concurrent_matchers_never_exceed_the_ticket_cap(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for (key, daily_cap, expected_count) in [("ENG-1", json!(9), 1), ("ENG-2", json!(39), 3), ("ENG-3", json!(null), 6)]
    {
        app.update_settings(json!({"daily_cap": daily_cap})).await;
        let created = app.jira.create_bug(key);
        let updates = ["a", "b", "c", "d", "e"].map(|label| app.jira.add_label(REPORTER, key, label));
        for event in updates.iter().chain([&created]) {
            app.post_jira_webhook(event.to_string()).await.expect_success();
        }
        join_all((0..6).map(|_| app.server().consume_batch(Queue::Events, 1))).await;
        app.drain_queues().await;
        assert_eq!(app.list_items(&format!("jobs?ticket={key}")).await.len(), expected_count);
    }
    assert_eq!(app.list_field("held", "/reason").await, ["ticket_cap"; 8]);
}

async fn flood_on_one_ticket_leaves_daily_cap_for_other_tickets(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": 30})).await;
    app.save_rule("bugs", json!({})).await;
    app.jira.create_bug("ENG-1");
    for index in 0..36 {
        app.post_jira_webhook(app.jira.add_label(REPORTER, "ENG-1", &format!("label-{index}")).to_string())
            .await
            .expect_success();
    }
    for key in ["ENG-2", "ENG-3", "ENG-4"] {
        app.post_jira_webhook(app.jira.create_bug(key).to_string()).await.expect_success();
    }
    join_all((0..13).map(|_| app.server().consume_batch(Queue::Events, 3))).await;
    app.drain_queues().await;
    assert_eq!((app.list_items("jobs?ticket=ENG-1").await.len(), app.list_job_tickets().await.len()), (3, 6));
    assert!(app.list_field("held", "/reason").await.iter().all(|reason| reason == "ticket_cap"));
}

async fn refreshing_a_task_does_not_count_toward_the_ticket_cap(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": 2})).await;
    app.save_playbook_rule("bugs", json!({}), json!({"approval": "hold"})).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    for label in ["a", "b", "c"] {
        app.post_jira_webhook(app.jira.add_label(REPORTER, "ENG-1", label).to_string()).await.expect_success();
    }
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", "d")).await;
    assert_eq!(
        app.list_log_reasons("bugs").await,
        ["matched", "refreshed", "refreshed", "refreshed", "matched", "refreshed"]
    );
}
