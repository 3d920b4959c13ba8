//! Renders a pull request's description, and adds links to related pull requests.

use beckon_domain::code_host::PullRequestDescription;
use beckon_domain::report::{Message, has_report_footer};
use beckon_domain::util::text;
use url::Url;

use super::template::{Section, Template};
use crate::markup::closing_keywords::disable_closing_keywords;
use crate::markup::markdown::{escape_markdown, render_inline};
use crate::markup::sanitizer::{sanitize_list, sanitize_markdown};

/// GitHub accepts 65,536 characters. The remainder is for links to related pull requests.
const MAX_DESCRIPTION_CHARS: usize = 60_000;
const MAX_SECTION_BYTES: usize = 20_000;
const RELATED_HEADING: &str = "## Related pull requests";

/// Fills the sections of `template` whose headings match, and appends the others. The rest of `template` is kept.
pub fn render_description(description: &PullRequestDescription, template: &str, reference: &str) -> String {
    let template = Template::parse(template);
    let mut max_section_bytes = MAX_SECTION_BYTES;
    loop {
        let truncated = truncate_description(description, max_section_bytes);
        let footer = render_footer(description, truncated != *description, reference);
        let markdown = disable_closing_keywords(&format!("{}\n\n{footer}", fill_template(&truncated, &template)));
        if markdown.chars().count() <= MAX_DESCRIPTION_CHARS || max_section_bytes == 0 {
            return markdown.trim_start_matches('\n').to_owned();
        }
        max_section_bytes /= 2;
    }
}

fn truncate_description(description: &PullRequestDescription, max_section_bytes: usize) -> PullRequestDescription {
    let mut truncated = description.clone();
    for paragraphs in truncated.cause.iter_mut().chain([&mut truncated.change]) {
        text::truncate(paragraphs, max_section_bytes);
    }
    text::truncate_list(&mut truncated.checks, max_section_bytes);
    text::truncate_list(&mut truncated.findings, max_section_bytes);
    truncated
}

