//! Small elements: badges, times, amounts, sections, search boxes, preformatted text and diffs.

use std::fmt::Display;

use beckon_domain::Time;
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};

use super::text::{format_dollars, format_label};

const MAX_CELL_LENGTH: usize = 300;

/// One line of text, truncated to fit a table cell.
pub fn render_text(text: impl Display) -> Html {
    html! { (to_single_line(&text.to_string(), MAX_CELL_LENGTH)) }
}

/// An identifier such as `issue_created`, as words.
pub fn render_label(identifier: impl Display) -> Html {
    html! { span.nowrap { (format_label(&identifier.to_string())) } }
}

/// `status` is an API value. The state enums share most of theirs, so one table gives the colours of all.
pub fn render_badge(status: impl Display) -> Html {
    let status = status.to_string();
    let class = match status.as_str() {
        "ok" | "succeeded" | "done" | "completed" | "matched" | "match" | "fires" | "approved" | "clean" | "sent"
        | "resolved" | "merged" | "passed" => "success",
        "failed" | "push_failed" | "lost" | "failing" | "rejecting" | "unreadable" | "problem" | "rejected"
        | "expired" => "error",
        "needs_approval" | "needs_input" | "needs_review" | "paused" | "pending" | "skipped" | "skips" | "unsure" => {
            "warning"
        }
        "verification_required" | "inconclusive" => "warning",
        "running" | "started" | "current" | "shadow" | "in_review" | "open" => "active",
        _ => "",
    };
    html! { span.badge.(class) { (format_label(&status)) } }
}

/// In UTC, to the minute. `console.js` converts it to the browser's time zone.
pub fn render_time(time: Time) -> Html {
    let timestamp = time.to_string();
    let to_minute = timestamp.rsplit_once(':').map_or("", |(to_minute, _)| to_minute);
    html! { time datetime=(timestamp) { (to_minute.replace('T', " ")) " UTC" } }
}

pub fn render_dollars(amount: f64) -> Html {
    html! { (format_dollars(amount)) }
}

pub fn render_section(heading: &str, body: Html) -> Html {
    html! { section { h2 { (heading) } (body) } }
}

pub fn render_empty_state(message: &str) -> Html {
    html! { p.empty { (message) } }
}

/// A GET form that sends its input to `action` as the query parameter `name`.
pub fn render_search_box(action: &str, name: &str, value: &str, placeholder: &str) -> Html {
    html! {
        form role="search" action=(action) {
            input type="search" name=(name) value=(value) placeholder=(placeholder) aria-label=(placeholder);
        }
    }
}

pub fn render_preformatted(text: &str, max_bytes: usize) -> Html {
    render_truncated(text, max_bytes, |visible_text| html! { (visible_text) })
}

/// Colours the added and removed lines of a unified diff.
pub fn render_diff(diff: &str, max_bytes: usize) -> Html {
    render_truncated(diff, max_bytes, |visible_text| {
        html! {
            @for line in visible_text.lines() {
                @match line.as_bytes().first() {
                    Some(b'+') => ins { (line) },
                    Some(b'-') => del { (line) },
                    _ => (line),
                }
                "\n"
            }
        }
    })
}

fn render_truncated(text: &str, max_bytes: usize, render_content: impl Fn(&str) -> Html) -> Html {
    let visible_text = &text[..text.floor_char_boundary(max_bytes)];
    html! {
        pre tabindex="0" { (render_content(visible_text)) }
        @if visible_text.len() < text.len() {
            p.muted { "This is truncated; the API and the CLI return all of it." }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_is_coloured_and_escaped() {
        assert_eq!(
            render_diff("-<a>\n+<b>\n <c>", 100).into_string(),
            "<pre tabindex=\"0\"><del>-&lt;a&gt;</del>\n<ins>+&lt;b&gt;</ins>\n &lt;c&gt;\n</pre>"
        );
    }

    #[test]
    fn long_text_is_truncated_at_a_character_boundary_with_a_notice() {
        let html = render_preformatted("éé", 3).into_string();
        assert!(html.contains(">é</pre>") && html.contains("truncated"), "{html}");
        assert!(!render_preformatted("éé", 4).into_string().contains("truncated"));
    }

    #[test]
    fn a_time_is_shown_to_the_minute() {
        assert_eq!(
            render_time("2027-01-08T09:30:15Z".parse().unwrap()).into_string(),
            r#"<time datetime="2027-01-08T09:30:15.000Z">2027-01-08 09:30 UTC</time>"#
        );
    }
}
