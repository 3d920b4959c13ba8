//! Scheduled and manual rules, and reporting for jobs without a ticket.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::{HOUR, MINUTE, days};
use beckon_engine::ports::{Clock, Queue};
use beckon_tests::fakes::chat::FakeChat;
use beckon_tests::wait_until;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

// The clock starts on Monday 4 January 2027 at 09:00 UTC.
backend_tests! {
    all_backends:
        scheduled_job_runs,
        result_is_sent_to_a_chat_thread_and_a_follow_up_job;
    in_process:
        scheduled_time_starts_one_job_despite_concurrent_ticks,
        scheduled_time_is_skipped_and_logged_while_previous_job_is_active,
        saving_or_enabling_starts_nothing_and_editing_keeps_a_due_occurrence,
        missed_occurrences_are_logged_and_one_is_caught_up_within_the_window,
        long_outage_is_summarized_in_one_log_entry,
        schedule_ignores_account_pause_and_honors_rule_pause_and_daily_cap,
        when_condition_uses_the_schedule_time_zone,
        manual_rule_runs_only_when_triggered_and_accepts_a_hint,
        scheduled_rule_rejects_options_that_require_a_ticket,
}

pub async fn save_schedule_rule(app: &TestApp, name: &str, mut trigger: Value) -> Value {
    app.put("workflows/sweep", json!({"prompt": "Sweep."})).await;
    trigger["source"] = "cron".into();
    app.put(
        &format!("rules/{name}"),
        json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "sweep"}}),
    )
    .await
}

async fn scheduled_job_runs(app: &TestApp) {
    let scheduled_time = save_schedule_rule(app, "often", json!({"every": "1m"})).await["status"]["next_run"].take();
    let agent = app.create_agent("builder", &[]).await;
    if let Some(server) = app.try_server() {
        server.advance_clock(MINUTE).await;
    }
    let lease = wait_until("the slot has fired", async || agent.lease().await).await;
    assert!(lease.job["slot"].as_str() >= scheduled_time.as_str() && lease.get_prompt() == "Sweep.\n");
    app.delete("rules/often").await;
}

async fn scheduled_time_starts_one_job_despite_concurrent_ticks(app: &TestApp) {
    let rule = save_schedule_rule(app, "morning", json!({"cron": "0 9 * * 1-5", "timezone": "Asia/Singapore"})).await;
    assert_eq!(rule["status"]["next_run"], "2027-01-05T01:00:00.000Z");
    let server = app.server();
    server.clock.advance(16 * HOUR - MINUTE / 2);
    for _ in 0..3 {
        futures::future::join_all([(); 3].map(|()| server.tick())).await;
        server.drain_queues().await;
        assert_eq!(app.list_items("jobs").await, EMPTY);
        server.clock.advance(Duration::from_millis(9990));
    }
    for _ in 0..4 {
        server.clock.advance(MINUTE / 2);
        server.tick().await;
    }
    futures::future::join_all([(); 6].map(|()| server.consume_batch(Queue::Work, 1))).await;
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs", "/slot").await, ["2027-01-05T01:00:00.000Z"]);
    let status = app.get("rules/morning").await["status"].take();
    assert_eq!([&status["next_run"], &status["counts"]["started"]], [&json!("2027-01-06T01:00:00.000Z"), &json!(1)]);
}

async fn scheduled_time_is_skipped_and_logged_while_previous_job_is_active(app: &TestApp) {
    save_schedule_rule(app, "hourly", json!({"preset": "hourly"})).await;
    app.advance_clock(HOUR).await;
    app.advance_clock(HOUR).await;
    let agent = app.create_agent("builder", &[]).await;
    agent
        .start_job()
        .await
        .complete(json!({"verdict": "failed", "summary": "No disk.", "cost": 0.25}))
        .await
        .expect_success();
    app.post("rules/hourly/trigger", json!({})).await;
    app.advance_clock(HOUR).await;
    app.complete_all_jobs().await;
    app.advance_clock(HOUR).await;
    let history = app.list_items("rules/hourly/history").await;
    let column = |field| history.iter().map(|row| row[field].clone()).collect::<Vec<_>>();
    assert_eq!(column("reason"), ["matched", "overlap", "by_hand", "overlap", "matched"]);
    assert_eq!(column("state"), ["failed", "skipped", "completed", "skipped", "started"]);
    assert_eq!((&history[0]["result"], &history[0]["cost"]), (&json!("No disk."), &json!(0.25)));
    let status = app.get("rules/hourly").await["status"].take();
    assert_eq!(status["counts"], json!({"started": 3, "completed": 1, "failed": 1, "skipped": 2}));
    assert_eq!((&status["cost"]["today"], &status["last"]["state"]), (&json!(0.25), &json!("started")));
    assert_eq!(app.list_items("rules/hourly/history?state=failed").await.len(), 1);
}

