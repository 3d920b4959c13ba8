//! Times schedules and generic endpoints.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::{Clock, SystemClock};
use beckon_engine::{Engine, RuntimeOptions};
use beckon_local::LocalBackend;
use beckon_tests::wait_until;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::features::{Bench, post_and_drain};

impl Bench<'_> {
    async fn save_rule(&self, name: &str, trigger: Value) {
        let rule = json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}});
        self.server.api.put(&format!("rules/{name}"), rule).await;
    }

    /// Waits in real time for one schedule to fire, and a minute later for all the others at once.
    pub async fn measure_schedules(&mut self) {
        let count = 1000 * self.size;
        self.meter.record("schedules", count as f64);
        let earliest_time = SystemClock.now() + Duration::from_millis(2000 + 2 * count as u64);
        let first_time = Time::from_millis((earliest_time.millis() / 60_000 + 1) * 60_000);
        let build_trigger = |scheduled_time: Time| json!({"source": "cron", "at": scheduled_time.to_string()[11..16]});
        self.save_rule("single", build_trigger(first_time)).await;
        for index in 0..count {
            self.save_rule(&format!("concurrent-{index}"), build_trigger(first_time + MINUTE)).await;
        }
        let (api, agent) = (&self.server.api, self.server.api.create_agent("builder", &["engineer"]).await);
        wait_until("the single schedule has fired", async || agent.lease_within(20).await).await;
        self.meter.record(
            "a single schedule's due time to its lease, ms",
            SystemClock.now().since(first_time).as_secs_f64() * 1000.0,
        );
        self.meter.record_median("GET rules?limit=1000", 5, async |_| drop(api.get("rules?limit=1000").await)).await;
        tokio::time::sleep((first_time + MINUTE + Duration::from_millis(200)).since(SystemClock.now())).await;
        let find_last_job_time = async || {
            post_and_drain(&self.server, &[]).await;
            let job = api.get("jobs?limit=1").await["items"][0].take();
            job["created_at"].as_str()?.parse::<Time>().ok().filter(|_| job["id"].as_u64() > Some(count as u64))
        };
        let last = wait_until("every schedule has fired", find_last_job_time).await;
        assert_eq!(api.list_all("jobs").await.len(), count + 1);
        self.meter
            .record("a shared due time to the last job, ms", last.since(first_time + MINUTE).as_secs_f64() * 1000.0);

        // No interface exposes a tick, so it is timed directly on the server's data directory.
        self.server.child.kill().await.unwrap();
        let local = LocalBackend::open(self.data, Arc::new(SystemClock)).unwrap();
        let engine = Engine::new(local.get_ports(), RuntimeOptions::LOCAL, Default::default());
        self.meter.record_median("an idle tick", 201, async |_| engine.ticker().tick().await.unwrap()).await;
    }

    pub async fn measure_endpoints(&mut self) {
        let (api, count) = (&self.server.api, 2000 * self.size);
        self.meter.record("events", count as f64);
        api.put("connections/app", json!({"kind": "generic", "duplicate_key": "id"})).await;
        let path = api.post("connections/app/reveal", json!({})).await["path"].take();
        let send = async |ids: std::ops::Range<usize>| {
            let post = async |id| {
                let body = json!({"id": id, "level": "error", "text": self.inputs.generate_text(1000)});
                api.build_anonymous_request("POST", path.as_str().unwrap())
                    .json(&body)
                    .send()
                    .await
                    .unwrap()
                    .error_for_status()
                    .unwrap();
            };
            futures::stream::iter(ids).for_each_concurrent(32, post).await;
            post_and_drain(&self.server, &[]).await;
        };
        self.save_rule("errors", json!({"source": "generic", "where": {"level": "error"}})).await;
        self.meter.record_time_per_item("hook to job, with `where`", count, send(0..count)).await;
        self.save_rule(
            "errors",
            json!({"source": "generic", "when": "payload.level == 'error' && size(payload.text) > 9"}),
        )
        .await;
        self.meter.record_time_per_item("hook to job, with `when`", count, send(count..2 * count)).await;
        api.post("rules/errors/pause", json!({})).await;
        let held_count = 100 * self.size;
        self.meter
            .record_time_per_item(
                "hook to held event, a twentieth as many",
                held_count,
                send(2 * count..2 * count + held_count),
            )
            .await;
        api.post("rules/errors/resume", json!({})).await;
        let replay = async {
            self.server.run(&["held", "replay", "--all"]).await.unwrap();
            post_and_drain(&self.server, &[]).await;
        };
        self.meter.record_time_per_item("`held replay`, an event", held_count, replay).await;
        for path in ["rules/errors", "rules/errors/history", "rules/errors/revisions", "audit"] {
            self.meter.record_median(&format!("GET {path}"), 21, async |_| drop(api.get(path).await)).await;
        }
    }
}
