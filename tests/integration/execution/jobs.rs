//! Job routing, leases and manual starts.

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::jira::*;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        jobs_on_one_ticket_run_sequentially,
        cancelled_job_blocks_its_ticket_until_the_lease_is_released,
        manual_trigger_is_idempotent_per_key;
    in_process:
        jobs_are_routed_to_any_named_or_all_agents,
        concurrent_runners_lease_each_job_once,
        job_without_heartbeats_is_lost_and_releases_its_ticket,
        unstarted_lease_expires_and_job_is_leased_again,
        job_for_an_offline_agent_does_not_block_its_ticket,
        agent_cannot_access_jobs_of_other_agents,
        job_can_be_created_without_a_rule,
        job_list_supports_pagination_and_filters,
}

async fn create_job(app: &TestApp, ticket: Option<&str>, agent: Option<&str>) -> Value {
    app.post("jobs", json!({"workflow": "fix", "ticket": ticket, "agent": agent})).await["id"].take()
}

async fn jobs_are_routed_to_any_named_or_all_agents(app: &TestApp) {
    app.connect_jira().await;
    let (one, two) = (app.create_agent("one", &["engineer"]).await, app.create_agent("two", &["engineer"]).await);
    let tester = app.create_agent("tester", &["qa"]).await;
    for (rule, project) in [("all", "ALL"), ("two", "TWO"), ("any", "ANY")] {
        app.save_rule_with_action(
            rule,
            json!({"project": project}),
            json!({"kind": "workflow", "workflow": "fix", "agent": rule}),
        )
        .await;
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("{project}-1"))).await;
    }
    assert!(tester.lease().await.is_none());
    for (agent, key) in [(&one, "ALL-1"), (&two, "ALL-1"), (&one, "ANY-1"), (&two, "TWO-1")] {
        assert_eq!(agent.start_job().await.job["ticket"]["key"], key);
    }
    assert_eq!(app.list_field("jobs", "/state").await, ["running"; 4]);
}

async fn jobs_on_one_ticket_run_sequentially(app: &TestApp) {
    app.connect_jira().await;
    let builder = app.create_agent("builder", &["engineer"]).await;
    app.jira.create_bug("ENG-1");
    app.jira.create_bug("ENG-2");
    let mut ids = Vec::new();
    for key in ["ENG-1", "ENG-1", "ENG-1", "ENG-1", "ENG-2"] {
        ids.push(create_job(app, Some(key), None).await);
    }
    let first = builder.start_job().await;
    assert_eq!(builder.start_job().await.job["id"], ids[4]);
    assert_eq!(app.get(&format!("jobs/{}", ids[1])).await["waiting"], "Another job is working on the ticket.");

    first.succeed("").await;
    app.post(&format!("jobs/{}/cancel", ids[1]), json!({})).await;
    for id in &ids[2..4] {
        let next = builder.start_job().await;
        assert_eq!(next.job["id"], *id);
        assert!(builder.lease().await.is_none());
        next.succeed("").await;
    }
}

async fn job_for_an_offline_agent_does_not_block_its_ticket(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    let builder = app.create_agent("builder", &["engineer"]).await;
    create_job(app, Some("ENG-1"), None).await;
    let first = builder.start_job().await;
    for n in 0..10 {
        let name = format!("away-{n}");
        let offline_agent = app.create_agent(&name, &[]).await;
        create_job(app, Some("ENG-1"), Some(&name)).await;
        assert!(offline_agent.lease().await.is_none());
    }
    let last = create_job(app, Some("ENG-1"), None).await;
    assert!(builder.lease().await.is_none());
    first.succeed("").await;
    app.drain_queues().await;
    assert_eq!(builder.start_job().await.job["id"], last);
}

async fn concurrent_runners_lease_each_job_once(app: &TestApp) {
    app.connect_jira().await;
    let builder = app.create_agent("builder", &["engineer"]).await;
    let mut created_ids = join_all((0..20).map(|_| create_job(app, None, None))).await;
    created_ids.sort_by_key(Value::as_u64);
    let runner = async |_| {
        let mut done = Vec::new();
        while let Some(lease) = builder.lease().await {
            lease.call("start").await.expect_success();
            done.push(lease.succeed("").await["id"].as_u64().unwrap());
        }
        done
    };
    let mut done = join_all((0..6).map(runner)).await.concat();
    done.sort();
    assert_eq!(created_ids, done);
}

async fn job_without_heartbeats_is_lost_and_releases_its_ticket(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    let builder = app.create_agent("builder", &["engineer"]).await;
    create_job(app, Some("ENG-1"), None).await;
    create_job(app, Some("ENG-1"), None).await;
    let expired_lease = builder.start_job().await;
    for _ in 0..5 {
        app.advance_clock(2 * MINUTE).await;
        expired_lease.call("heartbeat").await.expect_success();
    }
    assert!(builder.lease().await.is_none());

    app.advance_clock(3 * MINUTE).await;
    assert_eq!(app.list_field("jobs", "/state").await, ["lost", "queued"]);
    assert_eq!(expired_lease.call("heartbeat").await.expect_problem(409), "the job's state is lost");
    builder.start_job().await;
}

async fn unstarted_lease_expires_and_job_is_leased_again(app: &TestApp) {
    app.connect_jira().await;
    let builder = app.create_agent("builder", &["engineer"]).await;
    create_job(app, None, None).await;
    let stale = builder.lease().await.unwrap();
    app.advance_clock(MINUTE).await;
    let fresh = builder.start_job().await;
    stale.call("start").await.expect_problem(409);
    stale.complete(json!({"verdict": "failed"})).await.expect_problem(409);

    fresh.succeed("First.").await;
    assert_eq!(fresh.succeed("Second.").await["result"]["summary"], "First.");
}

