//! Finds mentions in Jira wiki markup.

use std::collections::BTreeSet;

use crate::common::MAX_NAMES;
use crate::markup::mentions;

#[derive(Debug, Default, PartialEq)]
pub struct Mentions {
    pub account_ids: Vec<String>,
    pub handles: Vec<String>,
}

/// Finds the account mentions and `@` handles in `body`, outside code and quotations.
pub fn find_mentions(body: &str) -> Mentions {
    let text = strip_code_and_quotes(body);
    let ids = text.split("[~").skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let ids = ids.map(|id| match id.split_once(':') {
        Some((prefix, id)) if prefix.eq_ignore_ascii_case("accountid") => id,
        _ => id,
    });
    let mut account_ids = BTreeSet::new();
    for id in ids.filter(|id| (1..=255).contains(&id.len()) && !id.contains('\n')) {
        if account_ids.insert(id) && account_ids.len() == MAX_NAMES {
            break;
        }
    }
    Mentions {
        account_ids: account_ids.into_iter().map(str::to_owned).collect(),
        handles: mentions::find_handles(&text),
    }
}

/// Also strips Markdown fences, backticks and `>` quotations, which users type in Jira with the same intent.
fn strip_code_and_quotes(body: &str) -> String {
    let outside = strip_blocks(body);
    let unquoted =
        outside.lines().filter(|line| !["bq.", ">"].iter().any(|prefix| line.trim_start().starts_with(prefix)));
    unquoted.map(|line| strip_spans(&strip_spans(line, "{{", "}}"), "`", "`") + "\n").collect()
}

/// An unclosed block extends to the end of the text, as Jira renders it.
fn strip_blocks(mut rest: &str) -> String {
    const BLOCKS: [(&str, &str); 6] = [
        ("{code}", "{code}"),
        ("{code:", "{code}"),
        ("{noformat}", "{noformat}"),
        ("{noformat:", "{noformat}"),
        ("{quote}", "{quote}"),
        ("```", "```"),
    ];
    let find_block_at = |text: &str, index: usize| BLOCKS.into_iter().find(|(open, _)| text[index..].starts_with(open));
    let mut output = String::new();
    while let Some((index, (open, close))) =
        rest.match_indices(['{', '`']).find_map(|(index, _)| Some((index, find_block_at(rest, index)?)))
    {
        output.extend([&rest[..index], "\n"]);
        rest = rest[index + open.len()..].split_once(close).map_or("", |(_, after)| after);
    }
    output + rest
}

fn strip_spans(mut rest: &str, open: &str, close: &str) -> String {
    let mut output = String::new();
    while let Some((before, after)) =
        rest.split_once(open).and_then(|(before, inside)| Some((before, inside.split_once(close)?.1)))
    {
        output.extend([before, " "]);
        rest = after;
    }
    output + rest
}
