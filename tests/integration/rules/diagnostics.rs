//! Explaining (`why`), simulating, backtesting and drafting rules, and the `doctor` diagnostics.

use std::collections::BTreeSet;

use beckon_domain::util::time::{HOUR, MINUTE, days};
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::llm::FakeLlm;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        event_is_explained_simulated_and_backtested;
    in_process:
        why_names_mismatched_filter_and_wait_reason,
        backtest_paginates_and_compares_with_current_rule,
        why_uses_rule_revision_at_event_time,
        simulation_writes_nothing_and_applies_pauses_and_daily_cap,
        shadow_rule_logs_matches_and_starts_nothing,
        backtest_counts_scheduled_times_and_debounce_windows,
        simulate_backtest_and_why_agree_with_the_matcher,
        every_blueprint_saves_and_matches,
        llm_draft_is_retried_once_and_never_saved[NonAtomicRequest],
        doctor_reports_conditions_that_block_work,
        backtest_count_is_independent_of_page_size,
}

fn build_rule(trigger: Value) -> Value {
    json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}})
}

/// Returns the explanation for `rule` and the latest event of the ticket or delivery `about`.
async fn get_rule_explanation(app: &TestApp, about: &str, rule: &str) -> Value {
    let why = app.get(&format!("why?about={about}")).await;
    let verdicts = why["events"].as_array().unwrap().last().unwrap()["verdicts"].as_array().unwrap();
    verdicts.iter().find(|explanation| explanation["rule"] == rule).unwrap().clone()
}

async fn event_is_explained_simulated_and_backtested(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "WHY"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("WHY-1")).await;
    assert_eq!(get_rule_explanation(app, "WHY-1", "bugs").await["finding"], "fires");
    assert_eq!(app.post("simulate", json!({"rule": "bugs"})).await["verdicts"][0]["finding"], "fires");
    assert_eq!(app.post("backtest", json!({"rule": "bugs"})).await["fired"], 1);
}

async fn why_names_mismatched_filter_and_wait_reason(app: &TestApp) {
    app.connect_jira().await;
    let empty_explanation = app.get("why?about=ENG-1").await;
    assert_eq!(
        (&empty_explanation["events"], &empty_explanation["connections"]["jira"]["health"]),
        (&json!([]), &json!("quiet"))
    );
    app.save_rule("stories", json!({"project": "ENG", "issue_type": "Story"})).await;
    app.save_rule("comments", json!({"events": ["comment_added"]})).await;
    app.save_playbook_rule("bugs", json!({"issue_type": "Bug"}), json!({"approval": "hold"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;

    let explanation = get_rule_explanation(app, &app.jira.get_issue_url("ENG-1"), "stories").await;
    assert_eq!(explanation["message"], "`issue_type` expects Story, and the event has Bug.");
    let explanation = get_rule_explanation(app, "eng-1", "comments").await;
    assert_eq!(
        explanation["misses"],
        json!([{"trigger": 0, "filter": "events", "expected": ["comment_added"], "actual": "issue_created"}])
    );
    let delivery = app.list_field("deliveries", "/id").await.remove(0);
    let notes = get_rule_explanation(app, delivery.as_str().unwrap(), "bugs").await["notes"].to_string();
    assert!(notes.contains("Task 1: needs_approval") && notes.contains("no workspace"), "{notes}");
    let simulate_reason = async |key: &str| {
        app.post("simulate", json!({"rule": "bugs", "event": {"key": key}})).await["verdicts"][0]["reason"].take()
    };
    assert_eq!([simulate_reason("ENG-1").await, simulate_reason("ENG-2").await], [json!("refreshed"), Value::Null]);
    let other = app.post("simulate", json!({"rule": "stories", "event": {"key": "OPS-1"}})).await;
    assert_eq!(other["verdicts"][0]["misses"][0]["filter"], "project");
    let foreign_site_response = app.call("GET", "why?about=https://other.example/browse/ENG-1", Value::Null).await;
    assert!(foreign_site_response.expect_problem(422).contains("connected site"));
}

async fn why_uses_rule_revision_at_event_time(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "OPS"})).await;
    let mut disabled_rule = build_rule(json!({"source": "jira"}));
    disabled_rule["enabled"] = false.into();
    app.put("rules/off", disabled_rule).await;
    app.advance_clock(MINUTE).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.advance_clock(MINUTE).await;
    for name in ["bugs", "off", "new"] {
        app.save_rule(name, json!({"project": "ENG"})).await;
    }

    let earlier_explanation = get_rule_explanation(app, "ENG-1", "bugs").await;
    assert_eq!(
        (&earlier_explanation["revision"], &earlier_explanation["misses"][0]["expected"]),
        (&json!(1), &json!("OPS"))
    );
    assert_eq!(get_rule_explanation(app, "ENG-1", "off").await["message"], "It was disabled.");
    assert_eq!(get_rule_explanation(app, "ENG-1", "new").await["message"], "It did not exist yet.");
}

