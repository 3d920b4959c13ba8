//! Requests and reports in Slack and Teams.

use beckon_domain::Time;
use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::{Clock, SystemClock};
use beckon_tests::fakes::chat::*;
use beckon_tests::fakes::jira::TESTER;
use beckon_tests::fakes::llm::{FakeLlm, build_start_decision};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;
use crate::requests::conversations::{deliver_comment, set_request_policy, set_up_requests};

backend_tests! {
    all_backends:
        slack_mention_prompts_for_input_and_replies_in_thread[SingleModelCall],
        teams_mention_that_parses_as_an_answer_answers_the_question[SingleModelCall, AtMostOnceDelivery];
    in_process:
        slack_signature_is_verified_and_challenge_is_echoed,
        direct_message_needs_no_mention_and_playbook_needs_a_workspace_ticket[SingleModelCall],
        anyone_policy_excludes_guests,
        every_teams_token_claim_is_validated,
        chat_post_with_lost_response_is_not_duplicated[AtMostOnceDelivery],
        chat_post_answered_with_529_is_not_duplicated[AtMostOnceDelivery],
        reports_can_target_a_channel_and_the_requester[SingleModelCall],
}

fn get_current_time(app: &TestApp) -> Time {
    app.try_server().map_or_else(|| SystemClock.now(), |server| server.clock.now())
}

async fn connect_chats(app: &TestApp) -> (FakeChat, FakeLlm) {
    let (chats, model) = (FakeChat::start().await, set_up_requests(app, json!({})).await);
    assert_eq!(app.put("connections/slack", chats.build_slack_connection("shop")).await["status"]["verified"], true);
    assert_eq!(app.put("connections/teams", chats.build_teams_connection("shop")).await["status"]["verified"], true);
    app.put("people/tester", json!({"accounts": {"jira": TESTER.id, "slack": "U1", "teams": "aad-Tester"}})).await;
    (chats, model)
}

async fn get_last_decision(app: &TestApp) -> Value {
    app.drain_queues().await;
    app.get("requests?limit=1").await["items"][0]["decision"].take()
}

async fn deliver_slack_message(app: &TestApp, message: &Value) -> Value {
    send_slack(app, message, get_current_time(app)).await.expect_success();
    get_last_decision(app).await
}

async fn deliver_teams_activity(app: &TestApp, activity: &Value) -> Value {
    send_teams(app, activity, &sign_teams_token("teams", &build_teams_claims(activity, get_current_time(app))))
        .await
        .expect_success();
    get_last_decision(app).await
}

async fn slack_mention_prompts_for_input_and_replies_in_thread(app: &TestApp) {
    let (chats, model) = connect_chats(app).await;
    model.enqueue_completion(build_start_decision("workflow/deploy", &[]));
    let mut mention = chats.build_slack_message("U1", "C1", None, "<@UBECKON> ship it &amp; tell &lt;!channel&gt;");
    let thread = mention["event"]["ts"].as_str().unwrap().to_owned();
    assert_eq!(deliver_slack_message(app, &mention).await, "asked for an input");
    mention["event"]["type"] = "app_mention".into();
    deliver_slack_message(app, &mention).await;
    let mut bot_message = chats.build_slack_message("U1", "C1", Some(&thread), "production");
    bot_message["event"]["bot_id"] = "B1".into();
    for other in [
        bot_message,
        chats.build_slack_message("U2", "C1", Some(&thread), "production"),
        chats.build_slack_message("U1", "C1", None, "lunch?"),
    ] {
        assert_eq!(deliver_slack_message(app, &other).await, "asked for an input");
    }
    let answer = chats.build_slack_message("U1", "C1", Some(&thread), "<http://staging.example|staging.example>");
    assert_eq!(deliver_slack_message(app, &answer).await, "answered: input → started Deploy (queued job)");
    let started = chats.get_last_post()["text"].to_string();
    assert!(
        started.contains("<@U1> ▶ Deploy")
            && started.contains("&lt;!channel&gt;")
            && started.contains("env: staging.example"),
        "{started}"
    );
    app.complete_all_jobs().await;
    let posts = chats.lock_state().posts.clone();
    assert_eq!(posts.iter().map(|post| &post["thread"]).collect::<Vec<_>>(), [&thread; 3].map(String::as_str));
    assert!(posts[2]["text"].to_string().contains("✓ Deploy"));
}

