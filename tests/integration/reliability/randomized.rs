//! Randomized test of the task pool, with crashes at store writes and queue sends, duplicated and reordered messages,
//! and lost Jira responses.
//!
//! `BECKON_SEEDS` sets the number of seeds. A seed determines the actions and the faults, but not the order of
//! concurrent calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use beckon_domain::util::time::MINUTE;
use beckon_engine::lock;
use beckon_engine::ports::{Queue, QueueSide};
use beckon_tests::api_client::AgentClient;
use beckon_tests::fakes::jira::*;
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::fault_injection::Crash;
use crate::harness::test_app::TestApp;

const TICKET_COUNT: usize = 6;
const MAX_RUNS: usize = 2;

struct Simulation {
    app: TestApp,
    builder: AgentClient,
    /// Every webhook that Jira has produced. Any of them may be redelivered at any time.
    webhooks: Mutex<Vec<Value>>,
    blockers: BTreeMap<String, Vec<String>>,
}

impl Simulation {
    async fn new(rng: &mut Rng) -> Self {
        let app = TestApp::start_with_faults(rng.u64(..)).await;
        app.connect_jira().await;
        app.update_settings(
            json!({"daily_cap": null, "lease_seconds": 900, "wait_hours": 720, "reporting": {"started": "comment"}}),
        )
        .await;
        app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": MAX_RUNS}))
            .await;
        app.save_playbook_rule(
            "bugs",
            json!({"events": ["issue_created", "issue_updated"]}),
            json!({"validate": true}),
        )
        .await;

        let (mut blockers, mut webhooks) = (BTreeMap::new(), Vec::new());
        for n in 0..TICKET_COUNT {
            let (key, ticket_blockers): (_, Vec<_>) =
                (format!("ENG-{n}"), (0..n).filter(|_| rng.u8(..3) == 0).map(|n| format!("ENG-{n}")).collect());
            webhooks
                .push(app.jira.create_issue(REPORTER, &key, "Bug", |bug| bug.blockers.clone_from(&ticket_blockers)));
            blockers.insert(key, ticket_blockers);
        }
        Self { builder: app.create_agent("builder", &["engineer"]).await, app, webhooks: webhooks.into(), blockers }
    }

    /// Performs one random action. Any call in it may fail or crash.
    async fn perform_random_action(&self, mut rng: Rng) {
        let (app, server) = (&self.app, self.app.server());
        let (key, run) = (format!("ENG-{}", rng.usize(..TICKET_COUNT)), rng.usize(1..=TICKET_COUNT));
        match rng.u8(..20) {
            0..4 => {
                let webhook = rng.choice(lock(&self.webhooks).clone()).unwrap();
                app.post_jira_webhook(webhook.to_string()).await;
            }
            4 => {
                let edit = app.jira.add_label(REPORTER, &key, &format!("label-{}", rng.u32(..)));
                lock(&self.webhooks)
                    .extend(std::mem::take(&mut app.jira.lock_state().own_write_webhooks).into_iter().chain([edit]));
            }
            5..12 => {
                self.consume_shuffled_batch(if rng.u8(..3) == 0 { Queue::Events } else { Queue::Work }, &mut rng).await
            }
            12..16 => self.complete_next_job(&mut rng).await,
            16 => {
                _ = app
                    .call("POST", &format!("runs/{run}/{}", rng.choice(["pause", "resume"]).unwrap()), json!({}))
                    .await
            }
            17 if self.blockers[&key].is_empty() => {
                _ = app.call("POST", "rules/bugs/trigger", json!({"ticket": key})).await
            }
            17 => _ = app.call("POST", "tasks", json!({"ticket": key, "playbook": "short"})).await,
            18 => {
                let faults = [
                    InjectedFault::ResponseLost,
                    InjectedFault::RequestLost,
                    InjectedFault::RateLimited { seconds: 30 },
                ];
                app.jira.lock_state().faults.push(("POST", "/issue", rng.choice(faults).unwrap()));
            }
            _ => _ = server.engine("Tick").ticker().tick().await,
        }
    }

    /// Consumes a shuffled batch that contains a duplicate, and drops some acknowledgements.
    async fn consume_shuffled_batch(&self, queue: Queue, rng: &mut Rng) {
        let (server, queues) = (self.app.server(), &self.app.server().ports.queues);
        let mut batch = queues.receive(queue, QueueSide::Main, rng.usize(1..6)).await.unwrap();
        batch.extend(rng.choice(batch.clone()));
        rng.shuffle(&mut batch);
        let finished = server
            .engine(if queue == Queue::Events { "Matcher" } else { "Worker" })
            .consumer()
            .consume(queue, &batch)
            .await;
        let acknowledged = batch.into_iter().zip(finished).filter(|(_, finished)| *finished && rng.u8(..5) > 0);
        queues
            .acknowledge(queue, QueueSide::Main, acknowledged.map(|(message, _)| message.receipt).collect())
            .await
            .unwrap();
    }

