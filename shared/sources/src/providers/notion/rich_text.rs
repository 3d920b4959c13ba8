//! Renders a report as the rich text of a Notion comment.

use beckon_domain::report::Message;
use serde_json::{Value, json};

use crate::markup::document::{Part, Span, split_message, split_spans};

/// A comment has at most this many rich text items.
const MAX_ITEMS: usize = 100;
/// An item has at most 2,000 UTF-16 units.
const MAX_ITEM_CHARS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Bold,
    Code,
    Link,
    Mention,
}

struct StyledText {
    text: String,
    style: Style,
}

#[derive(Default)]
struct RichTextBuilder {
    segments: Vec<StyledText>,
}

/// Truncates `message` until it fits in [`MAX_ITEMS`] items.
pub fn render_comment(message: &Message, reference: &str) -> Option<Vec<Value>> {
    let size_limits = std::iter::successors(Some(30_000), |max_bytes| (*max_bytes > 0).then_some(max_bytes / 2));
    size_limits
        .map(|max_bytes| render_items(&message.truncate_to(max_bytes), reference))
        .find(|items| items.len() <= MAX_ITEMS)
}

fn render_items(message: &Message, reference: &str) -> Vec<Value> {
    let mut builder = RichTextBuilder::default();
    for (index, part) in split_message(message, reference).iter().enumerate() {
        builder.push(if index == 0 { "" } else { "\n" }, Style::Plain);
        match part {
            Part::Recipient(person) => builder.push(&person.id, Style::Mention),
            Part::Title(title) => builder.push(title, Style::Bold),
            Part::Code(code) => builder.push(code, Style::Code),
            Part::Paragraph(lines) => builder.push_lines(lines, ""),
            Part::Bullets(lines) => builder.push_lines(lines, "• "),
        }
    }
    builder.segments.iter().flat_map(StyledText::to_items).collect()
}

impl RichTextBuilder {
    /// Merges adjacent text of the same style, to stay below [`MAX_ITEMS`].
    fn push(&mut self, text: &str, style: Style) {
        match self.segments.last_mut() {
            Some(last) if last.style == style && style != Style::Link => last.text.push_str(text),
            _ => self.segments.push(StyledText { text: text.to_owned(), style }),
        }
    }

    fn push_lines(&mut self, lines: &[String], prefix: &str) {
        for (index, line) in lines.iter().enumerate() {
            self.push(if index == 0 { "" } else { "\n" }, Style::Plain);
            self.push(prefix, Style::Plain);
            for span in split_spans(line) {
                match span {
                    Span::Code(text) => self.push(text, Style::Code),
                    Span::Link(url) if url.len() <= MAX_ITEM_CHARS => self.push(url, Style::Link),
                    Span::Plain(text) | Span::Link(text) => self.push(text, Style::Plain),
                }
            }
        }
    }
}

impl StyledText {
    fn to_items(&self) -> Vec<Value> {
        let build_item = |text: String| match self.style {
            Style::Mention => json!({"mention": {"user": {"id": text}}}),
            Style::Link => json!({"text": {"content": text, "link": {"url": text}}}),
            Style::Plain | Style::Bold | Style::Code => json!({
                "text": {"content": text},
                "annotations": {"bold": self.style == Style::Bold, "code": self.style == Style::Code},
            }),
        };
        let characters: Vec<_> = self.text.chars().collect();
        characters.chunks(MAX_ITEM_CHARS).map(|chunk| build_item(String::from_iter(chunk))).collect()
    }
}