async fn simulation_writes_nothing_and_applies_pauses_and_daily_cap(app: &TestApp) {
    app.connect_jira().await;
    let trigger = json!({"source": "jira", "project": "ENG", "mention": true});
    let file = json!({
        "workflows": {"fix": {"prompt": "Fix {{ inputs.ticket_key }}."}}, "rules": {"new": build_rule(trigger)},
    });
    let simulate_first =
        async |event: Value| app.post("simulate", json!({"file": file, "event": event})).await["verdicts"][0].take();

    let fired = simulate_first(json!({"key": "ENG-5"})).await;
    assert_eq!([&fired["message"], &fired["instructions"]], ["It would queue a job of workflow fix.", "Fix ENG-5."]);
    assert_eq!(simulate_first(json!({"comment": "`@beckon` in code"})).await["misses"][0]["filter"], "mention");
    assert_eq!(simulate_first(json!({"outsider": true})).await["reason"], "outsider");
    app.update_settings(json!({"daily_cap": 1})).await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    assert_eq!(simulate_first(json!({})).await["reason"], "daily_cap");
    let hourly = json!({"file": {"rules": {"hourly": build_rule(json!({"source": "cron", "every": "1h"}))}}});
    assert_eq!(app.post("simulate", hourly).await["verdicts"][0]["reason"], "daily_cap");
    app.update_settings(json!({"paused": true})).await;
    assert_eq!(simulate_first(json!({})).await["reason"], "paused");

    app.drain_queues().await;
    assert_eq!(
        [
            app.list_items("jobs").await.len(),
            app.list_items("deliveries").await.len(),
            app.list_items("held").await.len()
        ],
        [1, 1, 0]
    );
    assert_eq!(app.get("workflows/fix").await["version"], 1);
    app.call("GET", "rules/new", Value::Null).await.expect_problem(404);
}

async fn shadow_rule_logs_matches_and_starts_nothing(app: &TestApp) {
    app.connect_jira().await;
    for (name, trigger) in
        [("asked", json!({"source": "jira", "mention": true})), ("hourly", json!({"source": "cron", "every": "1h"}))]
    {
        let mut body = build_rule(trigger);
        body["shadow"] = true.into();
        app.put(&format!("rules/{name}"), body).await;
    }
    app.save_rule("comments", json!({"events": ["comment_added"]})).await;
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "@beckon look")).await;
    app.advance_clock(HOUR).await;

    assert_eq!(app.list_field("jobs", "/rule").await, ["comments"]);
    assert_eq!([app.list_log_reasons("asked").await, app.list_log_reasons("hourly").await], [["shadow"], ["shadow"]]);
    assert!(app.call("POST", "rules/hourly/trigger", json!({})).await.expect_problem(409).contains("shadow"));
    app.update_settings(json!({"paused": true})).await;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "@beckon again")).await;
    assert_eq!(app.list_field("held", "/rule").await, ["comments"]);
}

async fn backtest_paginates_and_compares_with_current_rule(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "ENG"})).await;
    let duplicated_event = app.jira.create_bug("OPS-1");
    for event in
        [duplicated_event.clone(), duplicated_event, app.jira.create_bug("OPS-2"), app.jira.create_bug("ENG-1")]
    {
        app.deliver_jira_webhook(&event).await;
    }
    app.create_agent("builder", &["engineer"])
        .await
        .start_job()
        .await
        .complete(json!({"verdict": "succeeded", "cost": 0.25}))
        .await
        .expect_success();

    let mut request = json!({"file": {"rules": {"bugs": build_rule(json!({"source": "jira", "project": "OPS"}))}}});
    let result = app.post("backtest", request.clone()).await;
    assert_eq!(["events", "fired", "fired_today", "gained", "lost"].map(|name| &result[name]), [4, 2, 1, 2, 1]);
    assert_eq!((&result["skipped"], &result["likely_cost"]), (&json!({"duplicate": 1}), &json!(0.5)));
    request["limit"] = 3.into();
    request["cursor"] = app.post("backtest", request.clone()).await["next"].take();
    let last_page = app.post("backtest", request).await;
    assert_eq!((&last_page["differences"][0]["ticket"], &last_page["next"]), (&json!("ENG-1"), &Value::Null));
}

