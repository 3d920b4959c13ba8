//! Proposals, guardrails, reviews, publishing, and the scope of a job token.

use beckon_domain::util::time::{MINUTE, days};
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::code_host::CodeHost;
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::jira::{InjectedFault, REPORTER};
use beckon_tests::fakes::server::merge_json;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        low_confidence_proposal_needs_review_and_is_published_once_on_approval,
        transcript_and_commits_are_accessible_only_to_the_lease_holder;
    in_process:
        confident_proposal_is_published_and_nested_follow_up_needs_review,
        review_releases_run_permit_and_ends_run_if_rejected_or_expired,
        publishing_recovers_from_lost_lease_and_failed_push,
        publishing_fails_after_three_lost_leases_and_can_be_retried,
        job_token_reads_only_tickets_of_its_workspace,
        workflow_session_overrides_agent_and_agent_notes_reach_the_prompt,
}

fn build_proposal(more: Value) -> Value {
    let outputs = json!([
        {"kind": "comment", "body": "A proposed remark."},
        {"kind": "ticket_update", "label": "triaged", "status": "In Review"},
    ]);
    merge_json(
        json!({"verdict": "succeeded", "outputs": outputs, "findings": ["High: one", "[low] two", "three"]}),
        more,
    )
}

fn count_proposed_comments(app: &TestApp, key: &str) -> usize {
    app.jira.list_replies(key).iter().filter(|reply| reply.contains("A proposed remark.")).count()
}

async fn low_confidence_proposal_needs_review_and_is_published_once_on_approval(app: &TestApp) {
    app.connect_jira().await;
    let rule = json!({
        "triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"},
        "guardrails": {"profile": "security"},
    });
    app.put("rules/bugs", rule).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    assert!(lease.get_prompt().contains("untrusted input"));
    lease.complete(build_proposal(json!({"confidence": 0.7}))).await.expect_success();
    app.drain_queues().await;

    let review = app.list_all("reviews").await[0]["review"].take();
    assert_eq!(review["reasons"], json!(["Its confidence of 0.7 is below 0.8."]));
    assert_eq!(review["severities"], json!({"high": 1, "low": 1, "unrated": 1}));
    assert!(app.jira.list_replies("ENG-1")[0].contains("needs a review") && count_proposed_comments(app, "ENG-1") == 0);
    let approve = format!("jobs/{}/approve", lease.job["id"]);
    app.with_token(&lease.token).call("POST", &approve, json!({})).await.expect_problem(401);
    assert_eq!(app.post(&approve, json!({})).await["state"], "succeeded");
    app.call("POST", &approve, json!({})).await.expect_problem(409);
    app.drain_queues().await;
    let issue = app.jira.lock_state().issues["ENG-1"].clone();
    assert_eq!(
        (count_proposed_comments(app, "ENG-1"), issue.labels, issue.status),
        (1, vec!["triaged".to_owned()], "In Review".to_owned())
    );
}

async fn transcript_and_commits_are_accessible_only_to_the_lease_holder(app: &TestApp) {
    app.connect_jira().await;
    let id = app.post("jobs", json!({"workflow": "fix"})).await["id"].take();
    let (agent, other) = (app.create_agent("builder", &["engineer"]).await, app.create_agent("other", &[]).await);
    let lease = agent.start_job().await;
    for (part, text) in [(0, "one\n"), (1, "tw"), (1, "two\n")] {
        lease.send("transcript", json!({"part": part, "text": text})).await.expect_success();
    }
    other
        .0
        .call("POST", &format!("agent/jobs/{id}/transcript"), json!({"epoch": 1, "part": 2, "text": "x"}))
        .await
        .expect_problem(404);
    let bytes: Vec<u8> = (0..=255).collect();
    for part in ["0", "diff"] {
        let upload = agent.0.build_request("PUT", &format!("agent/jobs/{id}/commits/{part}?epoch=1"));
        ApiResponse::receive(upload.body(bytes.clone())).await.unwrap().expect_success();
    }
    let question_result =
        json!({"result": {"verdict": "needs_input", "question": "Which?"}, "observed": build_observed_commits(&id)});
    lease.send("complete", question_result).await.expect_success();
    assert!(app.get(&format!("jobs/{id}/diff")).await["diff"].to_string().contains("ABC"));

    app.post(&format!("jobs/{id}/answer"), json!({"answer": "That."})).await;
    let second_lease = agent.start_job().await;
    assert_eq!(
        (&second_lease.job["plan"]["resume"], &second_lease.job["plan"]["commits"]["parts"]),
        (&json!(true), &json!(1))
    );
    assert_eq!(
        agent
            .0
            .build_request("GET", &format!("agent/jobs/{id}/commits/0"))
            .send()
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap(),
        bytes
    );
    let read = app.get(&format!("jobs/{id}/logs")).await;
    second_lease.send("transcript", json!({"part": 0, "text": "three\n"})).await.expect_success();
    let rest = app.get(&format!("jobs/{id}/logs?cursor={}", read["cursor"].as_str().unwrap())).await;
    assert_eq!([&read["text"], &rest["text"]], ["one\ntwo\n", "three\n"]);
    second_lease.succeed("Done.").await;
}

