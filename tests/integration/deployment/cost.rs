//! The AWS bill at us-east-1 list prices, computed from the calls that the real SDK makes and the sizes of their items.
//!
//! Call counts and sizes are measured. Prices and Lambda durations are the constants below. Free tiers are ignored.
//! `BECKON_COST_EVENT` names a file with a Jira webhook for a new issue in ENG, to price instead of the default event.

use std::collections::BTreeMap;

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::jira::*;
use serde_json::{Value, json};

use super::logging::capture_logs;
use crate::harness::aws::{ROOT_ROLE, TEMPLATE};
use crate::harness::test_app::{Backend, TestApp};

/// List prices in US dollars.
mod price {
    pub const API_GATEWAY_REQUEST: f64 = 1e-6;
    pub const LAMBDA_REQUEST: f64 = 0.2e-6;
    pub const LAMBDA_GB_SECOND: f64 = 0.000_016_666_7;
    pub const DYNAMODB_READ_UNIT: f64 = 0.125e-6;
    pub const DYNAMODB_WRITE_UNIT: f64 = 0.625e-6;
    pub const DYNAMODB_GB_MONTH: f64 = 0.25;
    /// Point-in-time recovery. It is billed on the table, and not on its global indexes.
    pub const DYNAMODB_BACKUP_GB_MONTH: f64 = 0.2;
    pub const SQS_REQUEST: f64 = 0.4e-6;
    pub const SQS_FAIR_QUEUE_REQUEST: f64 = 0.5e-6;
    /// Ingestion, and one month of storage.
    pub const LOGS_GB: f64 = 0.53;
    pub const EVENTBRIDGE_EVENT: f64 = 1e-6;
    pub const SCHEDULER_INVOCATION: f64 = 1e-6;
    pub const KMS_KEY_MONTH: f64 = 1.0;
    pub const SECRET_MONTH: f64 = 0.4;
    pub const ALARM_MONTH: f64 = 0.1;
}

const BYTES_PER_GB: f64 = (1 << 30) as f64;
const SECONDS_PER_DAY: f64 = 86_400.0;
const SECONDS_PER_MONTH: f64 = 30.0 * SECONDS_PER_DAY;
/// Lambda duration cannot be measured here. Each AWS call is assumed to take this long, with no concurrency.
const SECONDS_PER_CALL: f64 = 0.015;
/// The assumed duration of an invocation apart from its AWS calls.
const SECONDS_PER_INVOCATION: f64 = 0.005;
/// What DynamoDB adds to the stored size of an item or an index entry.
const ITEM_OVERHEAD_BYTES: f64 = 100.0;
/// What CloudWatch Logs adds to the size of a log event.
const LOG_EVENT_OVERHEAD_BYTES: usize = 26;
/// The number of messages in one Lambda batch.
const BATCH_SIZE: usize = 10;
/// The number of heartbeats in the job that is priced.
const HEARTBEATS_PER_JOB: usize = 10;

#[derive(Default, Debug)]
struct Bill {
    /// US dollars by cost category, except for storage.
    costs: BTreeMap<&'static str, f64>,
    /// The cost of storing the last version of each item until it expires, by its key.
    storage_costs: BTreeMap<String, f64>,
}

/// The number of AWS calls that each role has made.
type CallCounts = BTreeMap<String, usize>;

/// Returns an item's size as DynamoDB counts it, over the attributes for which `is_included` is true.
fn measure_item_bytes(item: &Value, is_included: impl Fn(&str) -> bool) -> f64 {
    let measure_attribute = |(name, value): (&String, &Value)| {
        let (kind, text) = value.as_object().unwrap().iter().next().unwrap();
        let length = text.as_str().unwrap().len();
        name.len()
            + if kind == "B" {
                length * 3 / 4
            } else if kind == "N" {
                length / 2 + 2
            } else {
                length
            }
    };
    item.as_object().unwrap().iter().filter(|(name, _)| is_included(name)).map(measure_attribute).sum::<usize>() as f64
}

