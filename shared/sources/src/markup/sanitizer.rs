//! Rewrites an agent's Markdown so that it keeps its structure but has no effect on the code host.
//!
//! The text is parsed and written again from an allowlist of constructs. HTML becomes text, an image becomes its URL,
//! a link shows its destination, and a heading becomes a bold line.

use beckon_domain::util::text;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TextMergeStream};

use super::document::{Span, split_links};
use super::markdown::{append_markdown, escape_markdown};

/// Deeper quotations and lists are flattened, which bounds the indentation that they add.
const MAX_NESTING_DEPTH: usize = 12;
const MAX_CODE_SPAN_BACKTICKS: usize = 10;
/// Other languages are dropped, since a host renders some, such as `plantuml`, as images.
const HIGHLIGHTED_LANGUAGES: &str = "bash c console cpp csharp css diff dockerfile go hcl html java javascript js json \
    jsx kotlin php py python ruby rust scala sh shell sql swift toml ts tsx typescript xml yaml";

/// Returns Markdown blocks that contain no mention, image, HTML or quick action.
pub fn sanitize_markdown(markdown: &str) -> String {
    let markdown = markdown.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ");
    let mut ancestors = Vec::new();
    let mut element = Element::new(None);
    for event in TextMergeStream::new(Parser::new_ext(&markdown, Options::ENABLE_TABLES)) {
        match event {
            Event::Start(tag) => ancestors.push(std::mem::replace(&mut element, Element::new(Some(tag)))),
            Event::End(_) => {
                let Some(parent) = ancestors.pop() else { continue };
                let child = std::mem::replace(&mut element, parent);
                element.append_child(child, ancestors.len());
            }
            Event::Text(code) if matches!(element.tag, Some(Tag::CodeBlock(_))) => element.inline.push_str(&code),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => element.append_text(&text),
            Event::Code(code) => element.append_code_span(&code),
            Event::SoftBreak | Event::HardBreak => element.append_line_break(),
            _ => {}
        }
    }
    element.into_blocks().join("\n\n")
}

/// Like [`sanitize_markdown`], for each of `items`, which become a bulleted list.
pub fn sanitize_list(items: &[String]) -> String {
    let sanitized = items.iter().map(|item| sanitize_markdown(item)).filter(|item| !item.is_empty());
    sanitized.map(|item| format_list_item("- ", &item)).collect::<Vec<_>>().join("\n")
}

/// An element whose end has not been parsed yet, with the output for its content so far.
struct Element<'a> {
    /// `None` for the document.
    tag: Option<Tag<'a>>,
    blocks: Vec<String>,
    /// The inline content after the last of `blocks`.
    inline: String,
}

impl<'a> Element<'a> {
    fn new(tag: Option<Tag<'a>>) -> Self {
        Self { tag, blocks: Vec::new(), inline: String::new() }
    }

    fn append_text(&mut self, text: &str) {
        let text = text.replace(char::is_control, " ");
        let last_line = self.inline.rsplit('\n').next().unwrap_or_default();
        for span in split_links(if last_line.trim().is_empty() { text.trim_start() } else { &text }) {
            match span {
                Span::Link(url) => self.inline.extend(["<", url, ">"]),
                Span::Plain(text) | Span::Code(text) => self.inline.push_str(&escape_markdown(text)),
            }
        }
    }

    fn append_code_span(&mut self, code: &str) {
        let backtick_count = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        if backtick_count > MAX_CODE_SPAN_BACKTICKS {
            return self.append_text(code);
        }
        let delimiter = "`".repeat(backtick_count + 1);
        let padding = if backtick_count > 0 { " " } else { "" };
        self.append_inline(&[&delimiter, padding, &code.replace('\n', " "), padding, &delimiter].concat());
    }

    fn append_inline(&mut self, markdown: &str) {
        append_markdown(&mut self.inline, markdown);
    }

    /// A line break inside an inline element becomes a space, so that only `append_text` starts a line.
    fn append_line_break(&mut self) {
        if self.tag.as_ref().is_some_and(is_inline) {
            self.inline.push(' ');
        } else if !self.inline.is_empty() && !self.inline.ends_with('\n') {
            self.inline.push_str("  \n");
        }
    }