async fn backtest_counts_scheduled_times_and_debounce_windows(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    for (label, delay) in [("a", MINUTE), ("b", HOUR), ("c", MINUTE)] {
        app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", label)).await;
        app.advance_clock(delay).await;
    }
    let fired = async |trigger| {
        app.post("backtest", json!({"file": {"rules": {"new": build_rule(trigger)}}})).await["fired"].take()
    };
    assert_eq!(fired(json!({"source": "jira", "debounce": "5m"})).await, 2);
    assert_eq!(fired(json!({"source": "cron", "cron": "7 9 * * 1-5"})).await, 10);
}

async fn simulate_backtest_and_why_agree_with_the_matcher(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": null})).await;
    let mut rng = fastrand::Rng::with_seed(8);
    let filters = [
        json!({"project": "ENG"}),
        json!({"project": ["ops", "WEB"]}),
        json!({"issue_type": "Story"}),
        json!({"label": "red"}),
        json!({"status": "To Do"}),
        json!({"when": "size(ticket.labels) < 2"}),
    ];
    let events = [
        json!({}),
        json!({"events": ["issue_created"]}),
        json!({"label_added": "blue"}),
        json!({"mention": true}),
        json!({"events": ["comment_added"]}),
    ];
    let names: Vec<_> = (0..20).map(|n| format!("rule-{n}")).collect();
    for (n, name) in names.iter().enumerate() {
        let chosen = filters.iter().filter(|_| rng.u8(..4) == 0).cloned();
        app.save_rule(name, chosen.fold(events[n % events.len()].clone(), beckon_tests::fakes::server::merge_json))
            .await;
    }
    let mut keys = Vec::new();
    for n in 0..40 {
        let event = match (rng.u8(..3), rng.choice(&keys).map(String::as_str)) {
            (0, Some(key)) => app.jira.add_label(REPORTER, key, rng.choice(["red", "blue", "green"]).unwrap()),
            (1, Some(key)) => app.jira.add_comment(REPORTER, key, rng.choice(["@beckon go", "Thanks."]).unwrap()),
            _ => {
                keys.push(format!("{}-{n}", rng.choice(["ENG", "OPS"]).unwrap()));
                app.jira.create_issue(REPORTER, keys.last().unwrap(), rng.choice(["Bug", "Story"]).unwrap(), |_| ())
            }
        };
        app.deliver_jira_webhook(&event).await;
    }

    let jobs = app.list_items("jobs").await;
    assert!(jobs.len() > 30);
    let fired = |verdicts: &Value| -> BTreeSet<_> {
        verdicts
            .as_array()
            .unwrap()
            .iter()
            .filter(|explanation| explanation["finding"] == "fires")
            .map(|explanation| explanation["rule"].to_string())
            .collect()
    };
    for id in app.list_field("deliveries", "/id").await {
        let actual = jobs.iter().filter(|job| job["delivery"] == id).map(|job| job["rule"].to_string()).collect();
        let explained = app.get(&format!("why?about={}", id.as_str().unwrap())).await["events"][0]["verdicts"].take();
        assert_eq!(fired(&explained), actual);
        assert!(
            explained.as_array().unwrap().iter().all(|explanation| explanation["finding"] != "off"),
            "{explained:#}"
        );
        assert_eq!(fired(&app.post("simulate", json!({"delivery": id})).await["verdicts"]), actual);
    }
    for name in &names {
        let actual = jobs.iter().filter(|job| job["rule"] == **name).count();
        assert_eq!(app.post("backtest", json!({"rule": name})).await["fired"], actual, "{name}");
    }
}

async fn every_blueprint_saves_and_matches(app: &TestApp) {
    app.connect_jira().await;
    app.put("workspaces/shop", json!({"repositories": [{"name": "acme/shop"}]})).await;
    let all = app.get("blueprints").await["items"].take();
    assert!(all.as_array().unwrap().len() >= 16);
    let mut scheduled = Vec::new();
    for name in all.as_array().unwrap().iter().map(|blueprint| blueprint["name"].as_str().unwrap()) {
        let draft = app.get(&format!("blueprints/{name}")).await;
        assert_eq!(draft["simulation"]["verdicts"][0]["finding"], "fires", "{draft:#}");
        for step in app.post("plan", json!({"file": draft["file"]})).await["steps"].as_array().unwrap() {
            app.put(step["path"].as_str().unwrap(), step["body"].clone()).await;
        }
        scheduled.extend(draft["next_runs"][0].is_string().then_some(name));
    }
    assert_eq!(app.list_items("jobs").await, EMPTY);
    let draft = app.get("blueprints/triage?source=linear&project=ENG").await;
    assert_eq!(draft["file"]["rules"]["triage-2"]["triggers"][0]["team"], "ENG");
    for name in scheduled {
        let mut body = app.get(&format!("rules/{name}")).await;
        body["triggers"][0]["catch_up"] = "1w".into();
        app.put(&format!("rules/{name}"), body).await;
    }
    app.advance_clock(days(7)).await;
    assert_eq!(app.list_items("jobs").await.len(), 12);
}