fn as_slice(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn format_item_key(item: &Value) -> String {
    format!("{} {}", item["pk"], item["sk"])
}

impl Bill {
    fn add_cost(&mut self, category: &'static str, dollars: f64) {
        *self.costs.entry(category).or_default() += dollars;
    }

    /// Adds `invocation_count` invocations of `function`, which make `call_count` AWS calls in total.
    fn add_invocations(&mut self, function: &str, invocation_count: usize, call_count: usize) {
        let memory_mb = TEMPLATE["Resources"][function]["Properties"]["MemorySize"].as_f64();
        let gigabytes = memory_mb.or(TEMPLATE["Globals"]["Function"]["MemorySize"].as_f64()).unwrap() / 1024.0;
        let seconds = SECONDS_PER_INVOCATION * invocation_count as f64 + SECONDS_PER_CALL * call_count as f64;
        let request_cost = price::LAMBDA_REQUEST * invocation_count as f64;
        self.add_cost("Lambda", request_cost + gigabytes * seconds * price::LAMBDA_GB_SECOND);
    }

    fn add_http_requests(&mut self, function: &str, request_count: usize, call_count: usize) {
        self.add_cost("API Gateway", price::API_GATEWAY_REQUEST * request_count as f64);
        self.add_invocations(function, request_count, call_count);
    }

    fn add_write_units(&mut self, unit_count: f64) {
        self.add_cost("DynamoDB writes", unit_count * price::DYNAMODB_WRITE_UNIT);
    }

    fn add_read_units(&mut self, unit_count: usize) {
        self.add_cost("DynamoDB reads", unit_count as f64 * price::DYNAMODB_READ_UNIT);
    }

    /// `multiplier` is 2 in a transaction. Index writes are not multiplied.
    fn add_item_write(&mut self, item: &Value, multiplier: f64, now_seconds: f64) {
        let has_index = |index: &&str| item.get(format!("{index}_pk")).is_some();
        let indexes: Vec<_> = ["wake", "state", "rule", "ticket"].into_iter().filter(has_index).collect();
        let bytes = measure_item_bytes(item, |_| true);
        self.add_write_units((bytes / 1024.0).ceil() * multiplier + indexes.len() as f64);
        // There is a fixed number of these items, so their storage does not grow with the number of events.
        if ["activity", "pulse", "rule/"].iter().any(|prefix| item["pk"]["S"].as_str().unwrap().starts_with(prefix)) {
            return;
        }
        // A job's TTL is set when it ends. DynamoDB can take two more days to delete an expired item.
        let expiry_seconds = item["ttl"]["N"].as_str().map(|ttl| ttl.parse::<f64>().unwrap());
        let lifetime_seconds =
            expiry_seconds.map_or(3.0 * SECONDS_PER_MONTH, |expiry| expiry - now_seconds) + 2.0 * SECONDS_PER_DAY;
        let measure_entry = |index: &&str| {
            ITEM_OVERHEAD_BYTES
                + measure_item_bytes(item, |name| ["pk", "sk"].contains(&name) || name.starts_with(index))
        };
        let table_cost = (ITEM_OVERHEAD_BYTES + bytes) * (price::DYNAMODB_GB_MONTH + price::DYNAMODB_BACKUP_GB_MONTH);
        let index_cost = indexes.iter().map(measure_entry).sum::<f64>() * price::DYNAMODB_GB_MONTH;
        let storage_cost = (table_cost + index_cost) / BYTES_PER_GB * lifetime_seconds / SECONDS_PER_MONTH;
        self.storage_costs.insert(format_item_key(item), storage_cost);
    }

    /// Assumes an item of at most 1 KB with one index entry, which is true of outbox effects.
    fn add_item_deletion(&mut self, key: &Value, multiplier: f64) {
        self.add_write_units(multiplier + 1.0);
        self.storage_costs.remove(&format_item_key(key));
    }

    fn add_transaction(&mut self, actions: &[Value], now_seconds: f64) {
        for action in actions {
            if let Some(put) = action.get("Put") {
                self.add_item_write(&put["Item"], 2.0, now_seconds);
            } else if let Some(delete) = action.get("Delete") {
                self.add_item_deletion(&delete["Key"], 2.0);
            } else {
                self.add_write_units(2.0);
            }
        }
    }

    /// Includes the message's share of Lambda's receive and delete calls. A request is billed per 64 KB.
    fn add_message(&mut self, body: &str) {
        let count_chunks = |message_count: usize| ((message_count * body.len()) as f64 / 65_536.0).ceil();
        let request_count = count_chunks(1) + (count_chunks(BATCH_SIZE) + 1.0) / BATCH_SIZE as f64;
        self.add_cost("SQS", request_count * price::SQS_FAIR_QUEUE_REQUEST);
    }

    fn add_call(&mut self, call: &str, input: &Value, now_seconds: f64) {
        let batch = &input["RequestItems"]["beckon"];
        match call {
            "GetItem" | "Query" => self.add_read_units(1),
            "BatchGetItem" => self.add_read_units(as_slice(&batch["Keys"]).len()),
            "UpdateItem" => self.add_write_units(1.0),
            "PutItem" => self.add_item_write(&input["Item"], 1.0, now_seconds),
            "DeleteItem" => self.add_item_deletion(&input["Key"], 1.0),
            "BatchWriteItem" => {
                for write in as_slice(batch) {
                    self.add_item_write(&write["PutRequest"]["Item"], 1.0, now_seconds);
                }
            }
            "TransactWriteItems" => self.add_transaction(as_slice(&input["TransactItems"]), now_seconds),
            "SendMessage" => self.add_message(input["MessageBody"].as_str().unwrap()),
            "ReceiveMessage" => self.add_cost("SQS", price::SQS_REQUEST),
            "PutEvents" => {
                self.add_cost("EventBridge", as_slice(&input["Entries"]).len() as f64 * price::EVENTBRIDGE_EVENT)
            }
            _ => panic!("no price is defined for {call}"),
        }
    }

    /// Adds the cost of every AWS call and log line that the functions make during `work`.
    async fn add_calls_during(&mut self, app: &TestApp, work: impl Future<Output = ()>) -> CallCounts {
        let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
        aws.state().calls = Some(Vec::new());
        let log = capture_logs(work).await;
        let log_bytes = log.len() + LOG_EVENT_OVERHEAD_BYTES * log.lines().count();
        self.add_cost("Logs", log_bytes as f64 / BYTES_PER_GB * price::LOGS_GB);
        let now_seconds = app.clock().now().millis() as f64 / 1000.0;
        let mut counts = CallCounts::new();
        for (role, call, input) in aws.state().calls.take().unwrap().into_iter().filter(|(role, ..)| role != ROOT_ROLE)
        {
            self.add_call(&call, &input, now_seconds);
            *counts.entry(role).or_default() += 1;
        }
        counts
    }

    /// Prints the costs multiplied by `scale`, and returns their sum.
    fn print_total(mut self, title: &str, scale: f64) -> f64 {
        self.add_cost("DynamoDB storage and backup", self.storage_costs.values().sum());
        let total = self.costs.values().sum::<f64>() * scale;
        let lines = self.costs.iter().map(|(category, dollars)| format!("{category} {:.2}", dollars * scale));
        println!("{title}: ${total:.2} ({})", Vec::from_iter(lines).join(", "));
        total
    }
}

/// Saves a rule for `project`, and returns a webhook for a new issue in ENG.
async fn set_up_rule(app: &TestApp, project: &str) -> Value {
    app.update_settings(json!({"daily_cap": null})).await;
    app.save_rule("bugs", json!({"project": project})).await;
    let description = "Paying with a saved card ends on a blank page. ".repeat(47);
    let default_event = app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.description = description);
    let event = match std::env::var("BECKON_COST_EVENT") {
        Ok(path) => serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(),
        Err(_) => default_event,
    };
    // The first event loads the configuration and decrypts the secret, which happens once per cold start.
    app.deliver_jira_webhook(&event).await;
    event
}

