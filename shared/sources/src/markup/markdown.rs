//! Parses and renders the Markdown comments of Linear, GitHub and GitLab.

use beckon_domain::event::Comment;
use beckon_domain::report::Message;
use beckon_domain::util::text;
use pulldown_cmark::{Event, Parser, Tag, TagEnd};

use super::closing_keywords::disable_closing_keywords;
use super::document::{Part, Span, split_message, split_spans};
use super::mentions;

/// Only this prefix of a comment is scanned for mentions. It exceeds what any provider accepts from a user.
const MAX_SCANNED_BYTES: usize = 64 * 1024;

/// An invisible character, which keeps a provider from recognising a mention, a keyword or a quick action.
pub(crate) const WORD_JOINER: &str = "\u{2060}";

/// Builds a comment with the handles that `body` mentions outside code, quotations and HTML.
pub fn parse_comment(id: String, body: &str) -> Comment {
    let mut visible_text = String::new();
    let mut excluded_depth = 0usize;
    let scanned = if body.contains('@') { &body[..body.floor_char_boundary(MAX_SCANNED_BYTES)] } else { "" };
    // GitLab treats the text between two `>>>` lines as a quotation.
    let mut is_quoted = false;
    let unquoted = scanned.lines().filter(|line| {
        is_quoted ^= line.trim() == ">>>";
        !is_quoted
    });
    for event in Parser::new(&unquoted.collect::<Vec<_>>().join("\n")) {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_)) => excluded_depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock) => excluded_depth = excluded_depth.saturating_sub(1),
            Event::Text(text) if excluded_depth == 0 => visible_text.push_str(&text),
            _ => visible_text.push(' '),
        }
    }
    Comment { id, body: body.to_owned(), handles: mentions::find_handles(&visible_text), ..Comment::default() }
}

/// Renders `message` in at most `max_chars` characters. `mention` is the markup that mentions its recipient.
pub fn render(message: &Message, reference: &str, mention: &str, max_chars: usize) -> String {
    let mut max_bytes = max_chars;
    loop {
        let blocks: Vec<_> = split_message(&message.truncate_to(max_bytes), reference)
            .iter()
            .map(|part| render_part(part, mention))
            .collect();
        let text = blocks.join("\n\n");
        if text.chars().count() <= max_chars || max_bytes == 0 {
            return text.trim_start().to_owned();
        }
        max_bytes = max_bytes * 2 / 3;
    }
}

/// Escapes a pull request title, which can also mention users and close issues.
pub fn escape_title(text: &str) -> String {
    text::to_single_line(&disable_closing_keywords(text).replace('@', "@\u{2060}"), 240)
}

/// Renders a line of plain text in which only code and URLs are recognised.
pub(crate) fn render_inline(line: &str) -> String {
    let mut output = String::new();
    for span in split_spans(line.trim()) {
        match span {
            Span::Plain(text) => output.push_str(&escape_markdown(text)),
            // On Linear a profile URL is a mention.
            Span::Link(url) if !url.contains("/profiles/") => output.extend(["<", url, ">"]),
            Span::Code(text) | Span::Link(text) => append_markdown(&mut output, &format!("`{text}`")),
        }
    }
    output
}

/// Appends `markdown` so that a code span in it stays one. Its opening backtick would otherwise merge with a closing
/// one before it, or become part of a bare URL, and the code would be parsed as markup.
pub(crate) fn append_markdown(output: &mut String, markdown: &str) {
    if markdown.contains('`') {
        let last_word = output.rsplit([' ', '\n', '>']).next().unwrap_or_default();
        if last_word.ends_with('`') || last_word.contains("://") || last_word.contains("www.") {
            output.push(' ');
        }
    }
    output.push_str(markdown);
}

fn render_part(part: &Part, mention: &str) -> String {
    let inline = |line: &String| render_inline(line);
    match part {
        Part::Recipient(_) => mention.to_owned(),
        Part::Title(title) => format!("**{}**", escape_markdown(&text::to_single_line(title, 1000))),
        Part::Paragraph(lines) => lines.iter().map(inline).collect::<Vec<_>>().join("  \n"),
        Part::Bullets(items) => items.iter().map(|item| format!("- {}", inline(item))).collect::<Vec<_>>().join("\n"),
        Part::Code(code) => text::wrap_in_code_fence(code),
    }
}

/// Mentions and GitLab quick actions are detected after Markdown is parsed, so backslashes do not escape them. A word
/// joiner (U+2060) does.
pub(crate) fn escape_markdown(text: &str) -> String {
    let mut output = String::from(if text.starts_with('/') { WORD_JOINER } else { "" });
    for (index, c) in text.char_indices() {
        match c {
            '@' => output.push_str("@\u{2060}"),
            '/' if text[index..].starts_with("/profiles/") => output.push_str("/\u{2060}"),
            // A bare URL would absorb a backslash, and end at the `<`.
            '<' => output.push_str("&lt;"),
            '>' => output.push_str("&gt;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '|' | '&' | '$' => output.extend(['\\', c]),
            '#' | '-' | '+' | '=' if index == 0 => output.extend(['\\', c]),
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

    fn render_summary(text: &str, max_chars: usize) -> String {
        let blocks = vec![Block::Summary { title: None, text: text.to_owned() }];
        render(&Message { headline: "Done".into(), blocks, ..Message::default() }, "0123456789ab", "", max_chars)
    }

    #[test]
    fn handles_in_quotes_code_and_longer_names_are_not_mentions() {
        let text = ">>>\n@fenced\n>>>\n\n> @quoted\nstill @quoted\n\n\
            `@code` a@mail.example <!-- @hidden -->\n\n```\n@fenced\n```\n**@Real** @real-ly";
        assert_eq!(parse_comment(String::new(), text).handles, ["real", "real-ly"]);
    }

    const MARKUP_PATTERN: &str = concat!(
        r"(@ops|/close|!\[a\]\(https://x.example\)|<img>|```|`|",
        r"https://linear.app/a/profiles/b|&#64;b|\n|\n\n| |    |\\|a){0,16}",
    );

    proptest! {
        #![proptest_config(crate::common::test_support::seeded_proptest_config())]

        #[test]
        fn agent_text_cannot_form_a_mention_image_html_or_quick_action(
            text in MARKUP_PATTERN,
        ) {
            let markdown = render_summary(&text, 60_000);
            prop_assert!(has_report_footer(&markdown, Some("0123456789ab")));
            prop_assert_eq!(parse_comment(String::new(), &markdown).handles, [""; 0]);
            let mut in_code = false;
            for (event, range) in Parser::new(&markdown).into_offset_iter() {
                match event {
                    Event::Start(Tag::CodeBlock(_)) => in_code = true,
                    Event::End(TagEnd::CodeBlock) => in_code = false,
                    Event::Start(Tag::Image { .. }) | Event::Html(_) | Event::InlineHtml(_) => {
                        prop_assert!(false, "{markdown}")
                    }
                    Event::Text(text) if !in_code => {
                        let is_quick_action = text.starts_with('/') && markdown[..range.start].ends_with('\n');
                        prop_assert!(!is_quick_action && !text.contains("/profiles/"), "{markdown}");
                    }
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn long_report_is_truncated_with_a_notice() {
        let markdown = render_summary(&"<*>".repeat(30_000), 60_000);
        assert!(markdown.chars().count() <= 60_000 && markdown.contains("Shortened."));
    }
}