async fn teams_mention_that_parses_as_an_answer_answers_the_question(app: &TestApp) {
    let (chats, model) = connect_chats(app).await;
    model.lock_state().default_completion =
        Some(json!({"decision": "choose", "options": ["workflow/deploy", "workflow/qa"]}));
    assert_eq!(
        deliver_teams_activity(app, &chats.build_teams_mention("Tester", "look at it")).await,
        "asked: 2 options"
    );
    assert_eq!(
        deliver_teams_activity(app, &chats.build_teams_mention("Tester", "no, check it")).await,
        "asked: 2 options"
    );
    assert_eq!(
        deliver_teams_activity(app, &chats.build_teams_mention("Tester", "2")).await,
        "answered: option → started QA Pass (queued job)"
    );
    let post = chats.get_last_post();
    assert_eq!(
        [&post["channel"], &post["entities"][0]["mentioned"]["id"]],
        ["19:general@thread.tacv2;messageid=1", "29:Tester"]
    );
    assert!(post["text"].as_str().unwrap().starts_with("<at>Tester</at> ▶ QA Pass"));
}

async fn slack_signature_is_verified_and_challenge_is_echoed(app: &TestApp) {
    connect_chats(app).await;
    let check = json!({"type": "url_verification", "challenge": "abc"});
    assert_eq!(send_slack(app, &check, get_current_time(app)).await.expect_success()["challenge"], "abc");
    assert!(
        send_slack(app, &check, get_current_time(app) + 6 * MINUTE).await.expect_problem(401).contains("5 minutes")
    );
    app.put("connections/slack", json!({"kind": "slack", "webhook_secret": "another", "token": null})).await;
    app.advance_clock(MINUTE).await;
    assert!(send_slack(app, &check, get_current_time(app)).await.expect_problem(401).contains("signing secret"));
}

async fn direct_message_needs_no_mention_and_playbook_needs_a_workspace_ticket(app: &TestApp) {
    let (chats, _model) = connect_chats(app).await;
    app.jira.create_bug("OPS-1");
    let send_message =
        async |text| deliver_slack_message(app, &chats.build_slack_message("U1", "D1", None, text)).await;
    assert_eq!(send_message("quick fix").await, "asked for an input");
    assert_eq!(
        send_message("OPS-1").await,
        "answered: input → failed: I found no ticket OPS-1 in this workspace's projects."
    );
    send_message("quick fix").await;
    assert_eq!(app.get("requests/1").await["person"]["name"], "tester");
    assert_eq!(
        deliver_slack_message(app, &chats.build_slack_message("U1", "D1", Some("1.1"), "ENG-1")).await,
        "answered: input → started Quick Fix (in the task pool)"
    );
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"; 2]);
    assert!(chats.get_last_post()["text"].to_string().contains("✓ Quick Fix on ENG-1: resolved"));
}

async fn anyone_policy_excludes_guests(app: &TestApp) {
    let (chats, _model) = connect_chats(app).await;
    assert_eq!(
        deliver_slack_message(app, &chats.build_slack_message("U2", "D2", None, "QA Pass")).await,
        "refused: not_linked"
    );
    set_request_policy(app, json!({"who": "anyone", "workflows": ["qa"]})).await;
    assert_eq!(
        deliver_slack_message(app, &chats.build_slack_message("UGUEST", "D3", None, "QA Pass")).await,
        "refused: not_listed"
    );
    assert_eq!(
        deliver_teams_activity(app, &chats.build_teams_mention("Guest", "QA Pass")).await,
        "refused: not_listed"
    );
    assert_eq!(app.list_items("jobs").await, EMPTY);
    deliver_slack_message(app, &chats.build_slack_message("U2", "D2", None, "QA Pass")).await;
    deliver_teams_activity(app, &chats.build_teams_mention("Member", "QA Pass")).await;
    assert_eq!(app.list_items("jobs").await.len(), 2);
}

