//! The invariants that must hold after any crash: no event or reply is lost or duplicated.
//!
//! They are checked on the stored records, independently of the product's delivery audit, which is run as well.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_engine::BackupRecord;
use beckon_tests::fakes::interceptor;
use serde_json::{Value, json};

use super::fault_injection::get_record_type;
use super::test_app::TestApp;

/// The body of every stored item, by record type.
struct Records(BTreeMap<String, Vec<Value>>);

/// A job, task or request, with the stored origin that says which rule and event or scheduled time started it.
struct Start<'a> {
    name: String,
    is_request: bool,
    origin: &'a Value,
    delivery: Option<&'a Delivery>,
}

impl Records {
    async fn read(app: &TestApp) -> Self {
        let mut bodies = BTreeMap::<_, Vec<_>>::new();
        for record in app.server().list_backup_records().await {
            if let BackupRecord::Item(item) = record {
                let body = serde_json::from_str(&item.body).unwrap();
                bodies.entry(get_record_type(&item.key).to_owned()).or_default().push(body);
            }
        }
        Self(bodies)
    }

    fn list(&self, record_type: &str) -> impl Iterator<Item = &Value> {
        self.0.get(record_type).into_iter().flatten()
    }

    /// Whether an outbox effect of `kind` has `value` at the JSON `pointer`.
    fn has_effect(&self, kind: &str, pointer: &str, value: &Value) -> bool {
        self.list("effect").any(|effect| effect["work"][kind].pointer(pointer) == Some(value))
    }
}

/// Returns the first violated invariant.
pub async fn check_invariants(app: &TestApp) -> Result<(), String> {
    let check = async {
        let records = Records::read(app).await;
        let deliveries: Vec<Delivery> =
            records.list("delivery").map(|body| serde_json::from_value(body.clone()).unwrap()).collect();
        let pending_count = app.get("queues").await["events"]["pending"].take();
        ensure!(pending_count == 0, "{pending_count} events are still on the queue");
        let audit_errors = app.audit_deliveries().await;
        ensure!(audit_errors.is_empty(), "the delivery audit failed: {audit_errors:?}");
        check_accepted_deliveries_are_stored(app, &records, &deliveries)?;
        check_pending_work_has_effects(&records, &deliveries)?;
        check_no_duplicate_starts(&records, &deliveries)?;
        check_one_active_run_per_ticket(&records)?;
        check_no_duplicate_replies()
    };
    check.await.map_err(|error| error.to_string())
}

fn check_accepted_deliveries_are_stored(app: &TestApp, records: &Records, deliveries: &[Delivery]) -> Result<()> {
    let retention = beckon_engine::Retention::default().deliveries;
    let oldest_retained_millis = (app.clock().now() - retention).millis();
    for id in beckon_engine::lock(app.server().accepted_delivery_ids()).iter().filter_map(Value::as_str) {
        // A delivery id begins with its time of receipt, as 12 hexadecimal digits.
        let is_expired = i64::from_str_radix(&id[..12], 16)? <= oldest_retained_millis;
        let is_stored = deliveries.iter().any(|delivery| delivery.id.to_string() == id)
            || records.list("dead").any(|dead_letter| dead_letter.to_string().contains(id));
        ensure!(is_stored || is_expired, "accepted delivery {id} is not stored");
    }
    Ok(())
}

fn check_pending_work_has_effects(records: &Records, deliveries: &[Delivery]) -> Result<()> {
    for delivery in deliveries.iter().filter(|delivery| delivery.state == DeliveryState::Pending) {
        let id = &delivery.id;
        ensure!(records.has_effect("lookup", "/delivery", &json!(id)), "pending delivery {id} has no lookup effect");
    }
    for request in records.list("request").filter(|request| request["decided"].is_null()) {
        let id = &request["asked"]["request"];
        ensure!(records.has_effect("decide", "/request", id), "undecided request {id} has no decide effect");
    }
    for report in records.list("report").filter(|report| report["state"] == "pending") {
        let has_effect = records.has_effect("send", "", &report["subject"])
            || records.has_effect("summarise", "/report", &report["id"]);
        ensure!(has_effect, "pending report has no send effect: {report}");
    }
    Ok(())
}

fn check_no_duplicate_starts(records: &Records, deliveries: &[Delivery]) -> Result<()> {
    // Later steps and follow-ups share the origin of their first job, so they do not count as starts.
    let first_jobs =
        records.list("job").filter(|job| job["order"]["place"].is_null() && job["order"]["earlier"].is_null());
    let jobs = first_jobs.map(|job| ("job", &job["group"], &job["order"]["cause"]));
    let tasks = records.list("task").map(|task| ("task", &task["id"], &task["assignment"]["cause"]));
    let requests = records.list("request").map(|request| ("request", &request["asked"]["request"], &request["cause"]));
    let starts = Vec::from_iter(jobs.chain(tasks).chain(requests).map(|(kind, id, origin)| Start {
        name: format!("{kind} {id}"),
        is_request: kind == "request",
        origin,
        delivery: deliveries.iter().find(|delivery| origin["delivery"] == json!(delivery.id)),
    }));
    for (index, start) in starts.iter().enumerate() {
        for earlier in &starts[..index] {
            ensure!(!is_duplicate(start, earlier), "duplicate start: {} and {}", earlier.name, start.name);
        }
    }
    Ok(())
}

fn is_duplicate(left: &Start<'_>, right: &Start<'_>) -> bool {
    // A request also shares its origin with the work that it starts.
    if left.name == right.name || left.is_request != right.is_request || left.origin["rule"] != right.origin["rule"] {
        return false;
    }
    let has_same_event = left.delivery.zip(right.delivery).is_some_and(|(left, right)| left.is_copy_of(right));
    let has_same_scheduled_time = left.origin["slot"].is_string() && left.origin["slot"] == right.origin["slot"];
    has_same_event || has_same_scheduled_time
}

fn check_one_active_run_per_ticket(records: &Records) -> Result<()> {
    let mut tickets = BTreeSet::new();
    for run in records.list("run").filter(|run| run["finished_at"].is_null()) {
        let ticket = &run["assignment"]["ticket"];
        let is_first = tickets.insert(format!("{} {}", ticket["site"], ticket["id"]));
        ensure!(is_first, "duplicate start: ticket {} has two active runs", ticket["key"]);
    }
    Ok(())
}

fn check_no_duplicate_replies() -> Result<()> {
    let mut replies = BTreeSet::new();
    for reply in interceptor::list_replies() {
        ensure!(replies.insert(reply.clone()), "duplicate reply: {reply}");
    }
    Ok(())
}
