//! Downloads the end of a CI job's log, and converts it to plain text.

use std::time::Duration;

use beckon_domain::Time;
use beckon_net::{Method, RequestBuilder, Response, Url};

use crate::context::ClientContext;
use crate::error::{CallError, CallResult};

/// Only this much of the end of a log is held in memory.
const MAX_TAIL_BYTES: usize = 512 << 10;
const MAX_LINE_BYTES: usize = 2000;
const MAX_REDIRECTS: usize = 3;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15);
const OMISSION_MARKER: &str = "[…]\n";

/// Returns the plain text of the log that `request` asks for, or nothing if it has expired or is forbidden.
/// `check_response` turns a response of the code host into an error if the request should be retried.
///
/// A download that fails yields a note instead of an error, since a log that is too large would fail on every retry.
pub async fn download_log(
    context: &ClientContext<'_>,
    request: RequestBuilder,
    check_response: impl FnOnce(&Response) -> CallResult<()>,
) -> CallResult<String> {
    let download = async {
        let response = fetch_tail(context, request).await?;
        if let Err(error) = check_response(&response) {
            return Ok(Err(error));
        }
        follow_redirects(context, response).await.map(Ok)
    };
    let response = match download.await {
        Ok(checked) => checked?,
        Err(error) => return Ok(format!("[The log could not be read: {error}]")),
    };
    Ok(match response.status.as_u16() {
        200..300 => clean_log(&response.body),
        403 | 404 | 410 => String::new(),
        status => format!("[The log could not be read: the response had status {status}]"),
    })
}

async fn fetch_tail(context: &ClientContext<'_>, request: RequestBuilder) -> CallResult<Response> {
    Ok(context.net.send_keeping_tail(request.timeout(DOWNLOAD_TIMEOUT), MAX_TAIL_BYTES).await?)
}

/// A redirect leads to a signed URL on a storage host, which must not receive the connection's credentials.
async fn follow_redirects(context: &ClientContext<'_>, mut response: Response) -> CallResult<Response> {
    for _ in 0..MAX_REDIRECTS {
        let Some(location) = response.get_header("location").filter(|_| response.status.is_redirection()) else {
            break;
        };
        let url = Url::parse(location).map_err(|error| CallError::Rejected(format!("invalid redirect: {error}")))?;
        response = fetch_tail(context, context.net.build_request(Method::GET, url.as_str())?).await?;
    }
    Ok(response)
}

/// Removes timestamps, terminal escape sequences, section markers and overwritten progress output.
fn clean_log(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = Vec::<String>::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        match (strip_timestamp(line), lines.last_mut()) {
            (LogLine::Continuation(content), Some(previous)) => previous.push_str(content),
            (LogLine::New(content) | LogLine::Continuation(content), _) => lines.push(content.to_owned()),
        }
    }
    let cleaned = lines.iter().map(|line| clean_line(line)).filter(|line| !line.is_empty());
    cleaned.collect::<Vec<_>>().join("\n")
}

enum LogLine<'a> {
    New(&'a str),
    /// GitLab splits a line that a job wrote in several parts.
    Continuation(&'a str),
}

/// GitLab follows the timestamp with a stream number, `O` or `E`, and `+` on a continuation.
fn strip_timestamp(line: &str) -> LogLine<'_> {
    let is_timestamp = |word: &str| word.ends_with('Z') && word.parse::<Time>().is_ok();
    let Some((_, content)) = line.split_once(' ').filter(|(word, _)| is_timestamp(word)) else {
        return LogLine::New(line);
    };
    match content.as_bytes() {
        [high, low, b'O' | b'E', kind @ (b' ' | b'+'), ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
            if *kind == b'+' {
                LogLine::Continuation(&content[4..])
            } else {
                LogLine::New(&content[4..])
            }
        }
        _ => LogLine::New(content),
    }
}

/// A carriage return overwrites the line, so only the last part with any text is kept.
fn clean_line(line: &str) -> String {
    let clean_part = |part: &str| {
        let marker = ["section_start:", "section_end:"].into_iter().filter_map(|marker| part.find(marker)).min();
        strip_escape_sequences(&part[..marker.unwrap_or(part.len())]).trim_end().to_owned()
    };
    let mut line = line.rsplit('\r').map(clean_part).find(|part| !part.is_empty()).unwrap_or_default();
    beckon_domain::util::text::truncate(&mut line, MAX_LINE_BYTES);
    line
}

fn strip_escape_sequences(text: &str) -> String {
    let mut output = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' => match chars.next() {
                // A control sequence ends with a character from `@` to `~`.
                Some('[') => _ = chars.find(|c| ('@'..='~').contains(c)),
                // An operating system command ends with a bell or with another escape sequence.
                Some(']') => while chars.next_if(|c| !matches!(c, '\x07' | '\x1b')).is_some() {},
                // A character set selection has one more character.
                Some('(' | ')') => _ = chars.next(),
                _ => {}
            },
            _ if c.is_control() && c != '\t' => {}
            _ => output.push(c),
        }
    }
    output
}

/// The end of `log` in at most `max_bytes`, starting at a line boundary if there is one.
pub fn take_log_tail(log: &str, max_bytes: usize) -> String {
    if log.len() <= max_bytes {
        return log.to_owned();
    }
    let Some(tail_bytes) = max_bytes.checked_sub(OMISSION_MARKER.len()) else { return String::new() };
    let tail = &log[log.ceil_char_boundary(log.len() - tail_bytes)..];
    format!("{OMISSION_MARKER}{}", tail.split_once('\n').map_or(tail, |(_, whole_lines)| whole_lines))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn github_log_loses_timestamps_colours_and_progress_output() {
        let log = "\u{feff}2027-01-09T00:00:00.1234567Z \x1b[1;31mFAILED\x1b(B\x1b[m total\r\n\
            2027-01-09T00:00:01.1234567Z 10%\r100%\n\
            2027-01-09T00:00:02.1234567Z   at \x1b]8;;file:///a\x1b\\a.rs\x1b]8;;\x07:3\n";
        assert_eq!(clean_log(log.as_bytes()), "FAILED total\n100%\n  at a.rs:3");
    }

    #[test]
    fn gitlab_log_loses_section_markers_and_joins_continuations() {
        let log = "2027-01-09T00:00:00.123456Z 00O section_start:1:script[collapsed=true]\r\x1b[0KRunning\n\
            2027-01-09T00:00:01.123456Z 01E expected 3\n\
            2027-01-09T00:00:01.123457Z 01E+, got 4\n\
            2027-01-09T00:00:02.123456Z 00O section_end:2:script\r\x1b[0K\n";
        assert_eq!(clean_log(log.as_bytes()), "Running\nexpected 3, got 4");
    }

    #[test]
    fn tail_starts_at_a_line_boundary() {
        assert_eq!(take_log_tail("first line\nsecond line\nlast", 16), "[…]\nlast");
    }

    proptest! {
        #![proptest_config(crate::common::test_support::seeded_proptest_config())]

        #[test]
        fn any_log_yields_bounded_text_without_control_characters(
            log in r"(2027-01-09T00:00:00Z |00O\+|0é|\x1b|\[|\]|\x07|\r|\n|section_end:|\PC){0,40}",
            max_bytes in 0usize..80,
        ) {
            let tail = take_log_tail(&clean_log(log.as_bytes()), max_bytes);
            prop_assert!(tail.len() <= max_bytes);
            prop_assert!(!tail.contains(|c: char| c.is_control() && c != '\n'), "{tail:?}");
        }
    }
}
