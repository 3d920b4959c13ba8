//! Finds the sections of a repository's pull request template that a description can fill.

use pulldown_cmark::{Event, Parser, Tag};

use crate::markup::markdown::WORD_JOINER;

const MAX_TEMPLATE_BYTES: usize = 20_000;

/// A part of a pull request's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Ticket,
    Cause,
    Change,
    Checks,
    Findings,
}

const SECTION_WORDS: [(Section, &str); 5] = [
    (Section::Ticket, "ticket tickets issue issues jira linear reference references link links fixes closes resolves"),
    (Section::Cause, "cause why motivation context background problem reason rationale purpose"),
    (Section::Change, "change changes changed description describe summary overview what solution fix approach"),
    (Section::Checks, "test tests tested testing checks verification verify verified validation validate validated qa"),
    (Section::Findings, "findings known limitations risk risks concerns caveats reviewer reviewers notes"),
];

/// Words that do not affect which section a heading names.
const IGNORED_WORDS: &str = "a additional an and any applicable are associated been brief did do does done for has \
    have how i if in is it linked locally made merge mr need needed number of open optional or performed plan pr \
    proposed pull related relevant request required root run s set special statement steps the these this to up was we \
    were which you your";

/// A template in which no line is a quick action.
#[derive(Default)]
pub struct Template {
    pub text: String,
    /// Each section that has a heading, with the offset in `text` at which the first such section ends. Ordered by
    /// offset.
    pub section_ends: Vec<(Section, usize)>,
}

impl Template {
    /// Returns an empty template if `source` exceeds [`MAX_TEMPLATE_BYTES`], or ends inside a code block or a comment
    /// that would absorb the text after it.
    pub fn parse(source: &str) -> Self {
        let disable_quick_action = |line: &str| {
            let is_command = line.strip_prefix('/').is_some_and(|name| name.starts_with(char::is_alphabetic));
            format!("{}{line}\n", if is_command { WORD_JOINER } else { "" })
        };
        let text: String = source.replace(['\r', '\u{feff}'], "").lines().map(disable_quick_action).collect();
        if text.len() > MAX_TEMPLATE_BYTES {
            return Self::default();
        }
        let boundaries = list_boundaries(&format!("{text}\n# End"));
        if boundaries.last().is_none_or(|boundary| boundary.offset <= text.len()) {
            return Self::default();
        }
        let mut section_ends = Vec::new();
        for [start, end] in boundaries.array_windows() {
            if let Some(section) = start.section
                && section_ends.iter().all(|(found, _)| *found != section)
            {
                section_ends.push((section, end.offset.min(text.len())));
            }
        }
        Self { text, section_ends }
    }

    pub fn has_section(&self, section: Section) -> bool {
        self.section_ends.iter().any(|(found, _)| *found == section)
    }
}

/// A heading or a horizontal rule, either of which ends the section before it.
struct Boundary {
    offset: usize,
    /// The section that it starts.
    section: Option<Section>,
}

/// A paragraph whose first line is bold counts as a heading. Nested blocks are ignored.
fn list_boundaries(markdown: &str) -> Vec<Boundary> {
    let mut boundaries = Vec::new();
    let mut depth = 0usize;
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        let first_line = markdown[range.clone()].lines().next().unwrap_or_default();
        let title = first_line.split("<!--").next().unwrap_or_default().trim();
        let is_boundary = match event {
            Event::Rule | Event::Start(Tag::Heading { .. }) => true,
            Event::Start(Tag::Paragraph) => title.starts_with("**") && title.trim_end_matches(':').ends_with("**"),
            _ => false,
        };
        if is_boundary && depth == 0 {
            boundaries.push(Boundary { offset: range.start, section: classify_heading(title) });
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    boundaries
}

/// `None` if `title` has any unknown word, as "Type of change" and "Breaking changes" do.
fn classify_heading(title: &str) -> Option<Section> {
    let title = title.to_lowercase();
    let is_listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_emoji_code = |token: &&str| token.starts_with(':') && token.ends_with(':');
    let sections: Vec<_> = title
        .split_whitespace()
        .filter(|token| !is_emoji_code(token))
        .flat_map(|token| token.split(|c: char| !c.is_alphabetic()))
        .filter(|word| !word.is_empty() && !is_listed(IGNORED_WORDS, word))
        .map(|word| SECTION_WORDS.iter().find(|(_, words)| is_listed(words, word)).map(|(section, _)| *section))
        .collect::<Option<_>>()?;
    // "What was tested" is about the checks, and "Description of the problem" about the cause.
    match sections[..] {
        _ if sections.contains(&Section::Checks) => Some(Section::Checks),
        [Section::Change, Section::Cause] if title.contains(" of ") => Some(Section::Cause),
        _ => sections.first().copied(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_are_classified_by_their_words() {
        for (title, expected) in [
            ("## :memo: Description", Some(Section::Change)),
            ("## What does this MR do and why?", Some(Section::Change)),
            ("### 2. Motivation and Context", Some(Section::Cause)),
            ("# Description of the problem", Some(Section::Cause)),
            ("**Which issue(s) this PR fixes**:", Some(Section::Ticket)),
            ("## How Has This Been Tested?", Some(Section::Checks)),
            ("## What was tested", Some(Section::Checks)),
            ("## Known issues", Some(Section::Findings)),
            ("## Type of change", None),
            ("## Breaking changes", None),
            ("## Test checklist", None),
            ("---", None),
        ] {
            assert_eq!(classify_heading(title), expected, "{title}");
        }
    }

    #[test]
    fn headings_in_code_comments_and_quotations_are_ignored() {
        let template = Template::parse("```\n## Summary\n```\n<!--\n## Testing\n-->\n> ## Cause\n");
        assert!(template.section_ends.is_empty() && !template.text.is_empty());
    }

    #[test]
    fn unterminated_or_oversized_template_is_dropped() {
        for source in ["## Summary\n```\n", "## Summary\n<!-- describe", &"a".repeat(MAX_TEMPLATE_BYTES)] {
            assert_eq!(Template::parse(source).text, "");
        }
    }
}
