//! Tests of Jira's webhook verification and parsing.

use beckon_domain::event::{Event, Membership};
use beckon_domain::providers::EventKind;
use http::HeaderMap;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::site::Site;
use super::webhook::{SIGNATURE_HEADER, parse, verify};
use super::{adf, wiki};

fn test_site() -> Site {
    Site { url: "https://acme.example/jira".to_owned(), name: "acme.example/jira".to_owned() }
}

fn update_body() -> Value {
    json!({
        "webhookEvent": "jira:issue_updated",
        "timestamp": 1_800_000_000_000_i64,
        "user": {"accountId": "u1", "displayName": "Reporter"},
        "issue": {"id": "100", "key": "ENG-1", "fields": {
            "project": {"id": "10", "key": "ENG"}, "labels": ["a", "b"], "assignee": null, "summary": "Broken",
        }},
        "changelog": {"id": 7, "items": [{"field": "Labels", "fromString": "a", "toString": "a b"}]},
        "comment": {"id": "55", "author": {"accountId": "u1"}, "body": "Done"},
    })
}

fn parse_events(body: &Value) -> Vec<Event> {
    parse(&test_site(), body.to_string().as_bytes()).unwrap().events
}

#[test]
fn signature_example_from_atlassian_docs_verifies() {
    let digest = "sha256=a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9";
    let headers = HeaderMap::from_iter([(SIGNATURE_HEADER.parse().unwrap(), digest.parse().unwrap())]);
    assert_eq!(verify("It's a Secret to Everybody", &headers, b"Hello World!"), Ok(()));
    assert!(verify("It's a Secret to Everybody", &headers, b"Hello World?").is_err());
    assert!(verify("It's a Secret to Everybody", &HeaderMap::new(), b"Hello World!").is_err());
}

#[test]
fn update_with_a_comment_produces_two_events() {
    let [comment, change] = &parse_events(&update_body())[..] else { panic!("expected two events") };
    assert_eq!((comment.kind, comment.key.as_str()), (EventKind::CommentAdded, "comment/55"));
    assert_eq!((change.kind, change.key.as_str()), (EventKind::IssueUpdated, "change/7"));
    assert_eq!(change.labels_added, ["b"]);
    assert_eq!(change.ticket.as_ref().unwrap().url, "https://acme.example/jira/browse/ENG-1");
}

#[test]
fn membership_depends_on_account_type_and_project_type() {
    let get_membership = |user: Value, project_type: &str| {
        let mut body = update_body();
        body["user"] = user;
        body["issue"]["fields"]["project"]["projectTypeKey"] = project_type.into();
        parse_events(&body)[1].actor.membership
    };
    let user = |kind: &str| json!({"accountId": "u1", "accountType": kind});
    assert_eq!(get_membership(user("atlassian"), "software"), Membership::Member);
    assert_eq!(get_membership(user("atlassian"), "service_desk"), Membership::Unknown);
    assert_eq!(get_membership(user("customer"), "service_desk"), Membership::Outsider);
    assert_eq!(get_membership(user("app"), "software"), Membership::Bot);
    assert_eq!(get_membership(Value::Null, "software"), Membership::Outsider);
}

#[test]
fn only_the_inward_issue_of_a_blocks_link_is_a_blocker() {
    let mut body = update_body();
    let other = |id: &str, category: &str| {
        json!({
            "id": id, "key": format!("ENG-{id}"), "fields": {"status": {"statusCategory": {"key": category}}},
        })
    };
    body["issue"]["fields"]["issuelinks"] = json!([
        {"type": {"name": "Blocks"}, "inwardIssue": other("2", "new")},
        {"type": {"name": "Blocks"}, "outwardIssue": other("3", "new")},
        {"type": {"name": "Relates"}, "inwardIssue": other("4", "new")},
        {"type": {"name": "Blocker", "inward": "is blocked by"}, "inwardIssue": other("5", "done")},
    ]);
    let blockers = parse_events(&body).remove(1).ticket.unwrap().blockers;
    assert_eq!(
        blockers.iter().map(|link| (&*link.key, link.closed)).collect::<Vec<_>>(),
        [("ENG-2", false), ("ENG-5", true)]
    );
}

