//! The App: its JWT, installation tokens, permissions and webhook deliveries.

use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use beckon_domain::util::time::HOUR;
use serde_json::{Value, json};

use super::GitHub;
use super::json::build_repository;
use crate::fakes::server::{FakeRequest, FakeServer, HandlerResult, NOT_FOUND, TOKEN, Webhook, merge_json, to_text};

/// The manifest that the manual tells users to register, so that tests fail if it lacks a permission or an event.
pub static MANIFEST: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../../examples/apps/github.json")).unwrap());

static KEY_PAIR: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).unwrap());

fn is_granted(permissions: &Value, name: &str, is_write: bool) -> bool {
    permissions[name] == "write" || (!is_write && (permissions[name] == "read" || name == "metadata"))
}

impl GitHub {
    /// App routes require the App's JWT. All other routes require an installation token or a user's token.
    pub(super) fn has_valid_credential(&self, request: &FakeRequest<'_>) -> bool {
        if request.segments[0] != "app" && request.segments.last() != Some(&"installation") {
            return request.credential == TOKEN
                || self
                    .tokens
                    .iter()
                    .any(|(token, created_at, _)| token == request.credential && request.now < *created_at + HOUR);
        }
        let Some((signed, signature)) = request.credential.rsplit_once('.') else { return false };
        let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let claims: Value = serde_json::from_slice(&decode(signed.split('.').nth(1).unwrap())).unwrap();
        let remaining_seconds = claims["exp"].as_i64().unwrap() - request.now.millis() / 1000;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY_PAIR.public_key().as_ref());
        claims["iss"] == "1234"
            && (1..=600).contains(&remaining_seconds)
            && key.verify(signed.as_bytes(), &decode(signature)).is_ok()
    }

    /// A user's token has every permission. An installation token has those of its scope, or else the installation's.
    pub(super) fn has_permission(&self, token: &str, repository_name: &str, permission: &str, is_write: bool) -> bool {
        let Some((.., scope)) = self.tokens.iter().rfind(|(candidate, ..)| candidate == token) else {
            return token == TOKEN;
        };
        let is_this_repository = |name: &Value| name.as_str() == repository_name.rsplit('/').next();
        scope["repositories"].as_array().is_none_or(|names| names.iter().any(is_this_repository))
            && is_granted(scope.get("permissions").unwrap_or(&self.permissions), permission, is_write)
    }

    pub(super) fn handle_app_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        let installation = json!({"id": 9, "permissions": self.permissions});
        Ok(match (request.method, request.segments) {
            ("GET", ["app"]) => json!({"slug": "beckon-app"}),
            ("GET", ["app", "installations"]) => json!([installation]),
            ("GET", ["repos", owner, name, "installation"]) => {
                self.find_repository_index(&format!("{owner}/{name}"))?;
                installation
            }
            ("GET", ["installation", "repositories"]) => json!({
                "total_count": self.repositories.len(),
                "repositories": request.paginate(self.repositories.iter().map(build_repository)),
            }),
            ("POST", ["app", "installations", "9", "access_tokens"]) => {
                let mut requested = request.body["permissions"].as_object().into_iter().flatten();
                if !requested.all(|(name, level)| is_granted(&self.permissions, name, level == "write")) {
                    return Err((422, "The permissions requested are not granted to this installation."));
                }
                let token = format!("ghs_installation_{}", self.tokens.len());
                self.tokens.push((token.clone(), request.now, request.body.clone()));
                json!({"token": token, "expires_at": request.now + HOUR})
            }
            ("PATCH", ["app", "hook", "config"]) => {
                self.webhooks = vec![request.body.clone()];
                json!({})
            }
            ("GET", ["app", "hook", "deliveries"]) => {
                request.paginate(self.attempts.iter().rev().map(|(attempt, _)| attempt.clone()))
            }
            ("POST", ["app", "hook", "deliveries", id, "attempts"]) => {
                let attempt = self.attempts.iter().find(|(attempt, _)| to_text(&attempt["id"]) == *id);
                self.redeliveries.push(attempt.ok_or(NOT_FOUND)?.1.clone());
                json!({})
            }
            _ => return Err(NOT_FOUND),
        })
    }
}

impl FakeServer<GitHub> {
    pub fn build_app_connection(&self, extra_fields: Value) -> Value {
        let der = BASE64_STANDARD.encode(KEY_PAIR.as_der().unwrap().as_ref());
        let key = format!("-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----\n");
        let mut app = self.build_connection(merge_json(json!({"app_id": 1234, "private_key": key}), extra_fields));
        app.as_object_mut().unwrap().retain(|field, _| field != "token" && field != "account");
        app
    }

    /// Records a delivery attempt in the App's delivery log.
    pub fn log_delivery_attempt(&self, webhook: &Webhook, status: u16) {
        let mut state = self.lock_state();
        let attempt = json!({
            "id": state.attempts.len() + 1, "guid": webhook.body.to_string(), "delivered_at": self.now(),
            "status_code": status,
        });
        state.attempts.push((attempt, webhook.clone()));
    }
}
