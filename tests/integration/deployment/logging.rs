//! Structured logs of the Lambda functions, and the template's metric filters over them.

use std::cell::RefCell;
use std::sync::Once;

use beckon_engine::ports::{OutgoingMessage, Queue};
use beckon_tests::fakes::jira::*;
use serde_json::{Value, json};

use crate::harness::aws::TEMPLATE;
use crate::harness::test_app::TestApp;

thread_local! {
    static CAPTURED_LOG: RefCell<Option<Vec<u8>>> = RefCell::default();
}

struct ThreadLocalLogWriter;

impl std::io::Write for ThreadLocalLogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        CAPTURED_LOG.with_borrow_mut(|logged| {
            if let Some(logged) = logged {
                logged.extend(bytes);
            }
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Returns what is logged during `work`, in the Lambda functions' format.
pub async fn capture_logs(work: impl Future<Output = ()>) -> String {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| beckon_functions::init_logging(|| ThreadLocalLogWriter));
    CAPTURED_LOG.set(Some(Vec::new()));
    Box::pin(work).await;
    String::from_utf8(CAPTURED_LOG.take().unwrap()).unwrap()
}

#[tokio::test]
async fn delivery_id_correlates_log_lines_and_each_metric_filter_matches_a_line() {
    let app = TestApp::start_on_aws().await;
    let logged = capture_logs(async {
        app.connect_jira().await;
        app.save_rule("bugs", json!({})).await;
        app.deliver_jira_webhook(
            &app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.summary = "Private".into()),
        )
        .await;
        app.jira.lock_state().faults.push(("POST", "comment", InjectedFault::Forbidden));
        app.complete_all_jobs().await;
        let poison = OutgoingMessage { body: "Private".to_owned(), ..OutgoingMessage::default() };
        app.server().ports.queues.send(Queue::Events, vec![poison]).await.unwrap();
        app.drain_queues().await;
    })
    .await;
    assert!(!logged.contains("Private") && !logged.contains(&app.secret));
    let lines: Vec<Value> = logged.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let id = app.list_field("deliveries", "/id").await.remove(0);
    let correlated_lines = lines.iter().filter(|line| line["delivery"] == id || line["span"]["delivery"] == id);
    let correlated_lines: Vec<_> =
        correlated_lines.map(|line| format!("{} {}", line["message"], line["state"]).replace('"', "")).collect();
    assert_eq!(correlated_lines, ["accepted null", "settled matched", "job running", "job succeeded", "report failed"]);

    let filters = TEMPLATE["Resources"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(|resource| resource["Properties"]["FilterPattern"].as_str());
    assert!(filters.clone().count() > 0, "the template has no metric filter");
    for pattern in filters {
        let terms =
            pattern.trim_matches(['{', '}']).split("&&").map(|term| term.trim()[2..].split_once(" = ").unwrap());
        let matches_filter = |line: &Value| terms.clone().all(|(field, value)| line[field] == value.trim_matches('"'));
        assert!(lines.iter().any(matches_filter), "{pattern}");
    }
}