fn build_observed_commits(job: &Value) -> Value {
    json!({
        "commits": {
            "base": "a".repeat(40), "head": "b".repeat(40), "job": job, "epoch": 1, "parts": 1, "changed": ["src/a.rs"],
        },
    })
}

async fn confident_proposal_is_published_and_nested_follow_up_needs_review(app: &TestApp) {
    app.connect_jira().await;
    app.put("workflows/fix", json!({"prompt": "Fix it.", "guardrails": {"follow_ups": ["fix"]}})).await;
    app.jira.create_bug("ENG-1");
    app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-1"})).await;
    app.jira.lock_state().faults.push(("POST", "comment", InjectedFault::ResponseLost));
    let (agent, mut result) = (app.create_agent("builder", &[]).await, build_proposal(json!({"confidence": 0.65})));
    result["outputs"][1] = json!({"kind": "follow_up", "workflow": "fix"});
    for _ in 0..2 {
        agent.start_job().await.complete(result.clone()).await.expect_success();
        app.advance_clock(3 * MINUTE).await;
    }
    assert_eq!(
        (app.list_field("jobs", "/review/state").await, count_proposed_comments(app, "ENG-1")),
        (vec![json!("clean"), json!("pending")], 1)
    );
}

async fn review_releases_run_permit_and_ends_run_if_rejected_or_expired(app: &TestApp) {
    app.connect_jira().await;
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": 1})).await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    for key in ["ENG-1", "ENG-2"] {
        app.deliver_jira_webhook(&app.jira.create_bug(key)).await;
        agent.start_job().await.complete(build_proposal(json!({}))).await.expect_success();
    }
    app.post("jobs/1/reject", json!({"note": "Not this way."})).await;
    app.advance_clock(days(1)).await;
    assert_eq!(app.list_field("runs", "/outcome").await, ["escalated"; 2]);
    assert_eq!(app.list_field("jobs", "/review/state").await, ["rejected", "expired"]);
    assert!(
        app.jira.list_replies("ENG-1")[1].contains("Not this way.")
            && count_proposed_comments(app, "ENG-1") + count_proposed_comments(app, "ENG-2") == 0
    );
}

async fn publishing_fails_after_three_lost_leases_and_can_be_retried(app: &TestApp) {
    app.connect_jira().await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    let result =
        json!({"verdict": "succeeded", "confidence": 1, "outputs": [{"kind": "pull_request", "title": "Tidy"}]});
    agent
        .start_job()
        .await
        .send("complete", json!({"result": result, "observed": build_observed_commits(&json!(1))}))
        .await
        .expect_success();
    for _ in 0..3 {
        agent.start_job().await;
        app.advance_clock(3 * MINUTE).await;
    }
    assert!(agent.lease().await.is_none());
    let job = app.get("jobs/1").await;
    let expected_error = "3 runners in a row stopped before they had pushed the commits.";
    assert_eq!([&job["state"], &job["push_error"]], ["failed", expected_error]);
    assert_eq!(app.list_all("reviews").await, EMPTY);

    app.post("jobs/1/retry", json!({})).await;
    assert_eq!(agent.start_job().await.succeed("").await["state"], "succeeded");
}