#[test]
fn lone_surrogate_is_replaced_instead_of_failing_the_parse() {
    let body = update_body().to_string().replace("Broken", r"\ud83d\ude00 \\ud83d \ud83d");
    let ticket = parse(&test_site(), body.as_bytes()).unwrap().events.remove(0).ticket.unwrap();
    assert_eq!(ticket.summary, "😀 \\ud83d \u{fffd}");
}

#[test]
fn unsubscribed_event_types_are_ignored_regardless_of_shape() {
    assert_eq!(parse_events(&json!({"webhookEvent": "user_created", "user": "someone", "issue": 3})), []);
}

#[test]
fn mentions_in_code_and_quotes_are_ignored() {
    let quoted =
        ["{quote}X{quote}", "{code:java}X{code}", "{noformat}\nX", "bq. X", "> X", "{{X}}", "`X`", "```\nX\n```"];
    for form in quoted {
        assert_eq!(
            wiki::find_mentions(&form.replace('X', "@beckon [~accountid:1]")),
            wiki::Mentions::default(),
            "{form}"
        );
    }
    let mentions = wiki::find_mentions("{quote}[~x]{quote}[~accountId:712020:a-b] [~user.a] {{x}} @beckon");
    assert_eq!(mentions.account_ids, ["712020:a-b", "user.a"]);
    assert_eq!(mentions.handles, ["beckon"]);
}

#[test]
fn adf_converts_to_wiki_markup() {
    let paragraph = |nodes: Value| json!({"type": "paragraph", "content": nodes});
    let mention =
        |id: &str| paragraph(json!([{"type": "mention", "attrs": {"id": id}}, {"type": "text", "text": " go"}]));
    let document = json!({"type": "doc", "content": [
        {"type": "blockquote", "content": [mention("quoted")]},
        {"type": "bulletList", "content": [{"type": "listItem", "content": [mention("asked")]}]},
    ]});
    let text = adf::to_wiki(&document);
    assert!(text.ends_with("* [~accountid:asked] go"), "{text}");
    assert_eq!(wiki::find_mentions(&text).account_ids, ["asked"]);
}

#[test]
fn issue_keys_are_parsed_only_from_urls_of_the_same_site() {
    let key = |link| test_site().parse_issue_url(link);
    assert_eq!(key("https://acme.example/jira/browse/ENG-12?focused=1").as_deref(), Some("ENG-12"));
    assert_eq!(key("https://acme.example/jira/boards/1?selectedIssue=ENG-3").as_deref(), Some("ENG-3"));
    assert_eq!(key("https://acme.example.org/jira/browse/ENG-12"), None);
}

fn collect_pointers(value: &Value, prefix: String, collected: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, inner)| collect_pointers(inner, format!("{prefix}/{key}"), collected))
        }
        Value::Array(list) => list
            .iter()
            .enumerate()
            .for_each(|(index, inner)| collect_pointers(inner, format!("{prefix}/{index}"), collected)),
        _ => {}
    }
    collected.push(prefix);
}

proptest! {
    #![proptest_config(crate::common::test_support::seeded_proptest_config())]
    #[test]
    fn corrupted_body_produces_an_error_or_events_with_valid_ids(
        pointer_index: prop::sample::Index,
        replacement_index in 0usize..6,
    ) {
        let mut body = update_body();
        let mut all_pointers = Vec::new();
        collect_pointers(&body, String::new(), &mut all_pointers);
        let replacements = [json!(null), json!(7), json!("../x"), json!([]), json!({}), json!(true)];
        let pointer = pointer_index.get::<String>(&all_pointers);
        *body.pointer_mut(pointer).unwrap() = replacements[replacement_index].clone();
        for event in parse(&test_site(), body.to_string().as_bytes()).map(|parsed| parsed.events).unwrap_or_default() {
            let ticket = event.ticket.unwrap();
            prop_assert!(!ticket.id.is_empty() && !(event.key + &ticket.url).contains(".."));
        }
    }

    #[test]
    fn stripping_markup_never_creates_a_mention(parts in prop::collection::vec(
        prop::sample::select(
            &["{code}", "{quote}", "{{", "}}", "`", "\n", "é", "@", "beck", "on", "[~", "]", " "][..],
        ),
        0..30,
    )) {
        let body = parts.concat();
        let handles = wiki::find_mentions(&body).handles;
        prop_assert!(handles.iter().all(|handle| body.contains(&format!("@{handle}"))), "{body:?} gave {handles:?}");
    }
}
