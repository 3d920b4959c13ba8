//! The intermediate form of a report, from which each provider's markup is rendered.
//!
//! Most of the text comes from agents and tickets, so it is not interpreted as markup. Only code and bare URLs are
//! recognised.

use beckon_domain::report::{Block, Message};
use beckon_domain::ticket::Named;

pub enum Part {
    /// The user to mention at the start of the message.
    Recipient(Named),
    Title(String),
    Paragraph(Vec<String>),
    Bullets(Vec<String>),
    Code(String),
}

pub fn split_message(message: &Message, reference: &str) -> Vec<Part> {
    let mut parts: Vec<_> = message.to.clone().map(Part::Recipient).into_iter().collect();
    parts.push(Part::Title(message.headline.clone()));
    for block in &message.blocks {
        match block {
            Block::Text { title, text } | Block::Summary { title, text } => {
                parts.extend(title.clone().map(Part::Title));
                split_text(text, &mut parts);
            }
            Block::List { title, items } => {
                let lines = items.iter().map(|item| beckon_domain::util::text::to_single_line(item, usize::MAX));
                parts.extend([Part::Title(title.clone()), Part::Bullets(lines.collect())]);
            }
            Block::Command { text } => parts.push(Part::Code(text.clone())),
        }
    }
    parts.push(Part::Paragraph(vec![message.format_footer(reference)]));
    parts
}

/// Splits `text` into paragraphs at blank lines, and into code blocks at fences.
fn split_text(text: &str, parts: &mut Vec<Part>) {
    let mut lines = Vec::new();
    let mut in_code = false;
    let mut flush = |lines: &mut Vec<String>, in_code| match std::mem::take(lines) {
        lines if lines.iter().all(|line| line.trim().is_empty()) => {}
        lines if in_code => parts.push(Part::Code(lines.join("\n"))),
        lines => parts.push(Part::Paragraph(lines)),
    };
    for line in text.lines().map(|line| line.replace(|c: char| c.is_control() && c != '\t', " ")) {
        let fence = line.trim_start().starts_with("```") && line.matches("```").count() == 1;
        if fence || (!in_code && line.trim().is_empty()) {
            flush(&mut lines, in_code);
            in_code ^= fence;
        } else {
            lines.push(line);
        }
    }
    flush(&mut lines, in_code);
}

pub enum Span<'a> {
    Plain(&'a str),
    Code(&'a str),
    Link(&'a str),
}

pub fn split_spans(line: &str) -> Vec<Span<'_>> {
    let pieces = if line.matches('`').count().is_multiple_of(2) { line.split('`').collect() } else { vec![line] };
    let mut spans = Vec::new();
    for (index, piece) in pieces.into_iter().enumerate() {
        if index % 2 == 0 {
            spans.extend(split_links(piece));
        } else if !piece.is_empty() {
            spans.push(Span::Code(piece));
        }
    }
    spans
}

/// Splits `text` into plain text and bare URLs.
pub fn split_links(mut text: &str) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    while let Some(start) = text.find("https://") {
        let length = text[start..].find(|c: char| !c.is_ascii_alphanumeric() && !"/:.-_?=&%#+".contains(c));
        let link = text[start..length.map_or(text.len(), |length| start + length)].trim_end_matches(['.', ':', '?']);
        spans.extend([Span::Plain(&text[..start]), Span::Link(link)]);
        text = &text[start + link.len()..];
    }
    spans.push(Span::Plain(text));
    spans.retain(|span| !matches!(span, Span::Plain("")));
    spans
}