async fn saving_or_enabling_starts_nothing_and_editing_keeps_a_due_occurrence(app: &TestApp) {
    let mut rule = save_schedule_rule(app, "hourly", json!({"preset": "hourly", "catch_up": "1d"})).await;
    rule["enabled"] = false.into();
    assert_eq!(app.put("rules/hourly", rule.clone()).await["status"]["next_run"], Value::Null);
    app.advance_clock(5 * HOUR).await;
    rule["enabled"] = true.into();
    app.put("rules/hourly", rule.clone()).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_log_reasons("hourly").await, EMPTY);

    app.server().clock.advance(HOUR);
    rule["title"] = "Edited with a slot due".into();
    app.put("rules/hourly", rule).await;
    app.advance_clock(Duration::ZERO).await;
    app.complete_all_jobs().await;
    save_schedule_rule(app, "hourly", json!({"at": "15:02", "days": "weekdays"})).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_field("jobs", "/slot").await, ["2027-01-04T15:00:00.000Z", "2027-01-04T15:02:00.000Z"]);
    app.delete("rules/hourly").await;
    app.advance_clock(days(1)).await;
    assert_eq!(app.list_items("jobs").await.len(), 2);
}

async fn missed_occurrences_are_logged_and_one_is_caught_up_within_the_window(app: &TestApp) {
    save_schedule_rule(app, "lets-go", json!({"preset": "hourly"})).await;
    save_schedule_rule(app, "too-late", json!({"preset": "hourly", "catch_up": "15m"})).await;
    save_schedule_rule(app, "makes-up", json!({"preset": "hourly", "catch_up": "6h"})).await;
    app.advance_clock(3 * HOUR + 20 * MINUTE).await;
    assert_eq!(app.list_log_reasons("lets-go").await, ["missed"; 3]);
    assert_eq!(app.list_log_reasons("too-late").await, ["missed"; 3]);
    assert_eq!(app.list_log_reasons("makes-up").await, ["missed", "missed", "matched"]);
    assert_eq!(app.list_field("rules/makes-up/logs", "/catch_up").await, [Value::Null, Value::Null, true.into()]);
    assert_eq!(app.list_field("jobs", "/slot").await, ["2027-01-04T12:00:00.000Z"]);
}

async fn long_outage_is_summarized_in_one_log_entry(app: &TestApp) {
    save_schedule_rule(app, "often", json!({"every": "1m"})).await;
    app.advance_clock(days(2)).await;
    let log = app.list_items("rules/often/logs").await;
    assert!(log[0]["message"].as_str().unwrap().starts_with("2830 slots from 2027-01-04T09:01"));
    assert_eq!((log.len(), app.list_items("jobs").await.len()), (51, 1));
}

async fn schedule_ignores_account_pause_and_honors_rule_pause_and_daily_cap(app: &TestApp) {
    save_schedule_rule(app, "hourly", json!({"preset": "hourly"})).await;
    app.update_settings(json!({"paused": true, "daily_cap": 1})).await;
    app.post("rules/hourly/pause", json!({})).await;
    app.advance_clock(HOUR).await;
    app.post("rules/hourly/resume", json!({})).await;
    for _ in 0..2 {
        app.complete_all_jobs().await;
        app.advance_clock(HOUR).await;
    }
    assert_eq!(app.list_log_reasons("hourly").await, ["paused", "matched", "daily_cap"]);
    assert_eq!(app.list_items("held").await, EMPTY);
}

async fn when_condition_uses_the_schedule_time_zone(app: &TestApp) {
    save_schedule_rule(app, "evening", json!({"every": "1h", "timezone": "Asia/Tokyo", "when": "slot.hour >= 20"}))
        .await;
    app.advance_clock(HOUR).await;
    app.advance_clock(HOUR).await;
    assert_eq!(app.list_log_reasons("evening").await, ["when", "matched"]);
}

async fn manual_rule_runs_only_when_triggered_and_accepts_a_hint(app: &TestApp) {
    app.put("workflows/docs", json!({"prompt": "Refresh {{ inputs.part }}.", "inputs": [{"name": "part"}]})).await;
    app.put(
        "rules/docs",
        json!({"triggers": [{"source": "manual"}], "action": {"kind": "workflow", "workflow": "docs"}}),
    )
    .await;
    app.advance_clock(days(1)).await;
    assert!(app.call("POST", "rules/docs/trigger", json!({})).await.expect_problem(422).contains("inputs.part"));
    app.post("rules/docs/trigger", json!({"inputs": {"part": "the API"}, "hint": "Only the routes."})).await;
    assert_eq!(
        app.create_agent("builder", &[]).await.start_job().await.get_prompt(),
        "Refresh the API.\n\nOnly the routes.\n"
    );
}

