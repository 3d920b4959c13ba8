//! A fake receiver of outbound webhooks and e-mail.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_engine::lock;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::LoopbackServer;

pub const SIGNING_SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSB0ZXN0cw==";

#[derive(Default)]
pub struct InboxState {
    /// The accepted webhooks, whose signatures have been verified.
    pub webhooks: Vec<Value>,
    /// The `webhook-id` of every delivery attempt.
    pub attempt_ids: Vec<String>,
    /// The HTTP statuses of the next responses, last first.
    pub next_statuses: Vec<u16>,
    /// The raw text of each e-mail.
    pub emails: Vec<String>,
}

pub struct Inbox {
    state: Arc<Mutex<InboxState>>,
    server: LoopbackServer,
    pub smtp_url: String,
}

impl Inbox {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<InboxState>>::default();
        let (webhook_state, smtp_state) = (state.clone(), state.clone());
        let handler =
            async move |headers: HeaderMap, body: String| receive_webhook(&mut lock(&webhook_state), &headers, &body);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let smtp_url = format!("smtp://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = serve_smtp_session(socket, &smtp_state).await;
            }
        });
        Self { state, server: LoopbackServer::start_intercepted(Router::new().fallback(handler)).await, smtp_url }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn lock_state(&self) -> MutexGuard<'_, InboxState> {
        lock(&self.state)
    }

    /// The `type` of each webhook.
    pub fn list_webhook_types(&self) -> Vec<Value> {
        self.lock_state().webhooks.iter().map(|webhook| webhook["type"].clone()).collect()
    }
}

fn receive_webhook(state: &mut InboxState, headers: &HeaderMap, body: &str) -> StatusCode {
    let header = |name: &str| headers[name].to_str().unwrap();
    let key = BASE64_STANDARD.decode(SIGNING_SECRET.trim_start_matches("whsec_")).unwrap();
    let message = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let expected =
        format!("v1,{}", BASE64_STANDARD.encode(crate::signing::compute_hmac_sha256(&key, message.as_bytes())));
    if !header("webhook-signature").split(' ').any(|signature| signature == expected) {
        return StatusCode::UNAUTHORIZED;
    }
    state.attempt_ids.push(header("webhook-id").to_owned());
    if let Some(status) = state.next_statuses.pop() {
        return StatusCode::from_u16(status).unwrap();
    }
    state.webhooks.push(serde_json::from_str(body).unwrap());
    StatusCode::NO_CONTENT
}

async fn serve_smtp_session(mut socket: TcpStream, state: &Mutex<InboxState>) -> std::io::Result<()> {
    let (reader, mut writer) = socket.split();
    let mut lines = BufReader::new(reader).lines();
    writer.write_all(b"220 ready\r\n").await?;
    while let Some(command) = lines.next_line().await? {
        if command == "DATA" {
            writer.write_all(b"354 go on\r\n").await?;
            let mut mail = String::new();
            while let Some(line) = lines.next_line().await?.filter(|line| line != ".") {
                mail.extend([&line, "\n"]);
            }
            lock(state).emails.push(mail);
        }
        writer.write_all(if command == "QUIT" { b"221 bye\r\n" } else { b"250 ok\r\n" }).await?;
    }
    Ok(())
}