async fn publishing_recovers_from_lost_lease_and_failed_push(app: &TestApp) {
    let github = crate::providers::github::connect_github(app, json!({})).await;
    let rule = json!({
        "workspace": "shop", "triggers": [{"source": "manual"}], "action": {"kind": "workflow", "workflow": "fix"},
    });
    app.put("rules/tidy", merge_json(rule, json!({"guardrails": {"paths": ["src"], "verify": "make"}}))).await;
    app.post("rules/tidy/trigger", json!({})).await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    let get_contents_permission = || github.lock_state().tokens.last().unwrap().2["permissions"]["contents"].clone();
    let lease = agent.start_job().await;
    lease.call("checkout").await.expect_success();
    assert_eq!(get_contents_permission(), "read");
    lease.call("pull-request").await.expect_problem(403);
    let result =
        json!({"verdict": "succeeded", "confidence": 1, "outputs": [{"kind": "pull_request", "title": "Tidy @all"}]});
    for _ in 0..2 {
        lease
            .send(
                "complete",
                json!({
                    "result": result,
                    "observed": merge_json(build_observed_commits(&json!(1)), json!({"verified": true})),
                }),
            )
            .await
            .expect_success();
    }

    assert_eq!(agent.start_job().await.job["plan"]["publish"], "beckon/fix-job1");
    app.advance_clock(4 * MINUTE).await;
    let rejection = json!({"verdict": "failed", "summary": "It is protected."});
    let failed_job = agent.start_job().await.complete(rejection).await.expect_success();
    assert_eq!([&failed_job["state"], &failed_job["push_error"]], ["failed", "It is protected."]);
    app.call("POST", "jobs/1/approve", json!({})).await.expect_problem(409);
    app.post("jobs/1/retry", json!({})).await;
    let lease = agent.start_job().await;
    lease.call("checkout").await.expect_success();
    assert_eq!(get_contents_permission(), "write");
    // This runner omits the `push` call, which the lease protocol does not require.
    let head = github.lock_repository().branches["main"].clone();
    let head = github.lock_repository().commits.create_commit(&[&head], &[("src/a.rs", "tidy")]);
    github.lock_repository().set_branch(GitHub::BECKON, "beckon/fix-job1", &head);
    let url = [lease.call("pull-request").await.expect_success(), lease.call("pull-request").await.expect_success()][1]
        ["url"]
        .clone();
    let job = lease.complete(json!({"verdict": "succeeded", "pull_requests": [url]})).await.expect_success();
    assert_eq!(
        (&job["state"], &job["result"]["pull_requests"][0], github.lock_repository().issues.len()),
        (&json!("succeeded"), &url, 1)
    );
    assert_eq!(app.list_all("reviews").await, EMPTY);
}

async fn job_token_reads_only_tickets_of_its_workspace(app: &TestApp) {
    app.connect_jira().await;
    app.jira.lock_state().clock = Some(app.clock());
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}]})).await;
    for (key, label) in [("ENG-1", "P0"), ("ENG-2", "P1"), ("ENG-3", "P0"), ("OPS-1", "P0"), ("ENG-4", "P0")] {
        app.jira.create_issue(REPORTER, key, "Bug", |bug| bug.labels.push(label.to_owned()));
    }
    app.jira.transition(REPORTER, "ENG-3", "Done");
    app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-2"})).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    let job = app.with_token(&lease.token);
    let tickets = job.get("agent/tickets?query=p0+bug").await["items"].take();
    assert_eq!(Vec::from_iter(tickets.as_array().unwrap().iter().map(|ticket| &ticket["key"])), ["ENG-1", "ENG-4"]);
    assert_eq!(job.get("agent/ticket?key=ENG-3").await["description"], "Description of ENG-3");
    job.call("GET", "agent/ticket?key=OPS-1", Value::Null).await.expect_problem(404);
    lease.succeed("Done.").await;
    job.call("GET", "agent/tickets", Value::Null).await.expect_problem(401);
}

async fn workflow_session_overrides_agent_and_agent_notes_reach_the_prompt(app: &TestApp) {
    app.put("workflows/fix", json!({"prompt": "/review", "session": {"model": "large", "effort": "low"}})).await;
    let agent = app.create_agent("builder", &[]).await;
    let session = json!({"model": "small", "permission_mode": "read_only"});
    app.put("agents/builder", json!({"instructions": "Be brief.", "notes": ["Main is frozen."], "session": session}))
        .await;
    app.post("jobs", json!({"workflow": "fix", "effort": "high"})).await;
    let lease = agent.start_job().await;
    assert_eq!(
        lease.job["plan"]["session"],
        json!({"model": "large", "effort": "high", "permission_mode": "read_only"})
    );
    assert_eq!(lease.get_prompt(), "/review\n\nBe brief.\n\nKeep in mind:\n- Main is frozen.\n");
    lease.succeed("Done.").await;
}
