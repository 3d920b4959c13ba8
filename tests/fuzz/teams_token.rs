//! Fuzzes the verification of the Bot Framework JWT on Teams webhooks, with a key pair that is generated per process.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use beckon_domain::Time;
use beckon_domain::providers::{Connection, Source};
use beckon_sources::ProviderCache;
use beckon_sources::traits::{TokenError, TokenRequest};
use http::HeaderMap;
use serde_json::{Value, json};

const ISSUER: &str = "https://api.botframework.com";
const APP_ID: &str = "beckon-app";
const TENANT_ID: &str = "acme";
/// Never requested, because [`CACHE`] has its keys.
const LOGIN_URL: &str = "http://127.0.0.1";
const NOW_SECONDS: i64 = 1_800_000_000;
const CLOCK_SKEW_SECONDS: i64 = 300;

static KEY_PAIR: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).expect("a key pair can be generated"));
static CONNECTION: LazyLock<Connection> = LazyLock::new(|| {
    let body = json!({"kind": "teams", "app_id": APP_ID, "tenant_id": TENANT_ID, "login_url": LOGIN_URL});
    serde_json::from_value(json!({"body": body})).expect("the fixture is a valid connection")
});
static CACHE: LazyLock<ProviderCache> = LazyLock::new(|| {
    // The modulus within the DER encoding of a 2,048-bit key.
    let modulus = BASE64_URL_SAFE_NO_PAD.encode(&KEY_PAIR.public_key().as_ref()[9..265]);
    let key = json!({"kid": "teams", "n": modulus, "e": "AQAB", "endorsements": ["msteams"]});
    let cache = ProviderCache::default();
    cache.preload_signing_keys(LOGIN_URL, &json!({"keys": [key]}), get_now());
    cache
});

fn get_now() -> Time {
    Time::from_millis(NOW_SECONDS * 1000)
}

/// No input has the private key, so every request must be rejected.
pub fn fuzz_unsigned_request(headers: &HeaderMap, body: &[u8]) {
    assert!(!is_accepted(headers, body), "a token without a valid signature was accepted");
}

/// Signs the `claims` in `input` and sends them with its `activity`. Returns whether the request was accepted.
pub fn fuzz_signed_request(input: &[u8]) -> bool {
    let Ok(input) = serde_json::from_slice::<Value>(input) else { return false };
    let authorization = format!("Bearer {}", sign_token(&input["claims"]));
    let headers = HeaderMap::from_iter([(http::header::AUTHORIZATION, authorization.parse().expect("it is Base64"))]);
    let accepted = is_accepted(&headers, input["activity"].to_string().as_bytes());
    if accepted {
        assert_valid(&input["claims"], &input["activity"]);
    }
    accepted
}

fn assert_valid(claims: &Value, activity: &Value) {
    let contains = |claim: &Value, expected: &str| {
        claim == expected || claim.as_array().is_some_and(|values| values.iter().any(|value| value == expected))
    };
    assert!(contains(&claims["iss"], ISSUER), "wrong issuer: {claims}");
    assert!(contains(&claims["aud"], APP_ID), "wrong audience: {claims}");
    assert!(claims["exp"].as_i64() >= Some(NOW_SECONDS - CLOCK_SKEW_SECONDS), "expired: {claims}");
    assert!(claims["nbf"].as_i64() <= Some(NOW_SECONDS + CLOCK_SKEW_SECONDS), "not valid yet: {claims}");
    assert_eq!(activity["channelId"], "msteams");
    let normalize_url = |url: &Value| url.as_str().expect("a URL is a string").trim_end_matches('/').to_lowercase();
    assert_eq!(normalize_url(&claims["serviceurl"]), normalize_url(&activity["serviceUrl"]));
    let tenant_id = activity["conversation"]["tenantId"].as_str().or(activity["channelData"]["tenant"]["id"].as_str());
    assert_eq!(tenant_id.map(str::to_ascii_lowercase).as_deref(), Some(TENANT_ID));
}

fn is_accepted(headers: &HeaderMap, body: &[u8]) -> bool {
    let source = beckon_sources::get_webhook_source(Source::Teams).expect("Teams receives webhooks");
    let verifier = source.as_token_verifier().expect("Teams authenticates with a token");
    let net = beckon_net::Client::default();
    let request = TokenRequest { net: &net, cache: &CACHE, connection: &CONNECTION, headers, body, now: get_now() };
    match pin!(verifier.verify_token(request)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(())) => true,
        Poll::Ready(Err(TokenError::Rejected(_))) => false,
        Poll::Ready(Err(TokenError::KeysUnavailable(_))) | Poll::Pending => panic!("the input caused a key fetch"),
    }
}

/// The header and the claims of a JWT.
fn encode_signing_input(claims: &Value) -> String {
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": "teams"});
    [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

fn sign_token(claims: &Value) -> String {
    let signing_input = encode_signing_input(claims);
    let mut signature = vec![0; KEY_PAIR.public_modulus_len()];
    KEY_PAIR
        .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signing_input.as_bytes(), &mut signature)
        .expect("the token can be signed");
    format!("{signing_input}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// A valid input for [`fuzz_signed_request`].
pub fn build_signed_seed() -> Value {
    json!({
        "claims": {
            "iss": ISSUER,
            "aud": APP_ID,
            "nbf": NOW_SECONDS,
            "exp": NOW_SECONDS + 3600,
            "serviceurl": "https://acme.example/",
        },
        "activity": {
            "type": "message",
            "id": "1",
            "channelId": "msteams",
            "serviceUrl": "https://acme.example",
            "from": {"id": "a", "aadObjectId": "b"},
            "recipient": {"id": "bot"},
            "text": "<at>Beckon</at> fix &amp; go",
            "conversation": {"id": "c;messageid=1", "tenantId": TENANT_ID},
            "channelData": {"tenant": {"id": TENANT_ID}},
            "entities": [{"type": "mention", "text": "<at>Beckon</at>", "mentioned": {"id": "bot"}}],
        },
    })
}

/// A webhook request that is valid except for its token's signature.
pub fn build_unsigned_seed() -> String {
    let seed = build_signed_seed();
    let signature = BASE64_URL_SAFE_NO_PAD.encode([1; 256]);
    format!("authorization: Bearer {}.{signature}\n\n{}", encode_signing_input(&seed["claims"]), seed["activity"])
}

#[test]
fn signed_seed_is_accepted_until_any_checked_field_is_wrong() {
    assert!(fuzz_signed_request(build_signed_seed().to_string().as_bytes()));
    for (pointer, wrong_value) in [
        ("/claims/iss", json!("https://other.example")),
        ("/claims/aud", json!("other-app")),
        ("/claims/exp", json!(NOW_SECONDS - CLOCK_SKEW_SECONDS - 1)),
        ("/claims/nbf", json!(NOW_SECONDS + CLOCK_SKEW_SECONDS + 1)),
        ("/claims/serviceurl", json!("https://other.example")),
        ("/activity/channelId", json!("webchat")),
        ("/activity/conversation/tenantId", json!("other")),
    ] {
        let mut input = build_signed_seed();
        *input.pointer_mut(pointer).unwrap() = wrong_value;
        assert!(!fuzz_signed_request(input.to_string().as_bytes()), "{pointer}");
    }
}
