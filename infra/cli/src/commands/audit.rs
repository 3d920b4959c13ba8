//! `beckon audit`: verifies that no accepted event was lost.

use std::collections::BTreeSet;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_api_types::diagnostics::{DeliveryAudit, DeliveryAuditRequest};
use clap::Args;

use super::MAINTENANCE_TIMEOUT;
use crate::api_context::ApiContext;
use crate::exit_status::ExitStatus;
use crate::output::table::render_counts;

const DELIVERY_ID_LENGTH: usize = 32;
const IDS_PER_REQUEST: usize = 1000;

#[derive(Args)]
pub struct AuditArgs {
    /// Check only the deliveries in this file: a server log with `accepted` lines, or one id per line; - for stdin
    #[arg(long, value_name = "FILE")]
    accepted: Option<PathBuf>,
}

pub async fn run(api: &ApiContext, AuditArgs { accepted }: AuditArgs) -> Result<()> {
    let mut total = DeliveryAudit::default();
    if let Some(path) = accepted {
        for ids in read_delivery_ids(&path).with_context(|| path.display().to_string())?.chunks(IDS_PER_REQUEST) {
            audit_page(api, DeliveryAuditRequest { deliveries: Some(ids.to_vec()), cursor: None }, &mut total).await?;
        }
    } else {
        let mut cursor = None;
        loop {
            cursor = audit_page(api, DeliveryAuditRequest { deliveries: None, cursor }, &mut total).await?;
            if cursor.is_none() {
                break;
            }
        }
    }
    api.format.print_result(&total, || format_audit(&total))?;
    ensure!(total.errors.is_empty(), ExitStatus::FAILURE);
    Ok(())
}

/// Adds one page to `total`, and returns the cursor of the next page.
async fn audit_page(
    api: &ApiContext,
    request: DeliveryAuditRequest,
    total: &mut DeliveryAudit,
) -> Result<Option<String>> {
    let page = api.client.audit_deliveries(&request).with_timeout(MAINTENANCE_TIMEOUT).send().await?;
    for (disposition, count) in page.counts {
        total.add_count(disposition, count);
    }
    total.errors.extend(page.errors);
    total.expired += page.expired;
    Ok(page.next)
}

fn format_audit(audit: &DeliveryAudit) -> String {
    let mut counts: Vec<_> = audit.counts.iter().map(|(disposition, count)| (disposition.as_str(), *count)).collect();
    if audit.expired > 0 {
        counts.push(("past retention", audit.expired));
    }
    let mut lines = vec![render_counts(["STATUS", "EVENTS"], counts)];
    lines.extend(audit.errors.iter().map(|(id, error)| format!("{id}: {error}")));
    if audit.errors.is_empty() {
        lines.push("Every event is accounted for.".to_owned());
    }
    lines.join("\n")
}

fn read_delivery_ids(path: &Path) -> Result<Vec<String>> {
    match path.to_str() {
        Some("-") => parse_delivery_ids(std::io::stdin().lock()),
        _ => parse_delivery_ids(std::io::BufReader::new(std::fs::File::open(path)?)),
    }
}

/// Returns the distinct ids in lower case.
fn parse_delivery_ids(reader: impl BufRead) -> Result<Vec<String>> {
    let mut ids = BTreeSet::new();
    for line in reader.split(b'\n') {
        ids.extend(String::from_utf8_lossy(&line?).split('\r').filter_map(find_delivery_id).map(str::to_lowercase));
    }
    for id in &ids {
        ensure!(id.len() == DELIVERY_ID_LENGTH, "`{id}` is not a whole delivery id; expected 32 hexadecimal digits");
    }
    ensure!(
        !ids.is_empty(),
        "it names no accepted event; expected Beckon's log, or one delivery id per line, in UTF-8"
    );
    Ok(ids.into_iter().collect())
}

/// Matches a line that is one hexadecimal word, or the `delivery` field of an `accepted` log line.
fn find_delivery_id(line: &str) -> Option<&str> {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let words: Vec<_> = line.split(is_separator).filter(|word| !word.is_empty()).collect();
    match words[..] {
        [word] => (word.len() > 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(word),
        _ if words.contains(&"accepted") => words.windows(2).find(|pair| pair[0] == "delivery").map(|pair| pair[1]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_from_text_logs_json_logs_and_plain_lists() {
        let [first, second, third, unrelated] = ["a", "b", "c", "d"].map(|digit| digit.repeat(DELIVERY_ID_LENGTH));
        let lines = [
            format!("2027-01-08T09:00:00Z INFO accepted delivery={first} connection=jira"),
            format!(r#"{{"message":"accepted","delivery":"{second}"}}"#),
            format!("2027-01-08T09:00:01Z INFO matched delivery={unrelated}"),
            third.to_uppercase(),
            first.clone(),
        ];
        assert_eq!(parse_delivery_ids(lines.join("\r\n").as_bytes()).unwrap(), [first, second, third]);
    }

    #[test]
    fn a_truncated_id_or_a_file_without_ids_is_an_error() {
        assert!(parse_delivery_ids(&b"0123456789ab\n"[..]).unwrap_err().to_string().contains("`0123456789ab`"));
        assert!(parse_delivery_ids(&b"listening on port 8700\n"[..]).is_err());
    }
}
