//! Authentication, authorization and pages of the web console. `tests/browser` tests its pages in Chromium.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use beckon_domain::util::time::HOUR;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::jira::REPORTER;
use reqwest::redirect::Policy;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        viewer_and_cross_site_requests_cannot_modify_state;
    in_process:
        session_ends_on_token_revocation_expiry_or_sign_out[NonAtomicRequest],
        oidc_groups_determine_session_scope,
        overview_counts_events_per_day[BestEffortStatistics],
        job_page_shows_diff_during_review,
        overview_counts_running_jobs_behind_a_backlog,
        links_on_work_pages_open_before_and_after_their_rule_is_deleted,
        every_link_in_a_reply_opens_a_console_page,
}

/// An HTTP client that stores one cookie.
pub(super) struct Browser<'a>(&'a TestApp, String);

impl Browser<'_> {
    /// Returns the status code, and the redirect location or else the page.
    async fn send_request(&mut self, path: &str, form: &[(&str, &str)], site: &str) -> (u16, String) {
        let (client, url) = (
            reqwest::Client::builder().redirect(Policy::none()).no_proxy().build().unwrap(),
            format!("{}{path}", self.0.url),
        );
        let request = if form.is_empty() { client.get(url) } else { client.post(url).form(form) };
        let response = request.header("cookie", &self.1).header("sec-fetch-site", site).send().await.unwrap();
        let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap().to_owned());
        assert!(header("content-security-policy").unwrap().starts_with("default-src 'none'"));
        if let Some(cookie) = header("set-cookie") {
            assert!(cookie.contains("HttpOnly; SameSite=Lax"));
            self.1 = cookie.split(';').next().unwrap().to_owned();
        }
        let (status, location) = (response.status().as_u16(), header("location"));
        (status, location.unwrap_or(response.text().await.unwrap()))
    }

    pub(super) async fn get(&mut self, path: &str) -> (u16, String) {
        self.send_request(path, &[], "none").await
    }

    pub(super) async fn post(&mut self, path: &str, form: &[(&str, &str)]) -> u16 {
        let page = self.get("/rules").await.1;
        let token = page.split("name=\"_token\" value=\"").nth(1).unwrap().split('"').next().unwrap();
        self.send_request(path, &[form, &[("_token", token)]].concat(), "same-origin").await.0
    }
}

pub(super) async fn sign_in_with_token<'a>(app: &'a TestApp, name: &str, scope: &str) -> Browser<'a> {
    let (token, mut browser) =
        (app.post("tokens", json!({"name": name, "scope": scope})).await["token"].take(), Browser(app, String::new()));
    let form = [("token", token.as_str().unwrap()), ("next", "//elsewhere.example")];
    assert_eq!(browser.send_request("/sign-in", &form, "same-origin").await, (303, "/".to_owned()));
    browser
}

const PAUSE_FORM: [(&str, &str); 2] = [("_call", "PATCH settings"), ("paused:yaml", "true")];

async fn viewer_and_cross_site_requests_cannot_modify_state(app: &TestApp) {
    assert_eq!(Browser(app, String::new()).get("/tasks").await, (303, "/sign-in?next=%2Ftasks".to_owned()));
    let (mut viewer, mut admin) =
        (sign_in_with_token(app, "viewer", "viewer").await, sign_in_with_token(app, "admin", "admin").await);
    assert_eq!(viewer.post("/do", &PAUSE_FORM).await, 403);
    assert_eq!(viewer.post("/edit/agents", &[("name", "mine"), ("_step", "save")]).await, 422);
    assert_eq!(viewer.get("/tokens").await.0, 403);
    assert_eq!(admin.send_request("/do", &PAUSE_FORM, "same-origin").await.0, 403);
    assert_eq!(admin.send_request("/sign-in", &[("token", &app.token)], "cross-site").await.0, 403);
    assert_eq!((app.get("settings").await["paused"].take(), app.list_items("agents").await.len()), (json!(false), 0));

    assert_eq!(admin.post("/do", &PAUSE_FORM).await, 303);
    assert!(viewer.get("/").await.1.contains("The account is paused"));
    let agent = app.create_agent("builder", &[]).await;
    assert_eq!(viewer.send_request("/sign-in", &[("token", &agent.0.token)], "same-origin").await.0, 403);
}