async fn cancelled_job_blocks_its_ticket_until_the_lease_is_released(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    let builder = app.create_agent("builder", &["engineer"]).await;
    let id = create_job(app, Some("ENG-1"), None).await;
    let next = create_job(app, Some("ENG-1"), None).await;
    let lease = builder.start_job().await;
    assert_eq!(app.post(&format!("jobs/{id}/cancel"), json!({})).await["state"], "cancelled");
    assert_eq!(lease.call("heartbeat").await.expect_problem(409), "the job's state is cancelled");
    assert!(builder.lease().await.is_none());

    lease.call("release").await.expect_success();
    builder.start_job().await.succeed("").await;
    assert_eq!(
        app.call("POST", &format!("jobs/{next}/cancel"), json!({})).await.expect_problem(409),
        "the job's state is succeeded"
    );
}

async fn agent_cannot_access_jobs_of_other_agents(app: &TestApp) {
    app.connect_jira().await;
    let (owner, other) =
        (app.create_agent("owner", &["engineer"]).await, app.create_agent("other", &["engineer"]).await);
    let id = create_job(app, None, None).await;
    let lease = owner.start_job().await;
    assert_eq!(owner.0.get(&format!("agent/jobs/{id}")).await["state"], "running");
    other.0.call("GET", &format!("agent/jobs/{id}"), Value::Null).await.expect_problem(404);
    other.0.call("POST", &format!("agent/jobs/{id}/release"), json!({"epoch": lease.epoch})).await.expect_problem(404);
    other.0.call("POST", "agent/lease", json!({"agent": "owner"})).await.expect_problem(403);
}

async fn manual_trigger_is_idempotent_per_key(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "OPS"})).await;
    app.update_settings(json!({"paused": true})).await;
    app.jira.create_bug("ENG-1");
    let trigger = async |body: Value| {
        ApiResponse::receive(
            app.build_request("POST", "rules/bugs/trigger").header("idempotency-key", &app.secret).json(&body),
        )
        .await
        .unwrap()
    };
    let request = json!({"ticket": app.jira.get_issue_url("ENG-1"), "hint": "Only the API."});
    let responses = join_all((0..4).map(|_| async { trigger(request.clone()).await.expect_success() })).await;
    assert!(responses.iter().all(|response| *response == responses[0]));
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
    assert_eq!(app.list_log_reasons("bugs").await, ["by_hand"]);
    assert!(trigger(json!({})).await.expect_problem(422).starts_with("Idempotency-Key: was already used"));

    let error = async |ticket: &str| {
        app.call("POST", "rules/bugs/trigger", json!({"ticket": ticket})).await.expect_problem(422)
    };
    assert!(error("ENG-404").await.contains("does not exist"));
    assert!(error("https://elsewhere.example/browse/ENG-1").await.contains("on a connected site"));
}

async fn job_can_be_created_without_a_rule(app: &TestApp) {
    app.connect_jira_without_token().await;
    app.put(
        "workflows/deploy",
        json!({"role": "ops", "prompt": "Deploy {{ inputs.version }}.", "inputs": [{"name": "version"}]}),
    )
    .await;
    let start = async |body: Value| app.call("POST", "jobs", body).await;
    assert_eq!(
        start(json!({"workflow": "deploy"})).await.expect_problem(422),
        "inputs.version: is required, since it has no default"
    );
    let job = start(json!({"workflow": "deploy", "inputs": {"version": "1.10"}})).await.expect_success();
    assert_eq!([&job["prompt"], &job["waiting"]], ["Deploy 1.10.\n", "No agent has the role ops."]);
    assert_eq!([&job["rule"], &job["ticket"]], [&Value::Null; 2]);

    let on_ticket = json!({"workflow": "fix", "ticket": "ENG-1"});
    assert!(start(on_ticket.clone()).await.expect_problem(422).contains("has no token"));
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Any news?")).await;
    assert!(start(on_ticket).await.expect_success()["prompt"].to_string().contains("Description of ENG-1"));
}

async fn job_list_supports_pagination_and_filters(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("eng", json!({"project": "ENG"})).await;
    app.save_rule("ops", json!({"project": "OPS"})).await;
    for n in 1..=24 {
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("{}-{n}", if n % 2 == 0 { "ENG" } else { "OPS" })))
            .await;
    }
    for id in [3, 4, 20] {
        app.post(&format!("jobs/{id}/cancel"), json!({})).await;
    }
    let page = async |query: &str| {
        let page = app.get(&format!("jobs?{query}")).await;
        let ids: Vec<_> = page["items"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect();
        (ids, page["next"].as_str().map(str::to_owned))
    };
    let (first, next) = page("").await;
    assert_eq!(first, (5..=24).rev().collect::<Vec<_>>());
    assert_eq!(page(&format!("limit=4&cursor={}", next.unwrap())).await, (vec![4, 3, 2, 1], None));
    assert_eq!(page("rule=eng&state=cancelled").await, (vec![20, 4], None));
    assert_eq!(page("rule=ops&state=cancelled&limit=1").await, (vec![3], None));
    assert_eq!(page("ticket=ENG-8").await, (vec![8], None));
    for query in ["limit=0", "limit=1001", "state=done", "stat=queued"] {
        app.call("GET", &format!("jobs?{query}"), Value::Null).await.expect_problem(422);
    }
}
