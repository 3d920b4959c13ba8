//! OpenID Connect discovery, and the authorization code flow with PKCE.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_domain::providers::oidc::OidcConfig;
use beckon_net::{Client, Method};
use serde_json::Value;
use url::Url;

use crate::common::json::JsonExt;
use crate::common::rest::parse_lenient_response;
use crate::error::{CallError, CallResult};
use crate::signature;

const PROVIDER_NAME: &str = "The identity provider";
const CLOCK_SKEW_SECONDS: i64 = 60;

/// One sign-in, from the redirect to the provider to the exchange of its code.
pub struct AuthorizationFlow<'a> {
    pub net: &'a Client,
    pub connection: &'a Connection,
    pub redirect_uri: String,
    pub state: String,
    pub nonce: String,
    pub code_verifier: String,
}

/// Fetches the provider's discovery document, and checks that its `issuer` is the connection's `url`.
pub async fn discover(net: &Client, connection: &Connection) -> CallResult<Value> {
    let request = net.build_request(Method::GET, &format!("{}/.well-known/openid-configuration", connection.url))?;
    let metadata = parse_lenient_response(PROVIDER_NAME, &net.send(request).await?)?;
    let has_expected_issuer =
        metadata["issuer"].as_str().is_some_and(|issuer| issuer.trim_end_matches('/') == connection.url);
    require(has_expected_issuer, "the provider's discovery document has another issuer than the connection's url")?;
    Ok(metadata)
}

fn require(condition: bool, message: &str) -> CallResult<()> {
    condition.ok_or_else(|| CallError::Rejected(message.to_owned()))
}

fn get_endpoint(metadata: &Value, name: &str) -> CallResult<Url> {
    let is_secure = |url: &Url| url.scheme() == "https" || matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
    let url = metadata[name].as_str().and_then(|url| Url::parse(url).ok()).filter(is_secure);
    url.ok_or_else(|| CallError::Rejected(format!("the provider has no {name} on https")))
}

impl AuthorizationFlow<'_> {
    fn client_id(&self) -> &str {
        OidcConfig::new(self.connection).client_id
    }

    pub async fn build_authorization_url(&self) -> CallResult<String> {
        let mut url = get_endpoint(&discover(self.net, self.connection).await?, "authorization_endpoint")?;
        let digest = hex::decode(signature::sha256_hex(self.code_verifier.as_bytes())).unwrap_or_default();
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("scope", OidcConfig::new(self.connection).scopes),
            ("client_id", self.client_id()),
            ("redirect_uri", &self.redirect_uri),
            ("state", &self.state),
            ("nonce", &self.nonce),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(digest)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    /// Exchanges `code` for an ID token and returns its claims.
    ///
    /// The token's signature is not verified. It comes directly from the provider over TLS, which OpenID Connect Core
    /// 3.1.3.7 accepts instead.
    pub async fn exchange_code(&self, client_secret: &str, code: &str, now: Time) -> CallResult<Value> {
        let metadata = discover(self.net, self.connection).await?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &self.code_verifier),
        ];
        // RFC 6749 2.3.1 requires both credentials to be form-encoded.
        let form_encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let request = self
            .net
            .build_request(Method::POST, get_endpoint(&metadata, "token_endpoint")?.as_str())?
            .basic_auth(form_encode(self.client_id()), Some(form_encode(client_secret)))
            .form(&form);
        let response = parse_lenient_response(PROVIDER_NAME, &self.net.send(request).await?)?;
        let token = jsonwebtoken::dangerous::insecure_decode::<Value>(response["id_token"].str_or_empty())
            .map_err(|_| CallError::Rejected("the provider's response has no ID token".to_owned()))?;
        self.validate_claims(&token.claims, &metadata["issuer"], now)?;
        Ok(token.claims)
    }

    fn validate_claims(&self, claims: &Value, issuer: &Value, now: Time) -> CallResult<()> {
        require(claims["iss"] == *issuer, "the ID token is from another issuer")?;
        let has_audience = claims["aud"] == self.client_id() || claims["aud"] == Value::from([self.client_id()]);
        require(has_audience, "the ID token is for another application")?;
        let expiry_seconds = claims["exp"].as_i64().map(|seconds| seconds.saturating_add(CLOCK_SKEW_SECONDS));
        require(expiry_seconds > Some(now.millis() / 1000), "the ID token has expired")?;
        require(claims["nonce"] == *self.nonce, "the ID token is for another sign-in")
    }
}