/// Adds the cost of receiving and matching `events` as one batch.
async fn add_event_batch(bill: &mut Bill, app: &TestApp, events: [Value; BATCH_SIZE]) {
    let deliver_batch = async {
        for event in events {
            app.post_jira_webhook(event.to_string()).await.expect_success();
            app.server().clock.advance(MINUTE / 600);
        }
        app.drain_queues().await;
    };
    let call_counts = bill.add_calls_during(app, deliver_batch).await;
    bill.add_http_requests("JiraIngress", BATCH_SIZE, call_counts["Ingress"]);
    bill.add_invocations("Matcher", 1, call_counts["Matcher"]);
}

/// Prices events up to their queued job, if `project` is ENG, or else up to their delivery record.
async fn price_million_events(project: &str) -> f64 {
    const EVENT_COUNT: usize = 200;
    let app = TestApp::start_on_aws().await;
    app.connect_jira_without_token().await;
    let template_event = set_up_rule(&app, project).await;
    let mut bill = Bill::default();
    for first_id in (1_000_000..).step_by(BATCH_SIZE).take(EVENT_COUNT / BATCH_SIZE) {
        let events = std::array::from_fn(|index| {
            let mut event = template_event.clone();
            event["issue"]["id"] = (first_id + index).to_string().into();
            event["issue"]["key"] = format!("ENG-{}", first_id + index).into();
            event
        });
        add_event_batch(&mut bill, &app, events).await;
    }
    let job_count = app.list_items("jobs").await.len();
    assert_eq!(job_count, if project == "ENG" { EVENT_COUNT + 1 } else { 0 });
    let title = if job_count > 0 { "a million matched events" } else { "a million unmatched events" };
    bill.print_total(title, 1e6 / EVENT_COUNT as f64)
}

