//! The measurements. `size` is 1 for the small input and 10 for the large input.

use std::path::Path;

use beckon_tests::cli_process::ServerProcess;
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::llm;
use beckon_tests::fakes::llm::FakeLlm;
use beckon_tests::wait_until;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::agent_pipe::AgentPipe;
use crate::inputs::Inputs;
use crate::meter::Meter;

pub const FEATURES: [&str; 17] = [
    "events",
    "bodies",
    "rules",
    "lists",
    "runners",
    "fan-out",
    "pool",
    "playbooks",
    crate::pull_requests::FEATURE,
    "requests",
    "schedules",
    "endpoints",
    "sources",
    "authoring",
    "growth",
    "surface",
    "maintenance",
];
const SECRET: &str = "a-webhook-secret";

pub struct Bench<'a> {
    pub server: ServerProcess,
    pub data: &'a Path,
    pub inputs: Inputs,
    pub size: usize,
    pub meter: &'a mut Meter,
}

impl Bench<'_> {
    pub async fn run(mut self, feature: &str) {
        let api = &self.server.api;
        api.update_settings(json!({"daily_cap": null})).await;
        api.put("connections/jira", self.inputs.jira.build_connection(SECRET, true)).await;
        api.delete("rules/assigned-to-beckon").await;
        api.put("workflows/fix", json!({"role": "engineer", "prompt": "Fix the bug."})).await;
        self.save_jira_rule("bugs", json!({"project": "ENG"}), json!({"kind": "workflow", "workflow": "fix"})).await;
        match feature {
            "events" => self.measure_events().await,
            "bodies" => self.measure_bodies().await,
            "rules" => self.measure_rules().await,
            "lists" => self.measure_lists().await,
            "runners" => self.measure_runners().await,
            "fan-out" => self.measure_fan_out().await,
            "pool" => self.measure_pool().await,
            "requests" => self.measure_requests().await,
            "schedules" => self.measure_schedules().await,
            "endpoints" => self.measure_endpoints().await,
            "authoring" => self.measure_authoring().await,
            "sources" => self.measure_sources().await,
            "growth" => self.measure_growth().await,
            "surface" => self.measure_surface().await,
            "maintenance" => self.measure_maintenance().await,
            _ => self.measure_playbooks().await,
        }
    }

    async fn save_jira_rule(&self, name: &str, mut trigger: Value, action: Value) {
        trigger["source"] = "jira".into();
        self.server.api.put(&format!("rules/{name}"), json!({"triggers": [trigger], "action": action})).await;
    }

    async fn measure_events(&mut self) {
        let count = 5000 * self.size;
        self.meter.record("events", count as f64);
        let (matching, unmatched) = (self.inputs.generate_bugs("ENG", count), self.inputs.generate_bugs("OPS", count));
        let comments = (0..count / 10)
            .map(|_| self.inputs.jira.add_comment(REPORTER, "OPS-0", &self.inputs.generate_text(300)).to_string());
        let comments: Vec<_> = comments.collect();
        self.meter.record_time_per_item("hook to recorded job", count, post_and_drain(&self.server, &matching)).await;
        self.meter
            .record_time_per_item("hook to logged duplicate", count, post_and_drain(&self.server, &matching))
            .await;
        self.meter
            .record_time_per_item("hook to logged unmatched event", count, post_and_drain(&self.server, &unmatched))
            .await;
        self.inputs.jira.lock_state().issues.retain(|key, _| key == "OPS-0");
        self.save_jira_rule(
            "comments",
            json!({"events": "comment_added"}),
            json!({"kind": "workflow", "workflow": "fix"}),
        )
        .await;
        self.meter
            .record_time_per_item("hook to job after a lookup", comments.len(), post_and_drain(&self.server, &comments))
            .await;
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.server.child.id().unwrap())).unwrap_or_default();
        let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
        if let Some(kib) = peak {
            self.meter.record("server's peak memory, MiB", kib / 1024.0);
        }
    }

    async fn measure_bodies(&mut self) {
        let (api, bytes) = (&self.server.api, (250_000 * self.size).min(2_500_000));
        self.meter.record("KB a body", bytes as f64 / 1000.0);
        let bugs: Vec<_> = (0..21).map(|index| self.inputs.generate_bug(&format!("ENG-{index}"), bytes)).collect();
        let markup = "{{ @a [~b `".repeat(bytes / 11);
        let comment = self.inputs.jira.add_comment(REPORTER, "ENG-0", &markup).to_string();
        let post = async |secret, body: &str, status| {
            assert_eq!(api.post_signed_webhook(secret, body).await.unwrap().status, status)
        };
        self.meter.record_median("acknowledge a ticket", 21, async |index| post(SECRET, &bugs[index], 200).await).await;
        self.meter
            .record_median("acknowledge a comment of unclosed markup", 21, async |_| post(SECRET, &comment, 200).await)
            .await;
        self.meter
            .record_median("reject a wrong signature", 21, async |index| post("wrong", &bugs[index], 401).await)
            .await;
        self.meter
            .record_median("reject deep nesting", 21, async |_| post(SECRET, &"[".repeat(bytes), 400).await)
            .await;
    }

    async fn measure_rules(&mut self) {
        let (server, count) = (&self.server, 1000 * self.size);
        self.meter.record("rules", count as f64);
        let rules: Value =
            (0..count).map(|index| (format!("rule-{index}"), self.inputs.generate_unmatched_rule())).collect();
        let file = self.data.join("rules.json");
        std::fs::write(&file, json!({"rules": rules}).to_string()).unwrap();
        self.meter
            .record_time_per_item("`apply`, a rule", count, async {
                drop(server.run(&["apply", file.to_str().unwrap()]).await.unwrap())
            })
            .await;
        self.meter
            .record_time_per_item("`rules list`, a rule", count, async {
                drop(server.run(&["rules", "list"]).await.unwrap())
            })
            .await;
        self.meter
            .record_median("PUT a rule", 51, async |_| {
                drop(server.api.put("rules/rule-0", self.inputs.generate_unmatched_rule()).await)
            })
            .await;
        let bugs = self.inputs.generate_bugs("ENG", 5000);
        self.meter.record_time_per_item("hook to recorded job", bugs.len(), post_and_drain(server, &bugs)).await;
    }

    async fn measure_lists(&mut self) {
        let (server, count) = (&self.server, 10_000 * self.size);
        self.meter.record("jobs stored", count as f64);
        post_and_drain(server, &self.inputs.generate_bugs("ENG", count)).await;
        server.api.post("jobs/7/cancel", json!({})).await;
        let paths = [
            "jobs",
            "jobs?limit=1000",
            "jobs?rule=bugs&state=cancelled",
            "jobs?ticket=ENG-7",
            "deliveries",
            "deliveries?state=unreadable",
            "rules/bugs/logs",
            "queues",
        ];
        for path in paths {
            self.meter.record_median(&format!("GET {path}"), 21, async |_| drop(server.api.get(path).await)).await;
        }
        self.meter.record_median("`jobs list`", 21, async |_| drop(server.run(&["jobs", "list"]).await.unwrap())).await;
    }

    async fn measure_runners(&mut self) {
        let (server, count) = (&self.server, 1000 * self.size);
        let (api, agent) = (&server.api, server.api.create_agent("builder", &["engineer"]).await);
        self.meter.record("jobs queued", count as f64);
        api.update_settings(json!({"reporting": {"done": "nowhere"}})).await;
        let single_bugs: Vec<_> = self.inputs.generate_bugs("ENG", count + 51).split_off(count);
        let round_trip = async |index: usize| {
            let (lease, _) =
                tokio::join!(agent.lease_within(10), api.post_signed_webhook(SECRET, single_bugs[index].as_str()));
            drop(lease.unwrap());
        };
        self.meter.record_median("hook to a waiting runner's lease", 51, round_trip).await;

        post_and_drain(server, &self.inputs.generate_bugs("ENG", count)).await;
        self.meter
            .record_median("POST jobs", 51, async |_| drop(api.post("jobs", json!({"workflow": "fix"})).await))
            .await;
        let mut command = server.build_command(&["agent", "--once", "--", "cat"]);
        command.env("BECKON_TOKEN", &agent.0.token);
        self.meter
            .record_median("`agent --once -- cat`", 21, async |_| {
                assert!(command.output().await.unwrap().status.success())
            })
            .await;
        let completed_ids = std::cell::RefCell::new(std::collections::HashSet::new());
        let runner = async |_| {
            while let Some(lease) = agent.lease().await {
                lease.call("start").await.expect_success();
                assert!(completed_ids.borrow_mut().insert(lease.job["id"].as_u64()), "a job was leased twice");
                lease.succeed("Done.").await;
            }
        };
        let concurrent_runners = futures::stream::iter(0..200).for_each_concurrent(None, runner);
        self.meter.record_time_per_item("lease, start and complete with 200 runners", count, concurrent_runners).await;
        assert_eq!(completed_ids.borrow().len(), count + 51 - 21);

        let mut pipe = AgentPipe::create();
        let mut bugs = self.inputs.generate_bugs("ENG", count + 153).split_off(count + 51).into_iter();
        for sandbox in ["none", "auto"] {
            let agent_command = ["sh", "-c", "echo > \"$0\"", pipe.get_path()];
            let mut command =
                server.build_command(&[&["agent", "--sandbox", sandbox, "--"], &agent_command[..]].concat());
            command.env("BECKON_TOKEN", &agent.0.token).stderr(std::process::Stdio::null());
            let mut runner = command.spawn().unwrap();
            let start = async |_| {
                api.post_signed_webhook(SECRET, bugs.next().unwrap()).await.unwrap();
                pipe.wait_for_start().await;
            };
            self.meter
                .record_median(&format!("hook to the agent's process starting, `--sandbox {sandbox}`"), 51, start)
                .await;
            runner.kill().await.unwrap();
        }
    }

    /// The large store has 1,000 times as many deliveries as the small one. Backtests cover 1,000 and 100,000 events.
    async fn measure_authoring(&mut self) {
        let (server, api, count) = (&self.server, &self.server.api, 1000 * self.size.pow(3));
        let tested = 1000 * self.size.pow(2);
        post_and_drain(server, &self.inputs.generate_bugs("ENG", tested / 10)).await;
        post_and_drain(server, &self.inputs.generate_bugs("OPS", tested - tested / 10)).await;
        self.meter.record("events in a backtest", tested as f64);
        let rule = json!({"triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"}});
        let change = json!({"file": {"rules": {"bugs": rule}}});
        for (measure, request) in [
            ("backtest a rule that a tenth fire", json!({"rule": "bugs"})),
            ("backtest a change that all fire", change.clone()),
        ] {
            self.meter
                .record_median(measure, 3, async |_| {
                    assert_eq!(api.post("backtest", request.clone()).await["events"], tested)
                })
                .await;
        }
        for batch in 1..count / tested {
            post_and_drain(server, &self.inputs.generate_bugs(&format!("OLD{batch}"), tested)).await;
            self.inputs.jira.lock_state().issues.retain(|key, _| key == "ENG-7");
        }
        self.meter.record("deliveries stored", count as f64);
        for path in ["why?about=ENG-7", "doctor", "export", "blueprints/triage"] {
            self.meter.record_median(&format!("GET {path}"), 201, async |_| drop(api.get(path).await)).await;
        }
        self.meter
            .record_median("POST simulate", 201, async |_| drop(api.post("simulate", change.clone()).await))
            .await;
        self.meter.record_median("`why ENG-7`", 21, async |_| drop(server.run(&["why", "ENG-7"]).await.unwrap())).await;
        self.measure_pages().await;
    }

    /// Records the slowest and the largest console page, with the stored deliveries and 1,000 rules.
    async fn measure_pages(&mut self) {
        let api = &self.server.api;
        for index in 0..1000 {
            api.put(&format!("rules/rule-{index}"), self.inputs.generate_unmatched_rule()).await;
        }
        api.post("runs", json!({"ticket": "ENG-7", "playbook": "bug-fix"})).await;
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let sign_in_response =
            client.post(format!("{}/sign-in", api.url)).form(&[("token", &api.token)]).send().await.unwrap();
        let cookie = sign_in_response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        let paths = "/ /rules /rules?q=nothing /rules/bugs /blueprints /edit/rules?name=bugs \
            /edit/rules?blueprint=triage /tasks \
            /runs /runs/1 /jobs /jobs/1 /reviews /deliveries /deliveries?state=unmatched \
            /why?about=ENG-7 /held /dead-letters \
            /edit/settings /connections /workspaces /people /workflows /playbooks /agents /tokens /spend /audit";
        let (mut times, mut max_page_bytes) = (Vec::new(), 0);
        for path in paths.split_whitespace() {
            let mut durations = Vec::new();
            for _ in 0..21 {
                let started_at = std::time::Instant::now();
                let page = client.get(format!("{}{path}", api.url)).header("cookie", cookie).send().await.unwrap();
                assert_eq!(page.status(), 200, "{path}");
                max_page_bytes = max_page_bytes.max(page.bytes().await.unwrap().len());
                durations.push(started_at.elapsed());
            }
            durations.sort();
            times.push((durations[10], path));
        }
        times.sort();
        eprintln!("the slowest pages: {:?}", &times[times.len() - 4..]);
        self.meter.record("the median page, ms", times[times.len() / 2].0.as_secs_f64() * 1000.0);
        self.meter.record("the slowest page, ms", times[times.len() - 1].0.as_secs_f64() * 1000.0);
        self.meter.record("the largest page, KB", max_page_bytes as f64 / 1000.0);
    }

    /// The large task pool has 100 times as many tasks as the small one.
    async fn measure_pool(&mut self) {
        let (server, count) = (&self.server, 100 * self.size * self.size);
        let (api, agent) = (&server.api, server.api.create_agent("builder", &["engineer"]).await);
        self.meter.record("pending tasks", count as f64);
        api.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": 1})).await;
        api.update_settings(json!({"reporting": {"done": "nowhere"}})).await;
        self.save_jira_rule(
            "bugs",
            json!({}),
            json!({"kind": "playbook", "playbook": "hotfix", "validate": false, "sync_status": false}),
        )
        .await;
        let bugs = self.inputs.generate_bugs("ENG", count);
        self.meter.record_time_per_item("hook to pending task", count, post_and_drain(server, &bugs)).await;
        for path in ["tasks", "tasks?state=waiting"] {
            self.meter.record_median(&format!("GET {path}"), 201, async |_| drop(api.get(path).await)).await;
        }
        self.meter
            .record_median("`tasks list`", 21, async |_| drop(server.run(&["tasks", "list"]).await.unwrap()))
            .await;
        let prioritise =
            async |index| drop(api.post(&format!("tasks/{}/priority", count - index), json!({"priority": 1})).await);
        self.meter.record_median("change a priority", 21, prioritise).await;
        let mut lease = agent.start_job().await;
        let complete_and_lease_next = async |_| {
            lease.succeed("Done.").await;
            lease = agent.lease_within(10).await.unwrap();
            lease.call("start").await.expect_success();
        };
        self.meter.record_median("one run's end to the next one's start", 51, complete_and_lease_next).await;
        let cancel = async { drop(server.run(&["tasks", "cancel", "--state", "waiting"]).await.unwrap()) };
        self.meter.record_time_per_item("`tasks cancel`, a task", count - 52, cancel).await;
    }

    async fn measure_playbooks(&mut self) {
        let (server, count) = (&self.server, 100 * self.size);
        let agent = server.api.create_agent("builder", &["engineer"]).await;
        self.meter.record("bugs", count as f64);
        self.save_jira_rule("bugs", json!({}), json!({"kind": "playbook"})).await;
        let (bugs, summary) = (self.inputs.generate_bugs("ENG", count), self.inputs.generate_text(1500));
        let runner = async |_| {
            while let Some(lease) = agent.lease().await {
                lease.call("start").await.expect_success();
                lease.succeed(&summary).await;
            }
        };
        let to_done = async {
            post_and_drain(server, &bugs).await;
            futures::stream::iter(0..32).for_each_concurrent(None, runner).await;
            post_and_drain(server, &[]).await;
        };
        self.meter.record_time_per_item("hook to Done: 4 jobs, 3 statuses, 1 comment", count, to_done).await;
        assert!(
            self.inputs
                .jira
                .lock_state()
                .issues
                .values()
                .all(|issue| issue.status == "Done" && issue.comments.len() == 1)
        );
        self.meter.record_median("GET runs/1", 51, async |_| drop(server.api.get("runs/1").await)).await;
    }

    async fn measure_requests(&mut self) {
        let (api, jira, count, model) = (&self.server.api, &self.inputs.jira, 10 * self.size, FakeLlm::start().await);
        self.meter.record("allowed actions", count as f64);
        let names: Vec<_> = (0..count).map(|index| format!("task-{index}")).collect();
        for name in &names {
            api.put(
                &format!("workflows/{name}"),
                json!({"description": self.inputs.generate_text(200), "prompt": "Do it."}),
            )
            .await;
        }
        let (projects, requests) =
            (json!([{"connection": "jira", "key": "ENG"}]), json!({"who": "anyone", "workflows": names}));
        api.put("workspaces/shop", json!({"projects": projects, "requests": requests})).await;
        api.put("connections/model", model.build_connection("openai")).await;
        api.update_settings(json!({"provider": "model"})).await;
        self.save_jira_rule("bugs", json!({"events": "comment_added", "mention": true}), json!({"kind": "decide"}))
            .await;
        model.lock_state().default_completion = Some(llm::build_start_decision("workflow/task-0", &[]));
        let post_request = async |index| {
            let key = format!("ENG-{index}");
            jira.create_bug(&key);
            api.post_signed_webhook(SECRET, jira.add_comment(REPORTER, &key, "@beckon see to this").to_string())
                .await
                .unwrap()
                .expect_success();
            wait_until("the reply is posted", async || jira.list_replies(&key).pop()).await;
        };
        self.meter.record_median("hook to posted reply, instant model", 51, post_request).await;
        assert_eq!(api.list_all("jobs").await.len(), model.count_calls());
        self.meter.record_median("GET requests", 51, async |_| drop(api.get("requests").await)).await;
        self.meter.record_median("GET spend", 51, async |_| drop(api.get("spend").await)).await;
    }

    async fn measure_fan_out(&mut self) {
        let count = 50 * self.size;
        self.meter.record("agents", count as f64);
        for index in 0..count {
            self.server.api.put(&format!("agents/agent-{index}"), json!({"roles": ["engineer"]})).await;
        }
        self.save_jira_rule("bugs", json!({}), json!({"kind": "workflow", "workflow": "fix", "agent": "all"})).await;
        let bugs = self.inputs.generate_bugs("ENG", 20);
        self.meter
            .record_time_per_item("hook to each agent's job", count * bugs.len(), post_and_drain(&self.server, &bugs))
            .await;
    }
}

/// Posts `bodies` as webhooks on 32 connections, then waits until every queue is empty.
pub async fn post_and_drain(server: &ServerProcess, bodies: &[String]) {
    let post = async |body: &String| {
        drop(server.api.post_signed_webhook(SECRET, body.as_str()).await.unwrap().expect_success())
    };
    futures::stream::iter(bodies).for_each_concurrent(32, post).await;
    wait_until("the queues are empty", async || server.api.is_idle().await.then_some(())).await;
}
