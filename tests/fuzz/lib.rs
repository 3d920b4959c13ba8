//! Fuzzes each of Beckon's parsers. None may panic or hang, and every parsed event must be storable.

mod teams_token;
mod webhook;

use std::sync::LazyLock;

use beckon_domain::authoring::apply_plan::{ApplyPlan, UnlistedResources};
use beckon_domain::authoring::config_file;
use beckon_domain::condition::Condition;
use beckon_domain::config::Config;
use beckon_domain::event::{Event, payload};
use beckon_domain::prompt_template::validate_prompt;
use beckon_domain::report::{Block, Message};
use beckon_domain::request::llm;
use beckon_domain::util::config_values::DurationSpec;
use beckon_domain::util::json::{exceeds_depth, from_yaml, measure_depth};
use beckon_domain::util::{payload_path, text};
use beckon_sources::markup::{markdown, mentions};
use serde_json::{Value, json};

use crate::webhook::CONNECTIONS;

/// The first byte of an input selects the parser.
const TEXT_SELECTOR: usize = 0;
const FILE_SELECTOR: usize = 1;
const TEAMS_TOKEN_SELECTOR: usize = 2;
/// This and the following values select a connection's webhook parser, in the order of [`CONNECTIONS`].
const FIRST_WEBHOOK_SELECTOR: usize = 3;

static CONFIG: LazyLock<Config> = LazyLock::new(config_file::build_default_config);

pub fn fuzz_input(input: &[u8]) {
    let Some((first, rest)) = input.split_first() else { return };
    match usize::from(*first) % (FIRST_WEBHOOK_SELECTOR + CONNECTIONS.len()) {
        TEXT_SELECTOR => fuzz_text(&String::from_utf8_lossy(rest)),
        FILE_SELECTOR => fuzz_config_file(rest),
        TEAMS_TOKEN_SELECTOR => _ = teams_token::fuzz_signed_request(rest),
        selector => webhook::fuzz_webhook(&CONNECTIONS[selector - FIRST_WEBHOOK_SELECTOR], rest),
    }
}

fn fuzz_config_file(bytes: &[u8]) {
    exceeds_depth(bytes, 3);
    let Ok(file) = serde_json::from_slice::<Value>(bytes) else { return };
    let serialized = file.to_string();
    let depth = measure_depth(&file);
    assert!(!exceeds_depth(serialized.as_bytes(), depth));
    assert!(depth == 0 || exceeds_depth(bytes, depth - 1));
    drop(ApplyPlan::build(&CONFIG, &file, UnlistedResources::Prune).into_config());
}

fn fuzz_text(input_text: &str) {
    markdown::parse_comment(String::new(), input_text);
    mentions::strip_bot_mentions(input_text, &["beckon"], |_| true);
    let blocks = vec![Block::Summary { title: None, text: input_text.to_owned() }];
    let message = Message { headline: text::to_single_line(input_text, 200), blocks, ..Message::default() };
    assert!(markdown::render(&message, "0123456789ab", "", 4000).contains("0123456789ab"));
    assert!(!text::to_single_line(input_text, 40).contains('\n'));
    for connection in CONNECTIONS.iter() {
        beckon_sources::parse_ticket_reference(connection, input_text);
    }
    drop(serde_json::from_value::<DurationSpec>(input_text.into()));
    drop(llm::parse_response::<Value>(input_text));
    drop(validate_prompt(input_text, &["area"]));
    let payload_fields = json!({"level": "error", "items": [{"n": 1}]});
    let event = Event { payload: Some(payload_fields.into()), ..Event::default() };
    if payload_path::validate_path("path", input_text).is_ok() {
        payload::get_path(payload::get_payload(&event), input_text);
    }
    drop(Condition::from(input_text.to_owned()).matches_event(&event));
    drop(from_yaml::<Value>(input_text));
}

/// Builds the initial corpus: valid inputs for each parser.
pub fn build_seeds() -> Vec<Vec<u8>> {
    let build_seed = |selector: usize, text: &str| [&[selector as u8], text.as_bytes()].concat();
    let comment = "@beckon {code}x{code} [~accountid:1] `@other`\n> quoted\nfix https://acme.example/browse/ENG-1";
    let texts = [
        comment,
        "1h 30m",
        "items.0.n",
        "payload.level == 'error' && payload.items.exists(i, i.n > 0)",
        "Fix {{ area }}.",
        "```json\n{\"a\": 1}\n```",
    ];
    let mut seeds = Vec::from(texts.map(|text| build_seed(TEXT_SELECTOR, text)));
    seeds.push(build_seed(FILE_SELECTOR, &build_config_file().to_string()));
    seeds.push(build_seed(TEAMS_TOKEN_SELECTOR, &teams_token::build_signed_seed().to_string()));
    for (index, connection) in CONNECTIONS.iter().enumerate() {
        let requests = webhook::build_seeds(connection, comment);
        seeds.extend(requests.iter().map(|request| build_seed(FIRST_WEBHOOK_SELECTOR + index, request)));
    }
    seeds.sort();
    seeds.dedup();
    seeds
}

fn build_config_file() -> Value {
    let triggers = json!([
        {"source": "cron", "cron": "0 9 * * 1-5", "timezone": "Europe/Oslo"},
        {"source": "cron", "at": "08:30", "days": ["monday"]},
        {"source": "generic", "where": {"level": "error"}},
        {"source": "jira", "title": "^Bug", "debounce": "5m"},
    ]);
    let rules = json!({"a": {"triggers": triggers, "action": {"kind": "workflow", "workflow": "fix"}}});
    json!({"workflows": {"fix": {"prompt": "Fix it."}}, "rules": rules})
}

#[test]
fn seeded_mutations_of_valid_inputs_cause_no_parser_panic() {
    let seeds = build_seeds();
    let mut random = fastrand::Rng::with_seed(7);
    assert!(seeds.len() > 30);
    for _ in 0..4000 {
        let mut input = random.choice(&seeds).unwrap().clone();
        let donor = random.choice(&seeds).unwrap();
        let splice_start = random.usize(1..input.len());
        let fragment_start = random.usize(..donor.len());
        let fragment = &donor[fragment_start..donor.len().min(fragment_start + random.usize(..12))];
        input.splice(splice_start..input.len().min(splice_start + random.usize(..12)), fragment.iter().copied());
        fuzz_input(&input);
    }
}
