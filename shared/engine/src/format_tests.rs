//! Pins storage format 1: the JSON of every record, queue message and blob, and each record's keys and expiry.
//!
//! Each file in `fixtures/format-1` is an array of cases. Between them, the cases set every field to a value other
//! than its default and use every enum variant, so a renamed field fails even under `#[serde(default)]`. Add to the
//! fixtures when a type gains a field or a variant. Any other edit means that existing data is read differently.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use beckon_domain::config::resources::Saved;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Retention;
use crate::format::{FORMAT, to_json};
use crate::queue::message;
use crate::storage::{Record, records};

/// The result of decoding and encoding every case of one fixture file.
struct FixtureCheck {
    /// Relative to `fixtures/format-1`.
    path: String,
    /// The type's path without generic arguments, which identifies its `Record` implementation.
    type_name: &'static str,
    failures: Vec<String>,
}

fn check_records() -> Vec<FixtureCheck> {
    vec![
        check_record::<crate::storage::records::ActiveWork>("active_work"),
        check_record::<crate::storage::records::AdoptedToken>("adopted_token"),
        check_record::<Saved<beckon_domain::config::resources::Agent>>("agent"),
        check_record::<beckon_domain::config::revision::AuditLogRow>("audit_entry"),
        check_record::<records::Dependent>("blocked_task"),
        check_record::<beckon_domain::spend::Charge>("charge"),
        check_record::<beckon_domain::circuit_breaker::CircuitBreaker>("circuit_breaker"),
        check_record::<beckon_domain::delivery::Claim>("claim"),
        check_record::<records::ConfigHead>("config_head"),
        check_record::<Saved<beckon_domain::providers::Connection>>("connection"),
        check_record::<beckon_domain::config::pause::ResourceControl>("control"),
        check_record::<beckon_domain::request::ConversationState>("conversation"),
        check_record::<records::ProcessDailyStats>("daily_stats_share"),
        check_record::<records::DeadLetter>("dead_letter"),
        check_record::<beckon_domain::delivery::held::DebounceWindow>("debounce_window"),
        check_record::<beckon_domain::delivery::Delivery>("delivery"),
        check_record::<crate::outbox::effect::Effect>("effect"),
        check_record::<crate::storage::records::EndpointBacklog>("endpoint_backlog"),
        check_record::<crate::storage::records::GarbageCollectionProgress>("garbage_collection_progress"),
        check_record::<beckon_domain::delivery::held::HeldEvent>("held_event"),
        check_record::<records::IdempotencyRecord>("idempotency_record"),
        check_record::<beckon_domain::job::Job>("job"),
        check_record::<crate::storage::records::LastEvent>("last_event"),
        check_record::<records::LastReply>("last_reply"),
        check_record::<beckon_domain::polling::snapshot::Snapshot>("page_snapshot"),
        check_record::<Saved<beckon_domain::config::resources::Person>>("person"),
        check_record::<Saved<beckon_domain::config::resources::Playbook>>("playbook"),
        check_record::<beckon_domain::polling::PollState>("poll_state"),
        check_record::<beckon_domain::pull_request::PullRequest>("pull_request"),
        check_record::<crate::storage::records::Rejection>("rejection"),
        check_record::<beckon_domain::report::Report>("report"),
        check_record::<beckon_domain::request::Request>("request"),
        check_record::<crate::storage::records::RevisionRecord>("revision"),
        check_record::<Saved<beckon_domain::config::resources::Rule>>("rule"),
        check_record::<records::RuleLogRecord>("rule_log_entry"),
        check_record::<crate::storage::records::RuleStateRecord>("rule_state"),
        check_record::<records::RuleStatsRecord>("rule_stats"),
        check_record::<beckon_domain::playbook::run::Run>("run"),
        check_record::<records::RunPermit>("run_permit"),
        check_record::<records::RunPermitCounter>("run_permit_lock"),
        check_record::<beckon_domain::job::concurrency::SemaphoreState>("semaphore"),
        check_record::<records::SemaphoreWaiter>("semaphore_waiter"),
        check_record::<crate::storage::records::Session>("session"),
        check_record::<beckon_domain::spend::Total>("spend_total"),
        check_record::<beckon_domain::playbook::task::Task>("task"),
        check_record::<records::BlockerEditCounter>("task_edit_count"),
        check_record::<beckon_domain::ticket_state::TicketState>("ticket_state"),
        check_record::<crate::storage::records::Timer>("timer"),
        check_record::<crate::storage::records::Token>("token"),
        check_record::<crate::storage::records::TokenByHash>("token_by_hash"),
        check_record::<records::TranscriptRecord>("transcript_chunk"),
        check_record::<beckon_domain::uptime::Uptime>("uptime"),
        check_record::<beckon_domain::config::resources::CredentialCheck>("verification"),
        check_record::<records::WaitQueueEntry>("wait_queue_entry"),
        check_record::<Saved<beckon_domain::config::resources::Workflow>>("workflow"),
        check_record::<Saved<beckon_domain::config::resources::Workspace>>("workspace"),
    ]
}

