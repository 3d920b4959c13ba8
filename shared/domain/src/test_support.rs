//! Builders shared by this crate's tests.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config as Proptest, RngSeed};
use serde_json::{Value, json};

use crate::Time;
use crate::config::Config;
use crate::config::resources::{Resource, Saved, Workflow};
use crate::delivery::Delivery;
use crate::event::{Actor, Comment, Event, Membership};
use crate::id::DeliveryId;
use crate::providers::{EventKind, Source};
use crate::ticket::{Named, Ticket};
use crate::util::validation::parse;

pub fn seeded_config() -> Proptest {
    Proptest { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Proptest::default() }
}

pub fn time_at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

pub fn build_named(id: &str, name: &str) -> Named {
    Named { id: id.to_owned(), name: name.to_owned(), aliases: Vec::new() }
}

pub fn put_resource<T: Resource>(config: &mut Config, name: &str, body: Value) {
    let spec: T = parse(body).unwrap();
    spec.validate(name, config).unwrap();
    *config = config.clone();
    T::get_map_mut(config).insert(name.to_owned(), Arc::new(Saved::next_version(name, None, spec, time_at(10))));
}

/// A configuration with the workflow `fix`.
pub fn build_config() -> Config {
    let mut config = Config::default();
    put_resource::<Workflow>(&mut config, "fix", json!({"role": "engineer", "prompt": "Fix it."}));
    config
}

pub fn build_ticket() -> Ticket {
    Ticket {
        site: "acme.example".to_owned(),
        id: "100".to_owned(),
        key: "ENG-1".to_owned(),
        project: Some(Named { aliases: vec!["Engineering".to_owned()], ..build_named("10", "ENG") }),
        issue_type: Some(build_named("1", "Bug")),
        status: Some(build_named("3", "To Do")),
        labels: vec!["backend".to_owned()],
        ..Ticket::default()
    }
}

pub fn build_event(kind: EventKind) -> Event {
    Event {
        key: kind.to_string(),
        kind,
        at: None,
        actor: Actor { account: build_named("u1", "Reporter"), membership: Membership::Member, trust_level: None },
        ticket: Some(build_ticket()),
        comment: (kind == EventKind::CommentAdded).then(Comment::default),
        ..Event::default()
    }
}

pub fn build_delivery(id: &str, event: &Event) -> Delivery {
    Delivery::new(DeliveryId::new(id), Source::Jira, "jira", time_at(20), Some(event.clone()))
}

pub fn generate_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2i64..3).prop_map(Value::from),
        Just(json!(1.5)),
        r#"[a"\\\[\]{},: é\n\x01]{0,4}"#.prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, |child| {
        prop_oneof![
            prop::collection::vec(child.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((r#"[ab0"]"#, child), 0..4).prop_map(Value::from_iter),
        ]
    })
}
