//! Renders a report as a Jira comment: ADF on Cloud, wiki markup on Data Center.
//!
//! Report text is escaped, so it cannot form a mention, an image, a macro or a link with a misleading label.

use beckon_domain::providers::jira::JiraDeployment;
use beckon_domain::report::Message;
use beckon_domain::ticket::Named;
use serde_json::{Value, json};

use crate::markup::document::{Part, Span, split_message, split_spans};

/// Jira accepts 32,767 UTF-16 units. On Cloud the limit applies to the document's JSON.
const MAX_COMMENT_UTF16_UNITS: usize = 32_000;

pub fn render_comment_body(message: &Message, reference: &str, deployment: JiraDeployment) -> Value {
    let mut max_bytes = MAX_COMMENT_UTF16_UNITS;
    loop {
        let parts = split_message(&message.truncate_to(max_bytes), reference);
        let body = match deployment {
            JiraDeployment::Cloud => render_adf(&parts),
            JiraDeployment::DataCenter => render_wiki(&parts).into(),
        };
        if body.to_string().encode_utf16().count() <= MAX_COMMENT_UTF16_UNITS || max_bytes == 0 {
            return body;
        }
        max_bytes = max_bytes * 2 / 3;
    }
}

fn render_adf(parts: &[Part]) -> Value {
    let node = |kind: &str, content: Vec<Value>| json!({"type": kind, "content": content});
    let marked = |text: &str, mark: Value| json!({"type": "text", "text": text, "marks": [mark]});
    let inline = |line: &str| {
        let span = |span| match span {
            Span::Plain(text) => json!({"type": "text", "text": text}),
            Span::Code(text) => marked(text, json!({"type": "code"})),
            Span::Link(url) => marked(url, json!({"type": "link", "attrs": {"href": url}})),
        };
        split_spans(line).into_iter().map(span).collect::<Vec<_>>()
    };
    let block = |part: &Part| match part {
        Part::Recipient(person) => node("paragraph", vec![json!({"type": "mention", "attrs": {"id": person.id}})]),
        Part::Title(text) => node("paragraph", vec![marked(&format!("{text} "), json!({"type": "strong"}))]),
        Part::Paragraph(lines) => node(
            "paragraph",
            lines.iter().map(|line| inline(line)).collect::<Vec<_>>().join(&json!({"type": "hardBreak"})),
        ),
        Part::Bullets(items) => node(
            "bulletList",
            items.iter().map(|item| node("listItem", vec![node("paragraph", inline(item))])).collect(),
        ),
        Part::Code(text) => node("codeBlock", vec![json!({"type": "text", "text": text})]),
    };
    json!({"type": "doc", "version": 1, "content": parts.iter().map(block).collect::<Vec<_>>()})
}

fn render_wiki(parts: &[Part]) -> String {
    let inline = |line: &String| {
        let span = |span| match span {
            Span::Plain(text) => escape_wiki(text),
            Span::Code(text) => format!("{{{{{}}}}}", escape_wiki(text.trim())),
            Span::Link(url) => format!("[{url}]"),
        };
        split_spans(line).into_iter().map(span).collect::<String>()
    };
    let block = |part: &Part| match part {
        Part::Recipient(person) => format!("[~{}]", get_login(person).replace(['[', ']', '\n'], "")),
        Part::Title(text) => format!("*{}*", escape_wiki(text.trim())),
        Part::Paragraph(lines) => lines.iter().map(inline).collect::<Vec<_>>().join("\n"),
        Part::Bullets(items) => items.iter().map(|item| format!("* {}", inline(item))).collect::<Vec<_>>().join("\n"),
        // A `noformat` block has no escape syntax and Jira detects mentions inside it, so a word joiner (U+2060) breaks
        // up closing tags and mentions.
        Part::Code(text) => {
            let tags = text.split_inclusive('{').map(|piece| {
                let closes = piece.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("noformat"));
                if closes { format!("\u{2060}{piece}") } else { piece.to_owned() }
            });
            format!("{{noformat}}\n{}\n{{noformat}}", tags.collect::<String>().replace("[~", "[\u{2060}~"))
        }
    };
    parts.iter().map(block).collect::<Vec<_>>().join("\n\n")
}