async fn session_ends_on_token_revocation_expiry_or_sign_out(app: &TestApp) {
    let (mut revoked, mut signed_out, mut idle) = (
        sign_in_with_token(app, "a", "admin").await,
        sign_in_with_token(app, "b", "admin").await,
        sign_in_with_token(app, "c", "admin").await,
    );
    app.delete("tokens/a").await;
    let mut copy = Browser(app, signed_out.1.clone());
    signed_out.post("/sign-out", &[]).await;
    assert_eq!([revoked.get("/").await.0, copy.get("/").await.0, idle.get("/").await.0], [303, 303, 200]);
    app.advance_clock(HOUR * 12).await;
    assert_eq!(idle.get("/").await.0, 303);

    let link = format!(
        "/sign-in?code={}",
        app.server().engine("Api").sessions().create_sign_in_code(&app.token).await.unwrap()
    );
    assert_eq!([idle.get(&link).await.0, idle.get("/").await.0, copy.get(&link).await.0], [303, 200, 403]);
}

async fn oidc_groups_determine_session_scope(app: &TestApp) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (issuer, pending_grant) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new((String::new(), Value::Null))));
    let discovery_document = json!({
        "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"),
        "token_endpoint": format!("{issuer}/token"),
    });
    let shared = pending_grant.clone();
    let token = async move |headers: axum::http::HeaderMap, Form(form): Form<HashMap<String, String>>| {
        let (challenge, claims) = shared.lock().unwrap().clone();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, form["code_verifier"].as_bytes());
        assert_eq!((BASE64_URL_SAFE_NO_PAD.encode(digest), &*form["code"]), (challenge, "a-code"));
        assert_eq!(headers["authorization"], "Basic Y2xpZW50OnNlY3JldA==");
        let parts = [json!({"alg": "RS256"}), claims, json!("unread")]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        Json(json!({"id_token": parts.join(".")}))
    };
    let provider = Router::new()
        .route("/.well-known/openid-configuration", get(async move || Json(discovery_document)))
        .route("/token", post(token));
    tokio::spawn(axum::serve(listener, provider).into_future());
    let mut connection = json!({
        "kind": "oidc", "url": issuer, "app_id": "client", "token": "secret", "admins": ["ops"], "viewers": ["staff"],
    });
    app.put("connections/sso", connection.clone()).await;
    assert_eq!(app.post("connections/sso/test", json!({})).await["verified"], true);

    let sign_in = async |more: Value, state: Option<&str>| {
        let mut browser = Browser(app, String::new());
        let authorization_query: HashMap<_, _> =
            reqwest::Url::parse(&browser.get("/sign-in/oidc").await.1).unwrap().query_pairs().into_owned().collect();
        let claims = json!({
            "iss": issuer, "aud": "client", "exp": app.clock().now().millis() / 1000 + 300,
            "nonce": authorization_query["nonce"], "sub": "7", "groups": ["ops"],
        });
        *pending_grant.lock().unwrap() =
            (authorization_query["code_challenge"].clone(), beckon_tests::fakes::server::merge_json(claims, more));
        browser
            .get(&format!("/sign-in/callback?code=a-code&state={}", state.unwrap_or(&authorization_query["state"])))
            .await;
        browser
    };
    for invalid_claims in [
        json!({"groups": ["guests"]}),
        json!({"aud": "other"}),
        json!({"iss": "https://other.example"}),
        json!({"nonce": "old"}),
        json!({"exp": 1}),
    ] {
        assert_eq!(sign_in(invalid_claims.clone(), None).await.get("/").await.0, 303, "{invalid_claims}");
    }
    assert_eq!(sign_in(json!({}), Some("planted")).await.get("/").await.0, 303);
    assert_eq!(sign_in(json!({"groups": ["staff"]}), None).await.post("/do", &PAUSE_FORM).await, 403);
    let mut admin = sign_in(json!({"groups": ["staff", "ops"]}), None).await;
    assert_eq!(admin.post("/do", &PAUSE_FORM).await, 303);
    assert_eq!(app.list_field("audit?target=settings", "/who").await, ["oidc:7"]);

    app.advance_clock(HOUR).await;
    connection["admins"] = json!(["leads"]);
    app.put("connections/sso", connection).await;
    assert_eq!(admin.get("/").await.0, 303);
}

