//! The calls that steps and scripts make to the server: searching tickets, and reading and writing the rule's state.

use anyhow::{Result, ensure};
use beckon_api_types::client::{ClientError, HttpClient};
use beckon_api_types::rules::SetStateRequest;
use beckon_api_types::runner::TicketSearchQuery;
use beckon_domain::config::resources::StepCall;
use serde_json::Value;

use crate::lease_client::retry_while_unreachable;

/// Returns the server's response as it was sent. `state.get` returns null for a key that is not set.
pub async fn call_api(client: &HttpClient, call: StepCall, arguments: &Value) -> Result<Value> {
    let key = arguments["key"].as_str().unwrap_or_default();
    let is_valid_key = key.starts_with(char::is_alphanumeric) && !key.contains(['/', '?', '#', '%', '\\']);
    ensure!(
        call == StepCall::SearchTickets || is_valid_key,
        "`{key}` is not a key: start with a letter or digit, and use none of / ? # % \\"
    );
    let send = async || {
        let request = match call {
            StepCall::SearchTickets => {
                let query = arguments["query"].as_str().unwrap_or_default().to_owned();
                client.search_tickets(&TicketSearchQuery { query }).with_response_type::<Value>()
            }
            StepCall::SetState => client
                .set_job_rule_state(key, &SetStateRequest { value: arguments["value"].clone() })
                .with_response_type(),
            _ => client.get_job_rule_state(key).with_response_type(),
        };
        request.with_if_match(arguments["version"].as_u64()).send().await
    };
    // An error from a tracker is final, but an outage of the server must not fail the step.
    match retry_while_unreachable(send).await {
        Err(ClientError::Status { status: 404, .. }) if call == StepCall::GetState => Ok(Value::Null),
        result => Ok(result?),
    }
}
