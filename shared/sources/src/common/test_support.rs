//! Helpers for this crate's unit tests.

use beckon_domain::providers::{Connection, Provider};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

pub fn seeded_proptest_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub fn build_connection(provider: Provider) -> Connection {
    serde_json::from_value(json!({"body": {"kind": provider, "url": "https://acme.example"}})).unwrap()
}