    async fn complete_next_job(&self, rng: &mut Rng) {
        let api = &self.builder.0;
        let lease = api.call("POST", "agent/lease", json!({})).await.body["lease"].clone();
        let path = |verb: &str| format!("agent/jobs/{}/{verb}", lease["job"]["id"]);
        if lease.is_object() && api.call("POST", &path("start"), json!({"epoch": lease["epoch"]})).await.status == 200 {
            let should_ask = lease["job"]["dialogue"] == json!([]) && rng.u8(..6) == 0;
            let result = if should_ask {
                json!({"verdict": "needs_input", "question": "Sure?"})
            } else {
                json!({"verdict": "succeeded"})
            };
            for _ in 0..rng.u8(1..3) {
                api.call("POST", &path("complete"), json!({"epoch": lease["epoch"], "result": result})).await;
            }
        }
    }

    async fn check_invariants(&self) {
        let runs = self.app.list_items("runs").await;
        let list_runs = |key: &str| runs.iter().filter(|run| run["ticket"]["key"] == key).collect::<Vec<_>>();
        for (key, blockers) in &self.blockers {
            assert!(
                list_runs(key).iter().filter(|run| run["finished_at"].is_null()).count() <= 1,
                "{key} has two runs"
            );
            for run in list_runs(key).iter().filter(|run| !run["task"].is_null()) {
                let came_first = |other: &&Value| {
                    other["outcome"] == "resolved" && other["finished_at"].as_str() <= run["created_at"].as_str()
                };
                assert!(
                    blockers.iter().all(|blocker| list_runs(blocker).iter().any(came_first)),
                    "{key} started before its blockers"
                );
            }
            let replies = self.app.jira.list_replies(key);
            assert_eq!(replies.iter().collect::<BTreeSet<_>>().len(), replies.len(), "{key} has a reply twice");
        }
        assert!(
            runs.iter().filter(|run| run["state"] == "running").count() <= MAX_RUNS,
            "the workspace is over its limit"
        );
    }

    /// With faults disabled, answers every question and resumes every run, then asserts that all work has finished.
    async fn recover_and_check_completion(&self) {
        let app = &self.app;
        app.jira.lock_state().faults.clear();
        let creation_webhooks: Vec<_> = lock(&self.webhooks).iter().take(TICKET_COUNT).map(Value::to_string).collect();
        for webhook in creation_webhooks {
            app.post_jira_webhook(webhook).await.expect_success();
        }
        for _ in 0..8 {
            app.advance_clock(20 * MINUTE).await;
            for dead_letter in app.list_items("dead-letters").await {
                app.post(&format!("dead-letters/{}/retry", dead_letter["id"].as_str().unwrap()), json!({})).await;
            }
            for job in app.list_items("jobs?state=needs_input").await {
                app.post(&format!("jobs/{}/answer", job["id"]), json!({"answer": "Yes."})).await;
            }
            for run in app.list_items("runs?state=paused").await {
                app.post(&format!("runs/{}/resume", run["id"]), json!({})).await;
            }
            app.complete_all_jobs().await;
        }
        self.check_invariants().await;
        let runs = app.list_items("runs").await;
        assert!(runs.iter().all(|run| run["outcome"] == "resolved"), "{runs:#?}");
        for task in app.list_items("tasks").await {
            // A late event can create a task for a ticket that a manual run has resolved. It is cancelled on refresh.
            let has_manual_run =
                runs.iter().any(|run| run["ticket"]["key"] == task["ticket"]["key"] && run["task"].is_null());
            assert!(
                task["state"] == "done" || (has_manual_run && task["note"] == "Its ticket was closed."),
                "{task:#}"
            );
        }
        for key in self.blockers.keys() {
            let resolved_count = app.jira.list_replies(key).iter().filter(|reply| reply.contains(": resolved")).count();
            assert!(
                resolved_count > 0 && resolved_count == runs.iter().filter(|run| run["ticket"]["key"] == **key).count(),
                "{key} was told {resolved_count} times"
            );
        }
    }
}

#[tokio::test]
async fn random_faults_never_duplicate_runs_or_replies_or_bypass_blockers() {
    for seed in 0..std::env::var("BECKON_SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let simulation = Simulation::new(&mut rng).await;
        for _ in 0..150 {
            let injector = simulation.app.server().fault_injector();
            let should_crash = rng.u8(..4) == 0;
            injector.reset(
                should_crash.then(|| Crash::WithRandomFaults { point_index: rng.usize(..6), is_applied: rng.bool() }),
            );
            let actions: Vec<_> = (0..rng.u8(1..4)).map(|_| simulation.perform_random_action(rng.fork())).collect();
            join_all(actions).await;
            injector.reset(None);
            simulation.app.server().clock.advance(Duration::from_secs(rng.u64(1..40)));
            simulation.check_invariants().await;
        }
        simulation.recover_and_check_completion().await;
        simulation.app.assert_clean_state().await;
    }
}