async fn overview_counts_events_per_day(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "ENG"})).await;
    let bug = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&bug).await;
    app.advance_clock(HOUR * 24).await;
    for event in [bug, app.jira.create_bug("OPS-1")] {
        app.deliver_jira_webhook(&event).await;
    }
    app.create_agent("builder", &["engineer"])
        .await
        .start_job()
        .await
        .complete(json!({"verdict": "succeeded", "cost": 0.5}))
        .await
        .expect_success();
    app.drain_queues().await;
    let days = app.server().engine("Api").daily_stats().list_daily_stats().await.unwrap();
    let counts: Vec<_> =
        days[12..].iter().map(|(_, day)| (day.events, day.started, day.skipped.len(), day.cost)).collect();
    assert_eq!(counts, [(1, 1, 0, 0.0), (2, 0, 1, 0.5)]);
}

async fn job_page_shows_diff_during_review(app: &TestApp) {
    app.connect_jira().await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    let lease = agent.start_job().await;
    let upload = agent.0.build_request("PUT", "agent/jobs/1/commits/diff?epoch=1").body("+let retry_count = 3;");
    ApiResponse::receive(upload).await.unwrap().expect_success();
    let commits =
        json!({"base": "a".repeat(40), "head": "b".repeat(40), "job": 1, "epoch": 1, "parts": 1, "changed": ["a.rs"]});
    let result =
        json!({"verdict": "succeeded", "outputs": [{"kind": "pull_request", "title": "Retry", "body": "Retries."}]});
    lease.send("complete", json!({"result": result, "observed": {"commits": commits}})).await.expect_success();
    assert_eq!(app.get("jobs/1").await["state"], "needs_review");

    let page = sign_in_with_token(app, "reviewer", "admin").await.get("/jobs/1").await.1;
    assert!(page.contains("Approve") && page.contains("<ins>+let retry_count = 3;"), "{page}");
}

async fn overview_counts_running_jobs_behind_a_backlog(app: &TestApp) {
    app.connect_jira().await;
    for _ in 0..102 {
        app.post("jobs", json!({"workflow": "fix"})).await;
    }
    app.create_agent("builder", &["engineer"]).await.start_job().await;
    let page = sign_in_with_token(app, "viewer", "viewer").await.get("/").await.1;
    let running_cell = page.split_once("/agents/builder").unwrap().1.split("</td>").nth(1).unwrap();
    assert!(running_cell.ends_with(">1"), "{running_cell}");
}

async fn every_link_in_a_reply_opens_a_console_page(app: &TestApp) {
    const PUBLIC_URL: &str = "https://beckon.example";
    app.connect_jira().await;
    app.update_settings(json!({"public_url": PUBLIC_URL, "reporting": {"acknowledged": "comment"}})).await;
    app.enable_requests("jira", json!({"projects": [{"connection": "jira", "key": "ENG"}]})).await;
    app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({"sync_status": false})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.complete_all_jobs().await;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "@beckon fix")).await;
    app.complete_all_jobs().await;

    let replies = app.jira.list_replies("ENG-1").concat();
    let is_path_character = |character: char| character.is_ascii_alphanumeric() || character == '/';
    let links = replies.split(PUBLIC_URL).skip(1).filter_map(|rest| rest.split(|c| !is_path_character(c)).next());
    let paths: BTreeSet<_> = links.collect();
    assert!(paths.contains("/requests/1") && paths.contains("/runs/1"), "{paths:?}");
    let mut browser = sign_in_with_token(app, "viewer", "viewer").await;
    for path in paths {
        assert_eq!(browser.get(path).await.0, 200, "{path}");
    }
}

async fn links_on_work_pages_open_before_and_after_their_rule_is_deleted(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.complete_all_jobs().await;
    let mut browser = sign_in_with_token(app, "admin", "admin").await;
    let mut assert_links_open = async |page_paths: &[&str]| {
        let mut links = BTreeSet::new();
        for path in page_paths {
            let (status, page) = browser.get(path).await;
            assert_eq!(status, 200, "{path}");
            let targets = page.split("href=\"/").skip(1).filter_map(|rest| rest.split(['"', '#']).next());
            links.extend(targets.map(|target| format!("/{}", target.replace("&amp;", "&"))));
        }
        for link in links {
            let (status, location) = browser.get(&link).await;
            assert!(status == 200 || (status == 303 && location.starts_with("/edit/")), "{link} returned {status}");
        }
    };
    assert_links_open(&["/", "/jobs/1", "/runs/1", "/rules/bugs"]).await;
    app.delete("rules/bugs").await;
    assert_links_open(&["/", "/jobs/1", "/runs/1"]).await;
}
