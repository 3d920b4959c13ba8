//! Verifies the Bot Framework JWT on a Teams webhook against Microsoft's public keys.

use std::sync::Arc;

use beckon_domain::Time;
use beckon_domain::providers::teams::TeamsConfig;
use beckon_domain::util::time::{HOUR, days};
use beckon_net::Method;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use crate::common::cache::{Jwk, SigningKeys};
use crate::common::json::{self, JsonExt};
use crate::common::rest::parse_lenient_response;
use crate::error::CallResult;
use crate::traits::{TokenError, TokenRequest};

pub const ISSUER: &str = "https://api.botframework.com";
const CLOCK_SKEW_SECONDS: i64 = 300;

pub async fn verify_token(request: TokenRequest<'_>) -> Result<(), TokenError> {
    const NO_TOKEN: TokenError = TokenError::Rejected("the request has no Bot Framework token");
    let authorization = request.headers.get("authorization").and_then(|value| value.to_str().ok());
    let token = authorization.and_then(|value| value.strip_prefix("Bearer ")).ok_or(NO_TOKEN)?;
    let key_id = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid).ok_or(NO_TOKEN)?;
    let keys = get_signing_keys(request, &key_id).await.map_err(TokenError::KeysUnavailable)?;
    let key = keys.find(&key_id).ok_or(TokenError::Rejected("the token is signed with an unknown key"))?;
    let config = TeamsConfig::new(request.connection);
    let claims = decode_claims(config, key, token).map_err(TokenError::Rejected)?;
    validate_lifetime(&claims, request.now).map_err(TokenError::Rejected)?;
    let activity = json::parse_webhook_body(request.body).unwrap_or_default();
    validate_activity(config, key, &claims, &activity).map_err(TokenError::Rejected)
}

/// Keys are refetched daily. An unknown `key_id` refetches them at most hourly, so that unauthenticated requests
/// cannot cause unlimited fetches.
async fn get_signing_keys(request: TokenRequest<'_>, key_id: &str) -> CallResult<Arc<SigningKeys>> {
    let TokenRequest { net, cache, connection, now, .. } = request;
    let login_url = TeamsConfig::new(connection).login_url.unwrap_or("https://login.botframework.com");
    if let Some(keys) = cache.get_signing_keys(login_url) {
        let ttl = if keys.find(key_id).is_some() { days(1) } else { HOUR };
        if now < keys.fetched_at + ttl {
            return Ok(keys);
        }
    }
    let get_json =
        async |url: &str| parse_lenient_response("Microsoft", &net.send(net.build_request(Method::GET, url)?).await?);
    let metadata = get_json(&format!("{login_url}/v1/.well-known/openidconfiguration")).await?;
    let key_set = get_json(metadata["jwks_uri"].str_or_empty()).await?;
    let keys = Arc::new(SigningKeys::from_key_set(&key_set, now));
    cache.insert_signing_keys(login_url, keys.clone());
    Ok(keys)
}

/// Checks the token's signature, issuer and audience.
fn decode_claims(config: TeamsConfig<'_>, key: &Jwk, token: &str) -> Result<Value, &'static str> {
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_issuer(&[ISSUER]);
    validation.set_audience(&[config.client_id]);
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    // `validate_lifetime` checks this against the engine's clock.
    validation.validate_exp = false;
    let public_key =
        DecodingKey::from_rsa_components(&key.n, &key.e).map_err(|_| "the token's key is not a valid RSA key")?;
    let token = jsonwebtoken::decode::<Value>(token, &public_key, &validation)
        .map_err(|_| "the token has the wrong signature, issuer or audience; check app_id")?;
    Ok(token.claims)
}

fn validate_lifetime(claims: &Value, now: Time) -> Result<(), &'static str> {
    let now_seconds = now.millis() / 1000;
    let is_unexpired = claims["exp"].as_i64().is_some_and(|expiry| now_seconds - CLOCK_SKEW_SECONDS <= expiry);
    is_unexpired.ok_or("the token has expired")?;
    let has_started = claims["nbf"].as_i64().is_none_or(|start| start <= now_seconds + CLOCK_SKEW_SECONDS);
    has_started.ok_or("the token is not valid yet")
}

/// Checks that `activity` is from Teams, from the connection's tenant, and the one that the token was issued for.
fn validate_activity(config: TeamsConfig<'_>, key: &Jwk, claims: &Value, activity: &Value) -> Result<(), &'static str> {
    const CHANNEL_ID: &str = "msteams";
    (activity["channelId"] == CHANNEL_ID).ok_or("the activity is not from Teams")?;
    let is_endorsed = key.endorsements.as_ref().is_none_or(|channels| channels.iter().any(|id| id == CHANNEL_ID));
    is_endorsed.ok_or("the token's key is not endorsed for Teams")?;

    let normalize_url = |url: &Value| url.as_str().map(|url| url.trim_end_matches('/').to_lowercase());
    let claimed_url = normalize_url(&claims["serviceurl"]);
    let has_claimed_url = claimed_url.is_some() && claimed_url == normalize_url(&activity["serviceUrl"]);
    has_claimed_url.ok_or("the activity's serviceUrl is not the one in its token")?;

    let tenant_id = activity["conversation"]["tenantId"].as_str().or(activity["channelData"]["tenant"]["id"].as_str());
    let is_same_tenant = tenant_id.is_some_and(|tenant_id| tenant_id.eq_ignore_ascii_case(config.tenant_id));
    is_same_tenant.ok_or("the activity is from another tenant; check tenant_id")
}
