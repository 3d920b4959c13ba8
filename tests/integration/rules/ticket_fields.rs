//! A ticket's components, priority and cancellation: in triggers, in conditions and in selecting a repository.

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::linear;
use beckon_tests::fakes::notion::{self, Notion};
use beckon_tests::fakes::server::FakeServer;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;
use crate::providers::linear::connect_linear;

backend_tests! {
    in_process:
        jira_component_and_priority_match_issues_and_comments,
        polled_jira_issue_has_its_component_and_priority[PollLease],
        linear_priority_is_looked_up_for_a_comment,
        notion_properties_supply_component_and_priority,
        component_filter_is_explained_and_simulated,
        unsupported_filters_and_invalid_choices_are_rejected_with_the_value,
        field_name_in_a_string_literal_needs_no_lookup,
        comment_waits_for_the_fields_that_select_its_repository,
        doctor_notes_fields_that_a_source_lacks,
        jira_issue_is_cancelled_by_its_status_or_resolution,
        linear_issue_is_cancelled_by_its_state_type,
        notion_page_is_cancelled_by_its_status_or_the_trash,
}

fn create_jira_bug(app: &TestApp, key: &str, priority: &'static str, components: &[&'static str]) -> Value {
    app.jira.create_issue(REPORTER, key, "Bug", |bug| {
        bug.priority = priority;
        bug.components = components.to_vec();
    })
}

async fn list_rule_tickets(app: &TestApp, rule: &str) -> Vec<Value> {
    app.list_field(&format!("jobs?rule={rule}"), "/ticket/key").await
}

/// Whether the ticket of each delivery is cancelled, oldest first.
async fn list_cancelled_flags(app: &TestApp) -> Vec<bool> {
    app.list_field("deliveries", "/event/ticket/cancelled").await.iter().map(|flag| *flag == true).collect()
}

async fn jira_component_and_priority_match_issues_and_comments(app: &TestApp) {
    app.connect_jira().await;
    let events = json!(["issue_created", "comment_added"]);
    let when = "'Checkout' in ticket.components && ticket.priority == 'High'";
    app.save_rule("filters", json!({"events": events, "component": "checkout", "priority": ["highest", "high"]})).await;
    app.save_rule("condition", json!({"events": events, "when": when})).await;
    for (key, priority, components) in
        [("ENG-1", "High", &["Search", "Checkout"][..]), ("ENG-2", "Low", &["Checkout"]), ("ENG-3", "High", &[])]
    {
        app.deliver_jira_webhook(&create_jira_bug(app, key, priority, components)).await;
        app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, key, "Still broken.")).await;
    }
    for rule in ["filters", "condition"] {
        assert_eq!(list_rule_tickets(app, rule).await, ["ENG-1"; 2], "{rule}");
    }
}