fn fill_template(description: &PullRequestDescription, template: &Template) -> String {
    let mut blocks = Vec::new();
    if !template.has_section(Section::Ticket) {
        blocks.push(render_section(description, Section::Ticket));
    }
    let mut offset = 0;
    for &(section, end) in &template.section_ends {
        blocks.extend([template.text[offset..end].to_owned(), render_section(description, section)]);
        offset = end;
    }
    blocks.push(template.text[offset..].to_owned());
    let titles = [
        (Section::Cause, "Cause"),
        (Section::Change, "Change"),
        (Section::Checks, "Checks run"),
        (Section::Findings, "Open findings"),
    ];
    for (section, title) in titles.into_iter().filter(|(section, _)| !template.has_section(*section)) {
        let content = render_section(description, section);
        if !content.is_empty() {
            blocks.extend([format!("## {title}"), content]);
        }
    }
    blocks.iter().map(|block| block.trim_end()).filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn render_section(description: &PullRequestDescription, section: Section) -> String {
    match section {
        Section::Ticket => render_ticket_link(description).map(|link| format!("Ticket: {link}")).unwrap_or_default(),
        Section::Cause => sanitize_markdown(description.cause.as_deref().unwrap_or_default()),
        Section::Change => sanitize_markdown(&description.change),
        Section::Checks => sanitize_list(&description.checks),
        Section::Findings => sanitize_list(&description.findings),
    }
}

fn render_ticket_link(description: &PullRequestDescription) -> Option<String> {
    let key = description.ticket_key.as_ref().map(|key| escape_markdown(&text::to_single_line(key, 300)));
    match (key, description.ticket_url.as_deref().and_then(encode_url)) {
        (Some(key), Some(url)) => Some(format!("[{key}]({url})")),
        (key, url) => key.or(url.map(|url| format!("<{url}>"))),
    }
}

/// `None` unless `url` is an HTTP URL. The result has no character that could end a Markdown link.
fn encode_url(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (url.as_str().len() <= 2000).then(|| url.as_str().replace('(', "%28").replace(')', "%29").replace('\\', "%5C"))
}

fn render_footer(description: &PullRequestDescription, is_shortened: bool, reference: &str) -> String {
    let cost = match description.cost {
        Some(cost) if cost > 0.0 && cost < 0.01 => "Cost: under $0.01 · ".to_owned(),
        Some(cost) => format!("Cost: ${cost:.2} · "),
        None => String::new(),
    };
    let message = Message { source: description.details_link.clone(), shortened: is_shortened, ..Message::default() };
    cost + &render_inline(&message.format_footer(reference))
}

/// Lists in `description` each of `urls` that it lacks. `None` if it lacks none.
pub fn add_related_links(description: &str, urls: &[String]) -> Option<String> {
    let mut items = String::new();
    for url in urls.iter().filter_map(|url| encode_url(url)) {
        if !contains_url(description, &url) && !contains_url(&items, &url) {
            items += &format!("\n- <{url}>");
        }
    }
    if items.is_empty() {
        return None;
    }
    // Editing a description in a browser converts its line endings.
    let description = description.replace("\r\n", "\n");
    let heading = format!("{RELATED_HEADING}\n");
    Some(match (description.rsplit_once(&format!("\n{heading}")), description.rsplit_once("\n\n")) {
        (Some((before, list)), _) => format!("{before}\n{heading}{items}{list}"),
        (_, Some((before, footer))) if has_report_footer(footer, None) => {
            format!("{before}\n\n{heading}{items}\n\n{footer}")
        }
        _ => format!("{description}\n\n{heading}{items}"),
    })
}

/// The URL of pull request 1 is a prefix of that of pull request 12.
fn contains_url(text: &str, url: &str) -> bool {
    text.split(url).skip(1).any(|suffix| !suffix.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REFERENCE: &str = "0123456789ab";
    const FOOTER: &str = "Cost: $0.42 · Details: beckon runs show 7 · Beckon ref 0123456789ab";

    fn build_description() -> PullRequestDescription {
        PullRequestDescription {
            ticket_key: Some("SHOP-1".into()),
            ticket_url: Some("https://acme.example/browse/SHOP-1".into()),
            cause: Some("Totals were rounded twice.".into()),
            change: "Round once.".into(),
            checks: vec!["`cargo test` passed".into()],
            findings: vec!["Refunds are untested.".into()],
            cost: Some(0.42),
            details_link: "beckon runs show 7".into(),
        }
    }

    #[test]
    fn description_without_a_template_has_every_section() {
        let expected = format!(
            "Ticket: [SHOP-1](https://acme.example/browse/SHOP-1)\n\n## Cause\n\nTotals were rounded twice.\n\n\
             ## Change\n\nRound once.\n\n## Checks run\n\n- `cargo test` passed\n\n\
             ## Open findings\n\n- Refunds are untested.\n\n{FOOTER}"
        );
        assert_eq!(render_description(&build_description(), "", REFERENCE), expected);
    }

    #[test]
    fn template_sections_are_filled_and_the_rest_is_appended() {
        let template = "## Summary\r\n<!-- What changed? -->\r\n\r\n**Related issue**\r\n\r\nTesting\r\n---\r\n\
            ## Checklist\r\n- [ ] Docs\r\n\r\n/merge\r\n";
        let expected = format!(
            "## Summary\n<!-- What changed? -->\n\nRound once.\n\n**Related issue**\n\n\
             Ticket: [SHOP-1](https://acme.example/browse/SHOP-1)\n\nTesting\n---\n\n- `cargo test` passed\n\n\
             ## Checklist\n- [ ] Docs\n\n\u{2060}/merge\n\n## Cause\n\nTotals were rounded twice.\n\n\
             ## Open findings\n\n- Refunds are untested.\n\n{FOOTER}"
        );
        assert_eq!(render_description(&build_description(), template, REFERENCE), expected);
    }

    #[test]
    fn keyword_in_the_template_does_not_close_an_issue_that_the_agent_names() {
        let description = PullRequestDescription { change: "acme/shop#9".into(), ..build_description() };
        let markdown = render_description(&description, "## Summary\nFixes", REFERENCE);
        assert!(markdown.contains("F\u{2060}ixes\n\nacme/shop#9"), "{markdown}");
    }

    #[test]
    fn long_description_is_shortened_to_the_limit() {
        let long_text = "<*@".repeat(50_000);
        let description = PullRequestDescription {
            cause: Some(long_text.clone()),
            change: long_text.clone(),
            findings: vec![long_text; 10],
            ..build_description()
        };
        let markdown = render_description(&description, "", REFERENCE);
        assert!(markdown.chars().count() <= MAX_DESCRIPTION_CHARS);
        assert!(markdown.contains("`cargo test` passed") && markdown.contains("Shortened."));
    }

    #[test]
    fn related_links_are_added_once_before_the_footer() {
        let urls = ["https://host.example/a/b/pull/12".to_owned(), "https://host.example/a/b/pull/1".to_owned()];
        let linked = add_related_links(&format!("Text\n\n{FOOTER}"), &urls[..1]).unwrap();
        let linked = add_related_links(&linked, &urls).unwrap();
        assert_eq!(linked, format!("Text\n\n{RELATED_HEADING}\n\n- <{}>\n- <{}>\n\n{FOOTER}", urls[1], urls[0]));
        assert_eq!(add_related_links(&linked, &urls), None);
    }

    proptest! {
        #![proptest_config(crate::common::test_support::seeded_proptest_config())]

        #[test]
        fn any_template_keeps_the_content_and_has_no_quick_action(
            template in r"(## Summary|## Tests|\*\*Why\*\*|/merge|```|<!--|-->|---|- |> |é|\n|\n\n|\r|    ){0,20}",
        ) {
            let markdown = render_description(&build_description(), &template, REFERENCE);
            prop_assert!(!markdown.lines().any(|line| line.starts_with('/')), "{markdown}");
            prop_assert!(has_report_footer(&markdown, Some(REFERENCE)));
            for content in ["[SHOP-1]", "rounded twice", "Round once", "cargo test", "Refunds"] {
                prop_assert_eq!(markdown.matches(content).count(), 1, "{}", markdown);
            }
        }
    }
}
