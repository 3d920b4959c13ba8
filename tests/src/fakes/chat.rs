//! Fakes of Slack, Teams and Microsoft's key and token services, on one server.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use axum::extract::{Form, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as B64, Engine};
use beckon_domain::Time;
use beckon_engine::lock;
use serde_json::{Value, json};

use crate::LoopbackServer;
use crate::api_client::{ApiClient, ApiResponse};

pub const SIGNING_SECRET: &str = "a-slack-signing-secret";
pub const APP_ID: &str = "11111111-aaaa-bbbb-cccc-000000000001";
pub const TENANT_ID: &str = "22222222-aaaa-bbbb-cccc-000000000002";
const BOT_TOKEN: &str = "a-bot-token";
const CLIENT_SECRET: &str = "a-client-secret";

static MICROSOFT_KEY_PAIR: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).unwrap());

#[derive(Default)]
pub struct ChatState {
    /// The posted messages, each with `channel`, `thread` and `text`.
    pub posts: Vec<Value>,
    /// When set, the next message is stored but the response has this HTTP status.
    pub next_post_status: Option<u16>,
    pub key_request_count: usize,
    message_count: u64,
}

type SharedState = State<Arc<Mutex<ChatState>>>;

pub struct FakeChat {
    state: Arc<Mutex<ChatState>>,
    server: LoopbackServer,
}

impl FakeChat {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<ChatState>>::default();
        let discovery = async |headers: HeaderMap| {
            Json(json!({"jwks_uri": format!("http://{}/keys", headers["host"].to_str().unwrap())}))
        };
        let routes = Router::new()
            .route("/slack/{method}", post(handle_slack_method))
            .route("/v1/.well-known/openidconfiguration", get(discovery))
            .route("/keys", get(get_signing_keys))
            .route(&format!("/{TENANT_ID}/oauth2/v2.0/token"), post(issue_token))
            .route("/emea/v3/conversations/{id}/activities", post(post_activity))
            .route("/emea/v3/conversations/{id}/members/{member}", get(get_member));
        Self { server: LoopbackServer::start_intercepted(routes.with_state(state.clone())).await, state }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, ChatState> {
        lock(&self.state)
    }

    pub fn get_last_post(&self) -> Value {
        self.lock_state().posts.last().cloned().unwrap_or_default()
    }

    pub fn build_slack_connection(&self, workspace: &str) -> Value {
        let url = format!("{}/slack", self.server.url);
        json!({
            "kind": "slack", "url": url, "token": BOT_TOKEN, "webhook_secret": SIGNING_SECRET, "workspace": workspace,
        })
    }

    pub fn build_teams_connection(&self, workspace: &str) -> Value {
        let url = &self.server.url;
        json!({
            "kind": "teams", "url": format!("{url}/teams"), "login_url": url, "token": CLIENT_SECRET,
            "app_id": APP_ID, "tenant_id": TENANT_ID, "workspace": workspace,
        })
    }

    fn allocate_id(&self) -> u64 {
        let mut state = self.lock_state();
        state.message_count += 1;
        state.message_count
    }

    /// A channel whose id starts with D is a direct message.
    pub fn build_slack_message(&self, user: &str, channel: &str, thread: Option<&str>, text: &str) -> Value {
        let kind = if channel.starts_with('D') { "im" } else { "channel" };
        let ts = format!("1799000000.{:06}", self.allocate_id());
        json!({
            "type": "event_callback", "team_id": "T1", "authorizations": [{"user_id": "UBECKON", "is_bot": true}],
            "event": {
                "type": "message", "user": user, "channel": channel, "channel_type": kind, "ts": ts,
                "thread_ts": thread, "text": text,
            },
        })
    }

    pub fn build_teams_mention(&self, user: &str, text: &str) -> Value {
        let bot = json!({"id": format!("28:{APP_ID}"), "name": "Beckon"});
        json!({
            "type": "message", "id": self.allocate_id().to_string(), "channelId": "msteams",
            "serviceUrl": format!("{}/emea/", self.server.url), "text": format!("<at>Beckon</at>&nbsp;{text}"),
            "from": {"id": format!("29:{user}"), "name": user, "aadObjectId": format!("aad-{user}")}, "recipient": bot,
            "conversation": {
                "id": "19:general@thread.tacv2;messageid=1", "conversationType": "channel", "tenantId": TENANT_ID,
            },
            "entities": [{"type": "mention", "text": "<at>Beckon</at>", "mentioned": bot}],
        })
    }
}