fn check_messages() -> Vec<FixtureCheck> {
    vec![
        check_message::<beckon_domain::delivery::Delivery>("events"),
        check_message::<crate::queue::message::WorkMessage>("work"),
    ]
}

fn check_blobs() -> Vec<FixtureCheck> {
    vec![
        check_blob::<crate::authoring::backtest::SavedPage>("backtest_page"),
        check_blob::<crate::maintenance::BackupRecord>("backup_record"),
        check_blob::<Vec<crate::ports::Item>>("deferred_items"),
        check_blob::<beckon_domain::event::Event>("event"),
    ]
}

#[test]
fn records_keep_their_json_keys_and_expiry() {
    assert_no_failures(check_records());
}

#[test]
fn queue_messages_keep_their_json() {
    assert_no_failures(check_messages());
}

#[test]
fn blobs_keep_their_json() {
    assert_no_failures(check_blobs());
}

#[test]
fn fixtures_are_of_the_current_format() {
    assert_eq!(FORMAT, 1, "add fixtures/format-{FORMAT}, and test that format-1 still decodes");
}

#[test]
fn every_record_type_has_a_fixture() {
    let is_record_impl = |line: &&str| line.trim_start().starts_with("impl") && line.contains("Record for ");
    let source_files = list_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let production_files = source_files.iter().filter(|path| !path.to_string_lossy().ends_with("_tests.rs"));
    let sources: Vec<_> = production_files.map(|path| fs::read_to_string(path).unwrap()).collect();
    let impl_count = sources.iter().flat_map(|source| source.lines()).filter(is_record_impl).count();
    let checked_types: BTreeSet<_> = check_records().iter().map(|check| check.type_name).collect();
    assert_eq!(checked_types.len(), impl_count, "add a fixture and a line in check_records for each new Record type");
}

#[test]
fn every_fixture_file_is_checked() {
    let checks = [check_records(), check_messages(), check_blobs()].into_iter().flatten();
    let checked_files: BTreeSet<_> = checks.map(|check| fixture_directory().join(check.path)).collect();
    assert_eq!(checked_files, list_files(&fixture_directory()));
}

fn check_record<T: Record>(name: &str) -> FixtureCheck {
    check_fixture::<T>(format!("records/{name}.json"), |case| {
        let record: T = serde_json::from_str(&case["body"].to_string())?;
        Ok(json!({
            "key": record.key(),
            "indexes": record.index_entries(),
            "expires_at": record.expires_at(Retention::default()),
            "stored_until": record.stored_until(Retention::default()),
            "body": serde_json::from_str::<Value>(&to_json(&record))?,
        }))
    })
}

fn check_message<T: Serialize + DeserializeOwned>(name: &str) -> FixtureCheck {
    check_fixture::<T>(format!("messages/{name}.json"), |case| {
        let message: T = message::decode(&case.to_string())?;
        Ok(serde_json::from_str(&message::encode(&message))?)
    })
}

fn check_blob<T: Serialize + DeserializeOwned>(name: &str) -> FixtureCheck {
    check_fixture::<T>(format!("blobs/{name}.json"), |case| {
        let blob: T = serde_json::from_str(&case.to_string())?;
        Ok(serde_json::from_str(&to_json(&blob))?)
    })
}

/// Requires `round_trip` to return each case in the file at `path` unchanged.
fn check_fixture<T>(path: String, round_trip: impl Fn(&Value) -> anyhow::Result<Value>) -> FixtureCheck {
    let text = fs::read_to_string(fixture_directory().join(&path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    let cases: Vec<Value> = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path}: {error}"));
    assert!(!cases.is_empty(), "{path} has no cases");
    let mut failures = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        match round_trip(case) {
            Ok(actual) if actual == *case => {}
            Ok(actual) => failures.push(format!("{path}[{index}]: encodes as {actual}")),
            Err(error) => failures.push(format!("{path}[{index}]: cannot be decoded: {error}")),
        }
    }
    let type_name = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    FixtureCheck { path, type_name, failures }
}

fn assert_no_failures(checks: Vec<FixtureCheck>) {
    let failures: Vec<_> = checks.into_iter().flat_map(|check| check.failures).collect();
    assert!(failures.is_empty(), "{} cases differ from format 1:\n{}", failures.len(), failures.join("\n"));
}

fn fixture_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1")
}

/// Lists `directory` recursively.
fn list_files(directory: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { BTreeSet::from([path]) }).collect()
}