async fn every_teams_token_claim_is_validated(app: &TestApp) {
    let (chats, _model) = connect_chats(app).await;
    let activity = chats.build_teams_mention("Tester", "QA Pass");
    let (claims, seconds) =
        (build_teams_claims(&activity, get_current_time(app)), get_current_time(app).millis() / 1000);
    let sign_with_claim = |name: &str, value: Value| {
        let mut claims = claims.clone();
        claims[name] = value;
        sign_teams_token("teams", &claims)
    };
    let valid_token = sign_teams_token("teams", &claims);
    let token_with_wrong_signature = format!(
        "{}.{}",
        sign_with_claim("extra", 1.into()).rsplit_once('.').unwrap().0,
        valid_token.rsplit_once('.').unwrap().1
    );
    for (token, problem) in [
        ("nothing".to_owned(), "no Bot Framework token"),
        (token_with_wrong_signature, "signature"),
        (sign_with_claim("iss", "https://elsewhere.example".into()), "issuer"),
        (sign_with_claim("aud", "another-app".into()), "audience"),
        (sign_with_claim("exp", (seconds - 301).into()), "expired"),
        (sign_with_claim("nbf", (seconds + 301).into()), "not valid yet"),
        (sign_with_claim("serviceurl", "https://elsewhere.example".into()), "serviceUrl"),
        (sign_teams_token("other", &claims), "endorsed"),
        (sign_teams_token("unknown", &claims), "unknown key"),
    ] {
        assert!(send_teams(app, &activity, &token).await.expect_problem(401).contains(problem), "{problem}");
    }
    let mut other_tenant_activity = activity.clone();
    other_tenant_activity["conversation"]["tenantId"] = "another".into();
    assert!(send_teams(app, &other_tenant_activity, &valid_token).await.expect_problem(401).contains("tenant"));
    app.drain_queues().await;
    assert_eq!(app.list_items("deliveries").await, EMPTY);
    assert_eq!(chats.lock_state().key_request_count, 1);
    send_teams(app, &activity, &sign_with_claim("exp", (seconds - 299).into())).await.expect_success();
}

async fn chat_post_with_lost_response_is_not_duplicated(app: &TestApp) {
    assert_status_is_an_unknown_outcome(app, 504).await;
}

async fn chat_post_answered_with_529_is_not_duplicated(app: &TestApp) {
    assert_status_is_an_unknown_outcome(app, 529).await;
}

/// Slack and Teams each store a post and respond with `status`. Neither post may be repeated.
async fn assert_status_is_an_unknown_outcome(app: &TestApp, status: u16) {
    let (chats, _model) = connect_chats(app).await;
    chats.lock_state().next_post_status = Some(status);
    deliver_slack_message(app, &chats.build_slack_message("U1", "C1", None, "<@UBECKON> QA Pass")).await;
    chats.lock_state().next_post_status = Some(status);
    deliver_teams_activity(app, &chats.build_teams_mention("Tester", "QA Pass")).await;
    app.advance_clock(10 * MINUTE).await;
    assert_eq!(chats.lock_state().posts.len(), 2);
    assert_eq!(app.get("requests/1").await["reports"][0]["state"], "sent");
    assert_eq!(app.get("requests/2").await["reports"][0]["state"], "failed", "Teams cannot be read back");
}

async fn reports_can_target_a_channel_and_the_requester(app: &TestApp) {
    let (chats, _model) = connect_chats(app).await;
    let done = json!([{"channel": {"connection": "slack", "id": "C9"}}, {"dm": {"connection": "slack"}}]);
    app.update_settings(json!({"reporting": {"done": done}})).await;
    deliver_comment(app, TESTER, "@beckon QA Pass").await;
    app.complete_all_jobs().await;
    assert_eq!(chats.lock_state().posts.iter().map(|post| &post["channel"]).collect::<Vec<_>>(), ["C9", "DU1"]);
}