pub async fn send_slack(api: &ApiClient, body: &Value, now: Time) -> ApiResponse {
    let (body, timestamp) = (body.to_string(), (now.millis() / 1000).to_string());
    let digest = crate::signing::compute_hex_hmac_sha256(SIGNING_SECRET, format!("v0:{timestamp}:{body}").as_bytes());
    let signature = format!("v0={digest}");
    let request =
        api.build_anonymous_request("POST", "/hooks/slack/slack").header("x-slack-request-timestamp", timestamp);
    ApiResponse::receive(request.header("x-slack-signature", signature).body(body)).await.unwrap()
}

pub fn build_teams_claims(activity: &Value, now: Time) -> Value {
    let (now, service_url) = (now.millis() / 1000, &activity["serviceUrl"]);
    json!({
        "iss": "https://api.botframework.com", "aud": APP_ID, "nbf": now, "exp": now + 3600, "serviceurl": service_url,
    })
}

pub fn sign_teams_token(kid: &str, claims: &Value) -> String {
    let signed = [&json!({"alg": "RS256", "kid": kid}), claims].map(|part| B64.encode(part.to_string())).join(".");
    let mut signature = [0; 256];
    MICROSOFT_KEY_PAIR
        .sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
        .unwrap();
    format!("{signed}.{}", B64.encode(signature))
}

pub async fn send_teams(api: &ApiClient, activity: &Value, token: &str) -> ApiResponse {
    ApiResponse::receive(api.build_anonymous_request("POST", "/hooks/teams/teams").bearer_auth(token).json(activity))
        .await
        .unwrap()
}

fn store_post(state: &Mutex<ChatState>, post: Value) -> (StatusCode, Json<Value>) {
    let mut state = lock(state);
    super::interceptor::record_reply(&format!("chat {}", post["channel"]), &post);
    state.posts.push(post);
    let status = state.next_post_status.take().map_or(StatusCode::OK, |status| StatusCode::from_u16(status).unwrap());
    (status, Json(json!({"ok": true})))
}

async fn handle_slack_method(
    State(state): SharedState,
    Path(method): Path<String>,
    headers: HeaderMap,
    Form(form): Form<HashMap<String, String>>,
) -> (StatusCode, Json<Value>) {
    let response = match &*method {
        _ if headers["authorization"] != format!("Bearer {BOT_TOKEN}") => json!({"ok": false, "error": "invalid_auth"}),
        "auth.test" => json!({"ok": true, "user_id": "UBECKON", "user": "beckon"}),
        "users.info" => json!({"ok": true, "user": {"team_id": "T1", "is_restricted": form["user"] == "UGUEST"}}),
        "conversations.open" => json!({"ok": true, "channel": {"id": format!("D{}", form["users"])}}),
        "chat.postMessage" => {
            return store_post(
                &state,
                json!({
                    "channel": form["channel"], "thread": form.get("thread_ts"), "text": form["text"], "bot_id": "B1",
                }),
            );
        }
        "conversations.replies" | "conversations.history" => {
            let is_in_thread =
                |post: &&Value| post["channel"] == form["channel"] && post["thread"] == json!(form.get("ts"));
            json!({"ok": true, "messages": lock(&state).posts.iter().filter(is_in_thread).collect::<Vec<_>>()})
        }
        _ => json!({"ok": false, "error": "unknown_method"}),
    };
    (StatusCode::OK, Json(response))
}

async fn get_signing_keys(State(state): SharedState) -> Json<Value> {
    lock(&state).key_request_count += 1;
    // The modulus within the DER of a 2,048-bit key.
    let modulus = B64.encode(&MICROSOFT_KEY_PAIR.public_key().as_ref()[9..265]);
    let key = |kid, channel| json!({"kty": "RSA", "kid": kid, "n": modulus, "e": "AQAB", "endorsements": [channel]});
    Json(json!({"keys": [key("teams", "msteams"), key("other", "webchat")]}))
}

async fn issue_token(Form(form): Form<HashMap<String, String>>) -> Result<Json<Value>, StatusCode> {
    let is_authorized = form["client_id"] == APP_ID && form["client_secret"] == CLIENT_SECRET;
    is_authorized.then(|| Json(json!({"access_token": BOT_TOKEN, "expires_in": 3599}))).ok_or(StatusCode::UNAUTHORIZED)
}

async fn post_activity(
    State(state): SharedState,
    Path(id): Path<String>,
    headers: HeaderMap,
    Json(mut post): Json<Value>,
) -> (StatusCode, Json<Value>) {
    assert_eq!(headers["authorization"], format!("Bearer {BOT_TOKEN}"));
    post["channel"] = id.into();
    store_post(&state, post)
}

async fn get_member(Path((_, member)): Path<(String, String)>) -> Json<Value> {
    Json(json!({"tenantId": TENANT_ID, "userRole": if member == "29:Guest" { "guest" } else { "user" }}))
}