async fn polled_jira_issue_has_its_component_and_priority(app: &TestApp) {
    app.jira.lock_state().clock = Some(app.clock());
    app.connect_jira().await;
    app.save_rule("checkout", json!({"component": "Checkout", "priority": "High"})).await;
    app.advance_clock(MINUTE).await;
    create_jira_bug(app, "ENG-1", "High", &["Checkout"]);
    create_jira_bug(app, "ENG-2", "High", &["Search"]);
    for _ in 0..2 {
        app.advance_clock(15 * MINUTE).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

async fn linear_priority_is_looked_up_for_a_comment(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_rule("urgent", json!({"source": "linear", "events": "comment_added", "priority": "urgent"})).await;
    app.save_rule("untriaged", json!({"source": "linear", "priority": "No priority"})).await;
    linear.create_issue(linear::MEMBER, &[], &[]);
    linear.lock_state().issues[0]["priorityLabel"] = "Urgent".into();
    app.deliver_webhook(&linear.create_issue(linear::MEMBER, &[], &[])).await;
    for number in [1, 2] {
        app.deliver_webhook(&linear.add_comment(linear::MEMBER, number, "Still broken.")).await;
    }
    assert_eq!(list_rule_tickets(app, "urgent").await, ["WEB-1"]);
    assert_eq!(list_rule_tickets(app, "untriaged").await, ["WEB-2"]);
}

async fn notion_properties_supply_component_and_priority(app: &TestApp) {
    let properties = json!({"properties": {"priority": "Urgency"}});
    let notion = app.connect_provider(|notion: &FakeServer<Notion>| notion.build_connection(properties)).await;
    app.save_rule("checkout", json!({"source": "notion", "component": "checkout", "priority": "P1"})).await;
    let build_select = |id: &str, name: &str| json!({"id": id, "type": "select", "select": {"id": name, "name": name}});
    for (index, (priority, component)) in [("P1", "Search"), ("P1", "Checkout"), ("P2", "Checkout")].iter().enumerate()
    {
        let webhook = notion.create_page(notion::MEMBER, "Bug");
        notion.lock_state().pages[index]["properties"]["Urgency"] = build_select("u", priority);
        notion.lock_state().pages[index]["properties"]["Component"] = build_select("c", component);
        app.deliver_webhook(&webhook).await;
    }
    assert_eq!(app.list_job_tickets().await, ["TASK-2"]);
}

async fn component_filter_is_explained_and_simulated(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("checkout", json!({"component": "Checkout", "priority": "High"})).await;
    app.deliver_jira_webhook(&create_jira_bug(app, "ENG-1", "High", &["Search"])).await;
    let mismatch = app.get("why?about=ENG-1").await["events"][0]["verdicts"]
        .as_array()
        .unwrap()
        .iter()
        .find_map(|explanation| (explanation["rule"] == "checkout").then(|| explanation["misses"][0].clone()));
    assert_eq!(
        mismatch,
        Some(json!({"trigger": 0, "filter": "component", "expected": "Checkout", "actual": ["Search"]}))
    );

    let simulate = async |event: Value| {
        app.post("simulate", json!({"rule": "checkout", "event": event})).await["verdicts"][0].take()
    };
    assert_eq!(simulate(json!({})).await["message"], "It would queue a job of workflow fix.");
    assert_eq!(simulate(json!({"priority": "Low"})).await["misses"][0]["filter"], "priority");
    assert_eq!(simulate(json!({"components": ["Search"]})).await["misses"][0]["filter"], "component");
}

async fn unsupported_filters_and_invalid_choices_are_rejected_with_the_value(app: &TestApp) {
    for (trigger, expected) in [
        (json!({"source": "linear", "component": "Checkout"}), "component: does not apply to `source: linear`"),
        (json!({"source": "github", "priority": "High"}), "priority: does not apply to `source: github`"),
        (json!({"source": "linear", "priority": ["High", 1]}), "Low or No priority; got `1`"),
        (json!({"source": "github", "verdict": "lgtm"}), "or commented; got `lgtm`"),
        (json!({"source": "cron", "every": "90s"}), "1m to 1w; got `90s`"),
        (json!({"source": "cron", "every": "often"}), "1d or 1w; got `often`"),
    ] {
        let rule = json!({"triggers": [trigger], "action": {"kind": "playbook"}});
        let detail = app.call("PUT", "rules/invalid", rule).await.expect_problem(422);
        assert!(detail.contains(expected), "{detail}");
    }
    let connection = json!({"kind": "generic", "overlap": "soon"});
    assert!(app.call("PUT", "connections/app", connection).await.expect_problem(422).contains("got `soon`"));
    assert!(app.call("GET", "spend?month=January", Value::Null).await.expect_problem(422).contains("got `January`"));
}

async fn field_name_in_a_string_literal_needs_no_lookup(app: &TestApp) {
    app.connect_jira_without_token().await;
    for (name, when) in [
        ("literal", "comment.body.contains('components')"),
        ("selection", "size(ticket.components) == 0"),
        ("index", "size(ticket['components']) == 0"),
    ] {
        app.save_rule(name, json!({"events": "comment_added", "when": when})).await;
    }
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Check the components.")).await;
    for (rule, reason) in [("literal", "matched"), ("selection", "no_token"), ("index", "no_token")] {
        assert_eq!(app.list_log_reasons(rule).await, [reason], "{rule}");
    }
}

async fn comment_waits_for_the_fields_that_select_its_repository(app: &TestApp) {
    app.connect_jira().await;
    let repositories =
        json!([{"name": "acme/web", "labels": ["ui"]}, {"name": "acme/api", "components": ["Checkout"]}]);
    let projects = json!([{"connection": "jira", "key": "ENG"}]);
    app.put("workspaces/shop", json!({"projects": projects, "repositories": repositories})).await;
    app.save_rule("comments", json!({"events": "comment_added"})).await;
    create_jira_bug(app, "ENG-1", "High", &["Checkout"]);
    app.jira.lock_state().is_down = true;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Still broken.")).await;
    assert_eq!(app.list_job_tickets().await, EMPTY);

    app.jira.lock_state().is_down = false;
    app.advance_clock(MINUTE).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    assert!(lease.get_prompt().contains("acme/api") && !lease.get_prompt().contains("acme/web"));
}

async fn doctor_notes_fields_that_a_source_lacks(app: &TestApp) {
    let _linear = connect_linear(app).await;
    let repositories = json!([{"name": "acme/api", "components": ["Checkout"]}]);
    let projects = json!([{"connection": "linear", "key": "WEB"}]);
    app.put("workspaces/shop", json!({"projects": projects, "repositories": repositories})).await;
    let when = "'Checkout' in ticket.components && ticket.priority == 'High'";
    app.save_rule("checkout", json!({"source": "linear", "when": when})).await;
    let diagnostics = app.get("doctor").await.to_string();
    assert!(diagnostics.contains("`ticket.components`, which is always empty on linear"), "{diagnostics}");
    assert!(diagnostics.contains("Its projects have no components"), "{diagnostics}");
    assert!(!diagnostics.contains("ticket.priority"), "{diagnostics}");
}

async fn jira_issue_is_cancelled_by_its_status_or_resolution(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    let cases = [
        ("Done", Some("Fixed"), false),
        ("Done", Some("Won’t Fix"), true),
        // A reopened issue keeps its resolution unless the workflow clears it.
        ("To Do", Some("Duplicate"), false),
        ("Won't Do", Some("Done"), true),
        ("Done", None, false),
    ];
    for (status, resolution, _) in cases {
        app.jira.lock_state().issues.get_mut("ENG-1").unwrap().resolution = resolution;
        app.deliver_jira_webhook(&app.jira.transition(REPORTER, "ENG-1", status)).await;
    }
    assert_eq!(list_cancelled_flags(app).await, cases.map(|(.., is_cancelled)| is_cancelled));
}

async fn linear_issue_is_cancelled_by_its_state_type(app: &TestApp) {
    let linear = connect_linear(app).await;
    linear.create_issue(linear::MEMBER, &[], &[]);
    for state_type in ["completed", "canceled", "started", "duplicate"] {
        app.server().clock.advance(MINUTE / 10);
        app.deliver_webhook(&linear.set_state(linear::MEMBER, 1, "Custom", state_type)).await;
    }
    assert_eq!(list_cancelled_flags(app).await, [false, true, false, true]);
}

async fn notion_page_is_cancelled_by_its_status_or_the_trash(app: &TestApp) {
    let notion = app.connect_provider(|notion: &FakeServer<Notion>| notion.build_connection(json!({}))).await;
    let cases = [("Done", false, false), ("Won't do", false, true), ("Under way", true, true), ("Done", true, false)];
    for (index, (status, is_in_trash, _)) in cases.into_iter().enumerate() {
        let webhook = notion.create_page(notion::MEMBER, "Bug");
        notion.lock_state().pages[index]["properties"]["Stage"]["status"] = json!({"id": status, "name": status});
        notion.lock_state().pages[index]["in_trash"] = is_in_trash.into();
        app.deliver_webhook(&webhook).await;
    }
    let tickets = app.list_field("deliveries", "/event/ticket").await;
    let mut closed_tickets: Vec<_> = tickets.iter().filter(|ticket| ticket["closed"] == true).collect();
    // After a crash, a page can be read twice, which records a second delivery of its event.
    closed_tickets.dedup_by(|ticket, previous| ticket["id"] == previous["id"]);
    let cancelled_flags: Vec<_> = closed_tickets.iter().map(|ticket| ticket["cancelled"] == true).collect();
    assert_eq!(cancelled_flags, cases.map(|(.., is_cancelled)| is_cancelled));
}
