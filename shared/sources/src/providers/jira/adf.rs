//! Converts the Atlassian Document Format to the wiki markup that webhooks use, so both produce the same text.

use serde_json::Value;

pub fn to_wiki(document: &Value) -> String {
    let mut output = String::new();
    write_node(document, "", &mut output);
    output.trim_end().to_owned()
}

/// `bullets` is the marker of the enclosing lists, such as `*#`.
fn write_node(node: &Value, bullets: &str, output: &mut String) {
    let attribute = |name: &str| node["attrs"][name].as_str().unwrap_or_default();
    let mut wrap = |open: &str, bullets: &str, close: &str| {
        output.push_str(open);
        node["content"].as_array().into_iter().flatten().for_each(|child| write_node(child, bullets, output));
        output.push_str(close);
    };
    match node["type"].as_str().unwrap_or_default() {
        "paragraph" if bullets.is_empty() => wrap("", bullets, "\n\n"),
        "paragraph" | "taskItem" | "decisionItem" => wrap("", bullets, "\n"),
        "heading" => wrap(&format!("h{}. ", node["attrs"]["level"].as_u64().unwrap_or(1)), bullets, "\n\n"),
        "codeBlock" => wrap("{code}\n", bullets, "\n{code}\n\n"),
        "blockquote" => wrap("{quote}\n", bullets, "{quote}\n\n"),
        kind @ ("bulletList" | "orderedList") => {
            let marker = if kind == "bulletList" { '*' } else { '#' };
            wrap("", &format!("{bullets}{marker}"), if bullets.is_empty() { "\n" } else { "" });
        }
        "listItem" => wrap(&format!("{bullets} "), bullets, ""),
        "tableRow" => wrap("", bullets, "|\n"),
        "tableCell" | "tableHeader" => {
            wrap("|", bullets, "");
            output.truncate(output.trim_end().len());
        }
        "hardBreak" => output.push('\n'),
        "mention" => output.extend(["[~accountid:", attribute("id"), "]"]),
        "inlineCard" | "blockCard" | "embedCard" => output.push_str(attribute("url")),
        "emoji" | "status" => output.push_str(attribute("text")),
        "text" => write_text(node, output),
        _ => wrap("", bullets, ""),
    }
}

fn write_text(node: &Value, output: &mut String) {
    let text = node["text"].as_str().unwrap_or_default();
    let find_mark =
        |kind: &str| node["marks"].as_array().into_iter().flatten().find(|find_mark| find_mark["type"] == kind);
    match find_mark("link").and_then(|link| link["attrs"]["href"].as_str()) {
        _ if find_mark("code").is_some() => output.extend(["{{", text, "}}"]),
        Some(href) if href != text => output.extend(["[", text, "|", href, "]"]),
        _ => output.push_str(text),
    }
}