async fn scheduled_rule_rejects_options_that_require_a_ticket(app: &TestApp) {
    app.put("workflows/on-ticket", json!({"prompt": "See {{ inputs.ticket_key }}."})).await;
    let mut rule = save_schedule_rule(app, "daily", json!({"preset": "daily"})).await;
    let error = async |path: &str, body: &Value| app.call("PUT", path, body.clone()).await.expect_problem(422);
    assert!(
        error("workflows/sweep", &json!({"prompt": "{{ inputs.status }}"})).await.contains("would break rule `daily`")
    );
    rule["reporting"] = json!({"done": "comment"});
    assert!(error("rules/daily", &rule).await.contains("has no ticket"));
    rule["action"]["workflow"] = "on-ticket".into();
    assert!(error("rules/daily", &rule).await.contains("there is no ticket"));
    rule["action"] = json!({"kind": "playbook"});
    assert!(error("rules/daily", &rule).await.contains("can only start a workflow"));
    rule["triggers"][0] = json!({"source": "cron", "cron": "0 0 31 4 *"});
    assert_eq!(error("rules/daily", &rule).await, "triggers[0].cron: can never fire, since no month has that day");
    let preview = json!({"cron": "0 0 29 2 *", "timezone": "Europe/Berlin", "count": 1});
    assert_eq!(app.post("schedules/preview", preview).await, json!({"times": ["2028-02-28T23:00:00.000Z"]}));
}

async fn result_is_sent_to_a_chat_thread_and_a_follow_up_job(app: &TestApp) {
    let chats = FakeChat::start().await;
    app.put("workspaces/shop", json!({})).await;
    app.put("connections/slack", chats.build_slack_connection("shop")).await;
    app.put("workflows/scan", json!({"prompt": "Scan.", "inputs": [{"name": "area", "default": "api"}]})).await;
    app.put("workflows/repair", json!({"prompt": "Repair {{ inputs.area }}.", "inputs": [{"name": "area"}]})).await;
    let action = json!({"kind": "workflow", "workflow": "scan", "then": "repair"});
    let done = json!({"channel": {"connection": "slack", "id": "C9", "thread": "17.5"}});
    app.put("rules/scan", json!({"triggers": [{"source": "manual"}], "action": action, "reporting": {"done": done}}))
        .await;
    app.post("rules/scan/trigger", json!({})).await;
    let agent = app.create_agent("builder", &[]).await;
    agent.start_job().await.succeed("Two holes.").await;
    app.drain_queues().await;
    assert!(chats.get_last_post().to_string().contains("Two holes."));
    assert_eq!([&chats.get_last_post()["channel"], &chats.get_last_post()["thread"]], ["C9", "17.5"]);
    assert_eq!(app.list_field("rules/scan/history", "/state").await, ["started"]);
    let follow_up = agent.start_job().await;
    assert!(follow_up.get_prompt().starts_with("Repair api.") && follow_up.get_prompt().contains("Two holes."));
    follow_up.succeed("Repaired.").await;
    app.drain_queues().await;
    assert!(agent.lease().await.is_none());
    assert_eq!(app.get("rules/scan").await["status"]["counts"]["completed"], 1);
}

#[tokio::test]
async fn each_occurrence_starts_once_across_a_year_of_daylight_saving_changes() {
    let app = TestApp::start_local().await;
    // Each time is one that its zone skips in spring or repeats in autumn. The last zone moves by half an hour.
    let rules = [
        ("skipped", "02:30", "America/New_York"),
        ("both", "02:30", "Europe/Berlin"),
        ("half", "01:45", "Australia/Lord_Howe"),
    ];
    for (name, local_time, timezone) in rules {
        save_schedule_rule(&app, name, json!({"at": local_time, "timezone": timezone})).await;
    }
    let (server, mut fired) = (app.server(), BTreeMap::<String, Vec<String>>::new());
    let end = server.clock.now() + days(365);
    loop {
        let next_runs = app.list_field("rules", "/status/next_run").await;
        let next = next_runs.iter().map(|time| time.as_str().unwrap().parse::<Time>().unwrap()).min().unwrap();
        if next > end {
            break;
        }
        server.clock.advance(next.since(server.clock.now()));
        server.tick().await;
        server.advance_clock(MINUTE / 2).await;
        for job in app.list_all("jobs?state=queued").await {
            fired
                .entry(job["rule"].as_str().unwrap().into())
                .or_default()
                .push(job["slot"].as_str().unwrap()[5..16].into());
            app.post(&format!("jobs/{}/cancel", job["id"]), json!({})).await;
        }
    }
    for (name, scheduled_times) in &fired {
        assert_eq!(scheduled_times.len(), 365, "{name}");
        assert_eq!(app.get(&format!("rules/{name}")).await["status"]["counts"]["skipped"], 0);
    }
    let around = |name: &str, first: &str| {
        fired[name].iter().skip_while(|scheduled_time| !scheduled_time.starts_with(first)).take(3).collect::<Vec<_>>()
    };
    assert_eq!(around("skipped", "03-13"), ["03-13T07:30", "03-14T07:00", "03-15T06:30"]);
    assert_eq!(around("both", "03-27"), ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
    assert_eq!(around("both", "10-30"), ["10-30T00:30", "10-31T00:30", "11-01T01:30"]);
    assert_eq!(around("half", "04-02"), ["04-02T14:45", "04-03T14:45", "04-04T15:15"]);
    app.assert_clean_state().await;
}