#[tokio::test]
async fn million_events_cost_under_six_dollars_unmatched_and_fifteen_matched() {
    assert!(price_million_events("OPS").await < 6.0);
    assert!(price_million_events("ENG").await < 15.0);
}

/// Prices a job from its webhook to its reply. The time that the worker waits for Jira is not included.
#[tokio::test]
async fn million_completed_jobs_cost_under_150_dollars() {
    let app = TestApp::start_on_aws().await;
    app.connect_jira().await;
    set_up_rule(&app, "ENG").await;
    app.complete_all_jobs().await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    assert!(agent.lease().await.is_none());
    let description = app.jira.lock_state().issues["ENG-1"].description.clone();
    let keys: [String; BATCH_SIZE] = std::array::from_fn(|index| format!("ENG-{}", index + 2));
    let create_bug =
        |key: &String| app.jira.create_issue(REPORTER, key, "Bug", |bug| bug.description = description.clone());
    let mut bill = Bill::default();
    add_event_batch(&mut bill, &app, keys.each_ref().map(create_bug)).await;

    for key in &keys {
        let execute_job = async {
            let lease = agent.start_job().await;
            for _ in 0..HEARTBEATS_PER_JOB {
                app.server().clock.advance(MINUTE / 6);
                lease.call("heartbeat").await.expect_success();
            }
            lease.complete(json!({"verdict": "succeeded", "summary": "Fixed.", "cost": 0.25})).await.expect_success();
            app.drain_queues().await;
        };
        let call_counts = bill.add_calls_during(&app, execute_job).await;
        // The other requests are the lease, the start and the completion.
        bill.add_http_requests("AgentApi", HEARTBEATS_PER_JOB + 3, call_counts["AgentApi"]);
        bill.add_invocations("Worker", 1, call_counts["Worker"]);
        assert_eq!(app.jira.list_replies(key).len(), 1);
    }
    assert!(bill.print_total("a million completed jobs", 1e6 / BATCH_SIZE as f64) < 150.0);
}

#[tokio::test]
async fn idle_month_costs_under_five_dollars() {
    const TICKS_PER_MONTH: f64 = SECONDS_PER_MONTH / 60.0;
    // Lambda runs five pollers for each queue, each with a 20-second long poll.
    const POLLS_PER_MONTH: f64 = 5.0 * SECONDS_PER_MONTH / 20.0;
    let app = TestApp::start_on_aws().await;
    let mut bill = Bill::default();
    let call_counts = bill.add_calls_during(&app, app.advance_clock(MINUTE)).await;
    bill.add_invocations("Tick", 1, call_counts["Tick"]);
    bill.add_cost("Scheduler", price::SCHEDULER_INVOCATION);
    for resource in TEMPLATE["Resources"].as_object().unwrap().values() {
        let (category, monthly_cost) = match resource["Type"].as_str().unwrap() {
            "AWS::KMS::Key" => ("KMS", price::KMS_KEY_MONTH),
            "AWS::SecretsManager::Secret" => ("Secrets Manager", price::SECRET_MONTH),
            "AWS::CloudWatch::Alarm" => ("Alarms", price::ALARM_MONTH),
            _ if resource["Properties"]["Events"]["Queue"].is_object() => ("SQS", POLLS_PER_MONTH * price::SQS_REQUEST),
            _ => continue,
        };
        bill.add_cost(category, monthly_cost / TICKS_PER_MONTH);
    }
    assert!(bill.print_total("an idle month", TICKS_PER_MONTH) < 5.0);
}