    fn append_block(&mut self, block: String) {
        let inline = std::mem::take(&mut self.inline);
        let paragraph = inline.trim().lines().map(escape_block_marker).collect::<Vec<_>>().join("\n");
        self.blocks.extend([paragraph, block].into_iter().filter(|block| !block.is_empty()));
    }

    fn into_blocks(mut self) -> Vec<String> {
        self.append_block(String::new());
        self.blocks
    }

    fn append_child(&mut self, mut child: Self, depth: usize) {
        let Some(tag) = child.tag.take() else { return };
        match tag {
            Tag::Emphasis => self.append_inline(&format_emphasis("*", &child.inline)),
            Tag::Strong => self.append_inline(&format_emphasis("**", &child.inline)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.append_link(&child.inline, &dest_url),
            Tag::Heading { .. } => self.append_block(format_emphasis("**", &child.inline.replace('\n', ""))),
            Tag::CodeBlock(kind) => self.append_block(format_code_block(&child.inline, &kind, depth)),
            Tag::TableCell => self.blocks.push(escape_table_cell(&child.inline)),
            Tag::TableRow => self.append_block(format!("| {} |", child.blocks.join(" | "))),
            Tag::TableHead => {
                let delimiter_row = "---|".repeat(child.blocks.len());
                self.append_block(format!("| {} |\n|{delimiter_row}", child.blocks.join(" | ")));
            }
            Tag::Table(_) => self.append_block(child.blocks.join("\n")),
            Tag::BlockQuote(_) if depth < MAX_NESTING_DEPTH => {
                let content = child.into_blocks().join("\n\n");
                self.append_block(content.lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n"));
            }
            Tag::List(first_number) if depth < MAX_NESTING_DEPTH => {
                self.append_block(format_list(first_number, &child.into_blocks()));
            }
            _ => self.append_block(child.into_blocks().join("\n\n")),
        }
    }

    fn append_link(&mut self, label: &str, destination: &str) {
        let mut rendered = Self::new(None);
        rendered.append_text(destination);
        let label = label.trim();
        if label.is_empty() || label == rendered.inline {
            self.append_inline(&rendered.inline);
        } else {
            self.append_inline(&format!("{label} ({})", rendered.inline));
        }
    }
}

/// Keeps `line` from starting a numbered list, or from being the delimiter row of a table.
fn escape_block_marker(line: &str) -> String {
    let (digits, rest) = line.split_at(line.find(|c: char| !c.is_ascii_digit()).unwrap_or(line.len()));
    let is_list_marker = !digits.is_empty() && matches!(rest.split(' ').next(), Some("." | ")"));
    if is_list_marker || line.starts_with(':') { format!("{digits}\\{rest}") } else { line.to_owned() }
}

fn is_inline(tag: &Tag<'_>) -> bool {
    matches!(tag, Tag::Emphasis | Tag::Strong | Tag::Link { .. } | Tag::Image { .. })
}

fn format_emphasis(delimiter: &str, content: &str) -> String {
    if content.trim().is_empty() { String::new() } else { [delimiter, content.trim(), delimiter].concat() }
}

/// A `|` ends a cell even inside a code span. Those outside code are escaped already.
fn escape_table_cell(cell: &str) -> String {
    cell.replace("\\|", "|").replace('|', "\\|")
}

/// A top-level block with a line that starts with `/` is indented by one space, which rendering removes. The line then
/// cannot be a quick action, however the host parses the text around it.
fn format_code_block(code: &str, kind: &CodeBlockKind<'_>, depth: usize) -> String {
    let mut block = text::wrap_in_code_fence(code.trim_end());
    if let CodeBlockKind::Fenced(language) = kind
        && HIGHLIGHTED_LANGUAGES.split(' ').any(|known| known == &**language)
    {
        block = block.replacen("text", language, 1);
    }
    if depth == 0 && block.contains("\n/") { format!(" {}", block.replace('\n', "\n ")) } else { block }
}

fn format_list(first_number: Option<u64>, items: &[String]) -> String {
    let format_item = |(item, index): (&String, u64)| {
        let marker = first_number.map_or("- ".to_owned(), |first| format!("{}. ", first.min(9999) + index));
        format_list_item(&marker, item)
    };
    items.iter().zip(0..).map(format_item).collect::<Vec<_>>().join("\n")
}

fn format_list_item(marker: &str, content: &str) -> String {
    // A space after the marker would count toward the indentation that the item's other lines need.
    format!("{marker}{}", content.trim_start().replace('\n', &format!("\n{}", " ".repeat(marker.len()))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::TagEnd;

    use super::*;

    #[test]
    fn paragraphs_lists_code_and_tables_are_kept() {
        let markdown = "Totals were **rounded** twice in `sum()`.\n\n1. Round *once*\n2. Add a test\n\n\
            ```python\n@cache\ndef total(): ...\n```\n\n> Quoted\n\n| Case | Result |\n|---|---|\n| `a\\|b` | ok |";
        assert_eq!(sanitize_markdown(markdown), markdown);
    }

    #[test]
    fn active_content_becomes_text() {
        for (markdown, expected) in [
            ("# Title", "**Title**"),
            ("![chart](https://x.example/a.png)", "chart (<https://x.example/a.png>)"),
            ("[docs](https://x.example) <https://y.example>", "docs (<https://x.example>) <https://y.example>"),
            ("http://x.example<img src=x>", "http://x.example&lt;img src=x&gt;"),
            ("www.example.com` @ops`", "www.example.com ` @ops`"),
            ("ask &#64;ops\n/merge", "ask @\u{2060}ops  \n\u{2060}/merge"),
            ("```plantuml\n/merge\n```", " ```text\n /merge\n ```"),
            ("- [x] done", "- \\[x\\] done"),
        ] {
            assert_eq!(sanitize_markdown(markdown), expected);
        }
    }

    #[test]
    fn deep_nesting_is_flattened() {
        let sanitized = sanitize_markdown(&format!("{}text", "> - ".repeat(5000)));
        assert!(sanitized.ends_with("text") && sanitized.len() < 100, "{sanitized}");
    }

    const MARKUP_PATTERN: &str = concat!(
        r"( @ops|/merge|!\[a\]\(https://x.example\)|\[\]\(\)|\[|\]\(@ops\)|<img>|<!--|```|~~~|`|``|` @ops\|`|&#64;ops|",
        r"&#10;|&#32;|\n|\n\n|\r| |    |\t|\\|a|- |1\. |10\) |1\\\. |> |\*|\*\*|# |\||\n:-\n|\n\|-\|-\|\n|\n===\n){0,24}",
    );

    proptest! {
        #![proptest_config(crate::common::test_support::seeded_proptest_config())]

        #[test]
        fn output_has_no_mention_image_html_heading_or_quick_action(text in MARKUP_PATTERN) {
            for sanitized in [sanitize_markdown(&text), sanitize_list(&[text.clone(), text.clone()])] {
                let document = format!("{sanitized}\n\n## End");
                prop_assert!(!document.lines().any(|line| line.starts_with('/')), "{document}");
                let mut is_in_code = false;
                let mut heading_count = 0;
                for event in TextMergeStream::new(Parser::new_ext(&document, Options::ENABLE_TABLES)) {
                    match event {
                        Event::Start(Tag::CodeBlock(_)) => is_in_code = true,
                        Event::End(TagEnd::CodeBlock) => is_in_code = false,
                        Event::Start(Tag::Heading { .. }) => heading_count += 1,
                        Event::Start(Tag::Image { .. }) | Event::Html(_) | Event::InlineHtml(_) => {
                            prop_assert!(false, "{document}")
                        }
                        Event::Text(text) => prop_assert!(is_in_code || !text.contains("@ops"), "{document}"),
                        _ => {}
                    }
                }
                prop_assert_eq!(heading_count, 1, "{}", document);
            }
        }
    }
}
