//! Times every GET route, every listing command and the maintenance commands, over a store of each size.

use serde_json::json;

use crate::features::{Bench, post_and_drain};

const COMMANDS: &str = "connections list, workflows list, playbooks list, workspaces list, people list, agents list, \
    rules list, rules logs bugs, jobs list, jobs show 1, tasks list, runs list, runs show 1, reviews list, \
    requests list, pull-requests list, \
    reports list, deliveries list, held list, dead-letters list, tokens list, settings show, spend, queues, audit-log, \
    doctor, export, why ENG-7, simulate bugs, erase --ticket ENG-7";

impl Bench<'_> {
    /// Compares 10 rules and an empty store with 10,000 rules or a million deliveries.
    pub async fn measure_growth(&mut self) {
        let (server, cube) = (&self.server, self.size.pow(3));
        let mut time = async |measure: &str, project: &str| {
            let bugs = self.inputs.generate_bugs(project, 20_000);
            self.meter.record_time_per_item(measure, bugs.len(), post_and_drain(server, &bugs)).await;
            self.inputs.jira.lock_state().issues.clear();
        };
        let rules: Vec<_> = (1..10 * cube).map(|index| format!("rules/rule-{index}")).collect();
        for path in &rules {
            server.api.put(path, self.inputs.generate_unmatched_rule()).await;
        }
        time("hook to job, with 10 and 10,000 rules", "ENG").await;
        for path in &rules {
            server.api.delete(path).await;
        }
        for round in 0..cube / 20 {
            post_and_drain(server, &self.inputs.generate_bugs(if round % 10 == 0 { "ENG" } else { "OPS" }, 20_000))
                .await;
            self.inputs.jira.lock_state().issues.clear();
        }
        time("hook to job, after 20,000 and a million deliveries", "ENG").await;
    }

    pub async fn measure_surface(&mut self) {
        let (server, api, count) = (&self.server, &self.server.api, 10_000 * self.size);
        self.meter.record("events and jobs stored", count as f64);
        post_and_drain(server, &self.inputs.generate_bugs("ENG", count)).await;
        api.post("runs", json!({"ticket": "ENG-8", "playbook": "bug-fix"})).await;
        api.post("tasks", json!({"ticket": "ENG-9", "playbook": "bug-fix"})).await;
        api.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "OPS"}]})).await;
        api.put("people/ana", json!({})).await;
        api.create_agent("builder", &["engineer"]).await;
        let delivery = api.get("deliveries?limit=1").await["items"][0]["id"].take();
        let document: serde_json::Value =
            api.build_anonymous_request("GET", "/openapi.json").send().await.unwrap().json().await.unwrap();
        let get_routes =
            document["paths"].as_object().unwrap().iter().filter(|(_, path_item)| path_item["get"].is_object());
        for (route, _) in get_routes.filter(|(route, _)| route.starts_with("/v1/") && !route.starts_with("/v1/agent/"))
        {
            let item = match route.split('/').nth(2).unwrap() {
                "connections" => "jira",
                "workflows" => "fix",
                "playbooks" => "bug-fix",
                "workspaces" => "shop",
                "people" => "ana",
                "agents" => "builder",
                "rules" => "bugs",
                "blueprints" => "triage",
                "deliveries" => delivery.as_str().unwrap(),
                _ => "1",
            };
            let path = route[4..].replace("{name}", item).replace("{id}", item).replace("{what}", "projects");
            let path = if path == "why" { "why?about=ENG-7".to_owned() } else { path };
            let read = async |_| assert!(api.build_request("GET", &path).send().await.unwrap().status().as_u16() < 500);
            self.meter.record_median(&format!("GET {route}"), 21, read).await;
        }
        for command in COMMANDS.split(", ") {
            let arguments: Vec<_> = command.split(' ').collect();
            let run =
                async |_| assert_ne!(server.build_command(&arguments).output().await.unwrap().status.code(), Some(2));
            self.meter.record_median(&format!("`{command}`"), 5, run).await;
        }
    }

    pub async fn measure_maintenance(&mut self) {
        let (server, count, directory) = (&self.server, 10_000 * self.size, tempfile::tempdir().unwrap());
        self.meter.record("events and jobs stored", count as f64);
        post_and_drain(server, &self.inputs.generate_bugs("ENG", count)).await;
        let (data, copy) = (self.data.to_str().unwrap(), directory.path().join("copy").display().to_string());
        let restored_server = beckon_tests::cli_process::BeckonBinary(std::env::current_exe().unwrap())
            .serve(&directory.path().join("new"), "127.0.0.1:0")
            .await;
        let commands = [
            ("`audit`", server, vec!["audit"]),
            ("`erase --person`, finding none", server, vec!["erase", "--person", "nobody"]),
            ("`backup`", server, vec!["backup", &copy, "--data", data]),
            ("`restore`", &restored_server, vec!["restore", &copy]),
        ];
        for (measure, server, arguments) in commands {
            self.meter.record_time_per_item(measure, 1, async { drop(server.run(&arguments).await.unwrap()) }).await;
        }
    }
}