async fn llm_draft_is_retried_once_and_never_saved(app: &TestApp) {
    let brief = json!({"brief": "every weekday at 9 Singapore time, summarise open P0 issues"});
    assert!(app.call("POST", "drafts", brief.clone()).await.expect_problem(409).contains("provider"));
    let model = FakeLlm::start().await;
    app.put("connections/model", model.build_connection("anthropic")).await;
    app.update_settings(json!({"provider": "model"})).await;
    let enqueue_draft = |zone: &str| {
        let rule =
            json!({"title": "Open P0s", "triggers": [{"source": "cron", "cron": "0 9 * * 1-5", "timezone": zone}]});
        model.enqueue_completion(
            json!({"name": "open-p0s", "rule": rule.to_string(), "prompt": "Sum up the open P0s.", "question": null}),
        );
    };
    ["Singapore time", "Asia/Singapore", "SGT", "SGT"].into_iter().for_each(enqueue_draft);

    let draft = app.post("drafts", brief.clone()).await;
    assert_eq!(draft["file"]["workflows"]["open-p0s"]["prompt"], "Sum up the open P0s.");
    assert!(draft["next_runs"][4].as_str().unwrap().contains("T01:00:00"));
    assert_eq!(draft["simulation"]["verdicts"][0]["finding"], "fires");
    assert!(app.call("POST", "drafts", brief.clone()).await.expect_problem(502).contains("timezone"));
    model.enqueue_completion(json!({"name": "x", "rule": "{}", "prompt": null, "question": "Which project?"}));
    assert!(app.call("POST", "drafts", brief).await.expect_problem(422).contains("Which project?"));
    app.drain_queues().await;
    assert_eq!((app.list_items("rules").await, model.count_calls()), (vec![], 5));
    assert_eq!(app.list_field("spend", "/charges").await, [5]);
}

async fn doctor_reports_conditions_that_block_work(app: &TestApp) {
    app.connect_jira_without_token().await;
    app.save_playbook_rule("bugs", json!({}), json!({"approval": "hold"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.save_rule("pulls", json!({"source": "github", "repository": "acme/shop"})).await;
    app.save_rule_with_action("ask", json!({"mention": true}), json!({"kind": "decide"})).await;
    app.put(
        "workspaces/shop",
        json!({"projects": [{"connection": "jira", "key": "ENG"}], "reporting": {"done": "nowhere"}}),
    )
    .await;
    app.put("people/lead", json!({"accounts": {"jira": "1"}, "paused": true})).await;
    app.update_settings(json!({"paused": true, "daily_cap": 1})).await;

    let diagnostics = app.get("doctor").await.to_string();
    for part in [
        "The account is paused",
        "No github connection",
        "acme/shop is in no workspace",
        "No agent has the role engineer",
        "empty request list",
        "No model is chosen",
        "They are paused",
        "replies nowhere",
        "It has no token",
        "`daily_cap` is used up",
        "tasks/1",
    ] {
        assert!(diagnostics.contains(part), "{part}: {diagnostics}");
    }
}

async fn backtest_count_is_independent_of_page_size(app: &TestApp) {
    app.connect_jira().await;
    let created = app.jira.create_bug("ENG-1");
    let updates = ["a", "b"].map(|label| app.jira.add_label(REPORTER, "ENG-1", label));
    for event in [&created, &updates[0], &created, &updates[1], &updates[0]] {
        app.deliver_jira_webhook(event).await;
    }
    let pooling_rule = json!({"triggers": [{"source": "jira"}], "action": {"kind": "playbook"}});
    let debounced_rule = build_rule(json!({"source": "jira", "debounce": "5m"}));
    for (draft, expected_count) in [(build_rule(json!({"source": "jira"})), 3), (debounced_rule, 1), (pooling_rule, 1)]
    {
        for limit in [1, 2, 1000] {
            let mut request = json!({"file": {"rules": {"new": draft}}, "limit": limit});
            let mut fired_count = 0;
            loop {
                let page = app.post("backtest", request.clone()).await;
                let retried_page = app.post("backtest", request.clone()).await;
                assert_eq!(retried_page["fired"], page["fired"]);
                fired_count += page["fired"].as_u64().unwrap();
                request["cursor"] = page["next"].clone();
                if page["next"].is_null() {
                    break;
                }
            }
            assert_eq!(fired_count, expected_count, "limit {limit} with {draft}");
        }
    }
    let request = json!({"rule": "assigned-to-beckon", "cursor": "0.../payloads/1"});
    assert!(app.call("POST", "backtest", request).await.expect_problem(422).contains("cursor"));
}