/// Data Center mentions a user by login. For an older account that is the key; otherwise it is the first alias, which
/// precedes the e-mail address.
fn get_login(person: &Named) -> &str {
    let is_login = |alias: &&String| person.id.starts_with("JIRAUSER") || !alias.contains('@');
    person.aliases.first().filter(is_login).unwrap_or(&person.id)
}

/// A `-` or `_` inside a word is not markup and stays unescaped, so that Jira still links keys such as ENG-12.
pub fn escape_wiki(text: &str) -> String {
    let mut output = String::new();
    for (index, c) in text.char_indices() {
        let in_word =
            || text[..index].ends_with(char::is_alphanumeric) && text[index + 1..].starts_with(char::is_alphanumeric);
        let after_tag = || matches!(text[..index].trim_start().as_bytes(), b"bq" | [b'h', b'1'..=b'6']);
        match c {
            '-' | '_' if in_word() => output.push(c),
            '\\' => output.push_str("&#92;"),
            '&' if text[index + 1..].starts_with('#') => output.push_str("&amp;"),
            '.' if index < 16 && after_tag() => output.push_str("&#46;"),
            '{' | '}' | '[' | ']' | '*' | '_' | '-' | '+' | '^' | '~' | '?' | '!' | '|' | '#' => {
                output.extend(['\\', c])
            }
            _ => output.push(c),
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use beckon_domain::report::{Block, has_report_footer};
    use proptest::prelude::*;

    use super::*;
    use crate::providers::jira::adf;
    use crate::providers::jira::wiki::find_mentions;

    const REFERENCE: &str = "0123456789ab";

    fn message(text: &str) -> Message {
        let blocks = vec![
            Block::Text { title: Some("Fix".into()), text: text.into() },
            Block::List { title: "Pull requests".into(), items: vec!["https://code.example/pull/7".into()] },
        ];
        Message {
            headline: "✓ Bug Fix on ENG-1: resolved".into(),
            blocks,
            source: "https://beckon.example/v1/runs/1".into(),
            ..Message::default()
        }
    }

    #[test]
    fn wiki_markup_escapes_report_text() {
        let body = render_comment_body(
            &message("h1. Ask [~admin] about `a*b` !x.png!\n```\n{noformat}\n```"),
            REFERENCE,
            JiraDeployment::DataCenter,
        );
        let expected = "*✓ Bug Fix on ENG-1: resolved*\n\n*Fix*\n\n\
            h1&#46; Ask \\[\\~admin\\] about {{a\\*b}} \\!x.png\\!\n\n\
            {noformat}\n{\u{2060}noformat}\n{noformat}\n\n*Pull requests*\n\n* [https://code.example/pull/7]\n\n\
            Details: [https://beckon.example/v1/runs/1] · Beckon ref 0123456789ab";
        assert_eq!(body, expected);
    }

    #[test]
    fn long_report_is_truncated_and_keeps_its_details_link() {
        for deployment in [JiraDeployment::Cloud, JiraDeployment::DataCenter] {
            let body = render_comment_body(&message(&"[a]\n".repeat(50_000)), REFERENCE, deployment).to_string();
            assert!((10_000..=MAX_COMMENT_UTF16_UNITS).contains(&body.chars().count()), "{}", body.len());
            assert!(["pull/7", "Shortened", "/v1/runs/1"].iter().all(|part| body.contains(part)));
        }
    }

    proptest! {
        #![proptest_config(crate::common::test_support::seeded_proptest_config())]
        #[test]
        fn report_text_cannot_form_a_mention_or_hide_the_footer(pieces in prop::collection::vec(prop::sample::select(
            &["[~x]", "[", "~", "]", "\\", "`", "```", "\n", "\n\n", "{noformat}", "https://a", " ", "é"][..],
        ), 0..24)) {
            let message = message(&pieces.concat());
            let wiki = render_comment_body(&message, REFERENCE, JiraDeployment::DataCenter);
            let document = render_comment_body(&message, REFERENCE, JiraDeployment::Cloud);
            let wiki = wiki.as_str().unwrap();
            prop_assert!(find_mentions(wiki).account_ids.is_empty() && !wiki.contains("[~"), "{wiki}");
            prop_assert!(has_report_footer(wiki, Some(REFERENCE)));
            prop_assert!(has_report_footer(&adf::to_wiki(&document), Some(REFERENCE)));
            prop_assert!(!document.to_string().contains(r#""text":"""#), "Jira rejects empty text nodes");
        }
    }
}
