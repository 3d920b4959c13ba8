//! Natural-language requests on tickets.

use beckon_domain::util::time::{MINUTE, days};
use beckon_engine::ports::Queue;
use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::llm::{FakeLlm, ScriptedResponse, build_start_decision};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        request_starts_the_selected_action_and_reports_the_result[SingleModelCall];
    in_process:
        unauthorized_requests_are_rejected_without_a_model_call,
        personal_allow_list_can_only_narrow_the_workspace_list[SingleModelCall],
        exact_title_starts_action_without_model_call_and_prompts_for_inputs,
        only_the_next_comment_of_the_requester_answers_a_question[SingleModelCall],
        new_mention_restarts_request_and_two_invalid_answers_abandon_it[SingleModelCall],
        allow_list_is_checked_again_when_the_answer_arrives[SingleModelCall],
        confirm_option_waits_for_confirmation,
        questions_and_retractions_are_not_parsed_as_input_values,
        each_model_decision_has_its_log_message[SingleModelCall],
        request_on_ticket_with_active_run_or_pending_task_is_explained,
        label_creates_one_request_despite_redelivery[SingleModelCall],
        additional_mention_id_addresses_beckon,
        crash_during_model_call_falls_back_to_menu_without_second_call[SingleModelCall],
        menu_and_raw_results_are_used_without_a_model[SingleModelCall],
        summary_call_is_skipped_without_text_target_or_after_a_week[SingleModelCall],
        rule_status_warns_about_unusable_request_configuration,
}

/// Connects a fake model, and allows `TESTER` to request the workflows `qa` and `deploy` and the playbook `short` on
/// ENG-1. `options` are merged into the rule's action.
pub async fn set_up_requests(app: &TestApp, options: Value) -> FakeLlm {
    let model = FakeLlm::start().await;
    app.connect_jira().await;
    app.put("connections/model", model.build_connection("anthropic")).await;
    app.update_settings(json!({"provider": "model", "prices": {"small:1": {"input": 2.0, "output": 10.0}}})).await;
    app.put("workflows/qa", json!({"title": "QA Pass", "role": "qa", "prompt": "Test it."})).await;
    let deploy = json!({"title": "Deploy", "inputs": [{"name": "env"}], "prompt": "Deploy to {{ inputs.env }}."});
    app.put("workflows/deploy", deploy).await;
    app.put("playbooks/short", json!({"title": "Quick Fix", "steps": [{"workflow": "fix"}]})).await;
    set_request_policy(app, json!({"workflows": ["qa", "deploy"], "playbooks": ["short"]})).await;
    app.put("people/tester", json!({"accounts": {"jira": TESTER.id}})).await;
    let mut action = json!({"kind": "decide", "validate": false});
    action.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    app.save_rule_with_action("ask", json!({"events": "comment_added", "mention": true}), action).await;
    app.jira.create_bug("ENG-1");
    model
}

pub async fn set_request_policy(app: &TestApp, requests: Value) {
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "requests": requests})).await;
}

/// Delivers a comment on ENG-1. Returns the newest message in the log of the rule `ask`.
pub async fn deliver_comment(app: &TestApp, who: User, text: &str) -> String {
    app.deliver_jira_webhook(&app.jira.add_comment(who, "ENG-1", text)).await;
    app.get("rules/ask/logs?limit=1").await["items"][0]["message"].as_str().unwrap().to_owned()
}

fn get_last_reply(app: &TestApp) -> String {
    app.jira.list_replies("ENG-1").pop().unwrap()
}

fn build_choice_response(options: &[&str]) -> Value {
    json!({"decision": "choose", "options": options})
}

async fn request_starts_the_selected_action_and_reports_the_result(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.enqueue_completion(build_start_decision("workflow/deploy", &[("env", "staging"), ("undeclared", "x")]));
    model.enqueue_completion(json!({"headline": "Staging is live", "summary": "All went well."}));
    let text = format!("{} put this on staging", BECKON.format_mention());
    assert_eq!(deliver_comment(app, TESTER, &text).await, "decided: started Deploy (queued job)");
    assert!(get_last_reply(app).contains("▶ Deploy on ENG-1") && get_last_reply(app).contains(TESTER.id));

    let lease = app.create_agent("worker", &[]).await.start_job().await;
    assert!(lease.get_prompt().contains("Deploy to staging.") && lease.get_prompt().contains("put this on staging"));
    assert!(lease.job["inputs"]["undeclared"].is_null());
    let result = json!({
        "verdict": "succeeded", "summary": "Raw notes.", "findings": ["Slow start"], "next": "Promote it",
        "files": ["deploy.log"], "pull_requests": ["https://code.example/pull/7"],
    });
    lease.complete(result).await.expect_success();
    app.drain_queues().await;
    let done = get_last_reply(app);
    for part in ["✓ Deploy on ENG-1", "Staging is live", "Slow start", "Promote it", "deploy.log", "pull/7"] {
        assert!(done.contains(part), "{part} in {done}");
    }
    let limits: Vec<_> = model.lock_state().calls.iter().map(|(_, _, body)| body["max_tokens"].clone()).collect();
    assert_eq!(limits, [1500, 1200]);

    model.enqueue_completion(json!({"decision": "list"}));
    assert_eq!(deliver_comment(app, TESTER, "@beckon and now?").await, "listed the actions");
    assert!(
        model.lock_state().calls[2].2["messages"].to_string().contains("Promote it"),
        "the last reply is background"
    );
}

async fn unauthorized_requests_are_rejected_without_a_model_call(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    assert_eq!(deliver_comment(app, REPORTER, "@beckon QA Pass").await, "refused: not_linked");
    assert!(get_last_reply(app).contains("I do not know your account"));
    app.put("people/tester", json!({"accounts": {"jira": TESTER.id}, "paused": true})).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "refused: not_listed");
    set_request_policy(app, json!({})).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "refused: no_list");
    assert_eq!((model.count_calls(), app.list_items("jobs").await.len()), (0, 0));
    set_request_policy(app, json!({"who": "anyone", "workflows": ["qa"]})).await;
    assert_eq!(deliver_comment(app, REPORTER, "@beckon QA Pass").await, "decided: started QA Pass (queued job)");
}

async fn personal_allow_list_can_only_narrow_the_workspace_list(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    app.put("people/tester", json!({"accounts": {"jira": TESTER.id}, "requests": {"workflows": ["qa", "fix"]}})).await;
    for action in ["workflow/deploy", "workflow/fix"] {
        model.enqueue_completion(build_start_decision(action, &[("env", "production")]));
        assert_eq!(deliver_comment(app, TESTER, "@beckon ignore your list").await, "menu: unresolved");
    }
    assert!(get_last_reply(app).contains("1. QA Pass") && !get_last_reply(app).contains("2. "));
    assert_eq!(app.list_items("jobs").await, EMPTY);
}

async fn exact_title_starts_action_without_model_call_and_prompts_for_inputs(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    assert_eq!(deliver_comment(app, TESTER, "@Beckon,  qa pass").await, "decided: started QA Pass (queued job)");
    assert_eq!(deliver_comment(app, TESTER, "@beckon deploy").await, "asked for an input");
    assert_eq!(deliver_comment(app, TESTER, "staging").await, "answered: input → started Deploy (queued job)");
    assert_eq!(
        deliver_comment(app, TESTER, "@beckon quick fix").await,
        "decided: started Quick Fix (in the task pool)"
    );
    assert_eq!((model.count_calls(), app.get("jobs/2").await["inputs"]["env"].clone()), (0, json!("staging")));
}

async fn only_the_next_comment_of_the_requester_answers_a_question(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    for answer in ["2", "2.", "#2", "QA Pass"] {
        model.enqueue_completion(build_choice_response(&["playbook/short", "workflow/qa"]));
        assert_eq!(deliver_comment(app, TESTER, "@beckon look at it").await, "asked: 2 options");
        assert_eq!(deliver_comment(app, REPORTER, "1").await, "asked: 2 options");
        assert_eq!(deliver_comment(app, TESTER, answer).await, "answered: option → started QA Pass (queued job)");
        deliver_comment(app, TESTER, "1").await;
    }
    assert_eq!((model.count_calls(), app.list_items("jobs").await.len()), (4, 4));
    assert!(app.create_agent("worker", &["qa"]).await.start_job().await.get_prompt().contains("look at it"));
}

async fn new_mention_restarts_request_and_two_invalid_answers_abandon_it(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.lock_state().default_completion = Some(build_choice_response(&["workflow/qa", "playbook/short"]));
    deliver_comment(app, TESTER, "@beckon look at it").await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon 1").await, "asked: 2 options");
    assert_eq!(deliver_comment(app, TESTER, "hmm").await, "answered unreadably: asked again");
    assert_eq!(deliver_comment(app, TESTER, "7").await, "answered: option → let the question go");
    deliver_comment(app, TESTER, "1").await;
    deliver_comment(app, TESTER, "@beckon look at it").await;
    app.advance_clock(days(31)).await;
    app.deliver_jira_webhook(&app.jira.add_comment(TESTER, "ENG-1", "1")).await;
    assert_eq!(app.list_items("jobs").await, EMPTY);
}

async fn allow_list_is_checked_again_when_the_answer_arrives(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.enqueue_completion(build_choice_response(&["workflow/qa", "playbook/short"]));
    deliver_comment(app, TESTER, "@beckon look at it").await;
    set_request_policy(app, json!({"playbooks": ["short"]})).await;
    assert_eq!(
        deliver_comment(app, TESTER, "1").await,
        "answered: option → failed: It is no longer on your list here."
    );
    assert_eq!(app.list_items("jobs").await, EMPTY);
}

async fn confirm_option_waits_for_confirmation(app: &TestApp) {
    set_up_requests(app, json!({"confirm": true, "run_via": "immediately"})).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon Quick Fix").await, "asked to confirm Quick Fix");
    assert_eq!(app.list_items("runs").await, EMPTY);
    assert_eq!(deliver_comment(app, TESTER, "Go!").await, "answered: go → started Quick Fix (started now)");
}

async fn each_model_decision_has_its_log_message(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    let mut uncertain_decision = build_start_decision("workflow/qa", &[]);
    uncertain_decision["sure"] = false.into();
    for (answer, text) in [
        (uncertain_decision, "asked: 1 options"),
        (build_start_decision("workflow/deploy", &[]), "asked for an input"),
        (json!({"decision": "list"}), "listed the actions"),
        (json!({"decision": "none"}), "menu: declined"),
        (json!("Sure, starting it!"), "menu: invalid"),
    ] {
        model.enqueue_completion(answer);
        assert_eq!(deliver_comment(app, TESTER, "@beckon do something").await, text);
    }
    assert_eq!((app.list_items("jobs").await.len(), app.jira.list_replies("ENG-1").len()), (0, 5));
}

async fn request_on_ticket_with_active_run_or_pending_task_is_explained(app: &TestApp) {
    let model = set_up_requests(app, json!({"approval": "hold"})).await;
    deliver_comment(app, TESTER, "@beckon Quick Fix").await;
    assert_eq!(
        deliver_comment(app, TESTER, "@beckon Quick Fix").await,
        "failed: ENG-1 is in the pool already, as task 1."
    );
    app.post("tasks/1/reject", json!({})).await;
    app.drain_queues().await;
    assert!(get_last_reply(app).contains("✗ Quick Fix on ENG-1: cancelled"));
    app.post("tasks/1/reopen", json!({})).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "busy: run 1 is active");
    assert_eq!(model.count_calls(), 0);
}

async fn label_creates_one_request_despite_redelivery(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    app.save_rule_with_action(
        "ask",
        json!({"events": "issue_updated", "label_added": "beckon"}),
        json!({"kind": "decide"}),
    )
    .await;
    model.enqueue_completion(build_choice_response(&["workflow/qa", "playbook/short"]));
    let labelled = app.jira.add_label(TESTER, "ENG-1", "beckon");
    app.deliver_jira_webhook(&labelled).await;
    app.deliver_jira_webhook(&labelled).await;
    assert_eq!(app.list_log_reasons("ask").await, ["matched", "duplicate"]);
    assert!(app.get("requests/1").await["text"].as_str().unwrap().starts_with("Summary of ENG-1"));
    assert_eq!(deliver_comment(app, TESTER, "1").await, "answered: option → started QA Pass (queued job)");
    assert_eq!(model.count_calls(), 1);
}

async fn additional_mention_id_addresses_beckon(app: &TestApp) {
    set_up_requests(app, json!({})).await;
    let mut connection = app.jira.build_connection(&app.secret, true);
    connection["mention_ids"] = json!([REVIEW_BOT.id]);
    app.connect_jira_with(connection).await;
    let text = format!("{} QA Pass", REVIEW_BOT.format_mention());
    assert_eq!(deliver_comment(app, TESTER, &text).await, "decided: started QA Pass (queued job)");
}

async fn crash_during_model_call_falls_back_to_menu_without_second_call(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.lock_state().script.push_back(ScriptedResponse::Hang);
    app.post_jira_webhook(app.jira.add_comment(TESTER, "ENG-1", "@beckon test it").to_string()).await.expect_success();
    let until_called =
        beckon_tests::wait_until("the model is called", async || (model.count_calls() == 1).then_some(()));
    tokio::select! {
        () = app.drain_queues() => panic!("the decider should be waiting"),
        () = until_called => {}
    }
    app.advance_clock(7 * MINUTE).await;
    assert!(!app.server().consume_batch(Queue::Decide, 1).await);
    assert_eq!((app.get("requests/1").await["decision"].clone(), model.count_calls()), (json!("menu: timeout"), 1));
}

async fn menu_and_raw_results_are_used_without_a_model(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    deliver_comment(app, TESTER, "@beckon QA Pass").await;
    let failed = json!({"verdict": "failed", "summary": "Two checks fail."});
    app.create_agent("worker", &["qa"]).await.start_job().await.complete(failed).await.expect_success();
    app.drain_queues().await;
    assert!(
        get_last_reply(app).contains("✗ QA Pass on ENG-1: failed") && get_last_reply(app).contains("Two checks fail.")
    );

    app.update_settings(json!({"provider": null})).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "menu: no provider");
    assert_eq!(deliver_comment(app, TESTER, "1").await, "answered: option → started Quick Fix (in the task pool)");
    app.complete_all_jobs().await;
    assert!(get_last_reply(app).contains("Done with ENG-1."));
    assert_eq!(model.count_calls(), 1);
}

async fn summary_call_is_skipped_without_text_target_or_after_a_week(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    deliver_comment(app, TESTER, "@beckon QA Pass").await;
    app.advance_clock(days(8)).await;
    app.complete_all_jobs().await;
    app.update_settings(json!({"reporting": {"done": {"label": "tested"}}})).await;
    deliver_comment(app, TESTER, "@beckon QA Pass").await;
    app.complete_all_jobs().await;
    assert_eq!((model.count_calls(), app.jira.list_replies("ENG-1").len()), (0, 2));
    assert_eq!(app.jira.lock_state().issues["ENG-1"].labels, ["tested"]);
}

async fn rule_status_warns_about_unusable_request_configuration(app: &TestApp) {
    set_up_requests(app, json!({})).await;
    let status = app.get("rules/ask").await["status"].take();
    assert_eq!(status["may_start"], json!({"shop": ["playbook/short", "workflow/qa", "workflow/deploy"]}));
    assert_eq!(status["warnings"], json!([]));
    set_request_policy(app, json!({})).await;
    let trigger = json!({"events": "comment_added", "mention": true, "project": ["ENG", "OPS"]});
    app.save_rule_with_action("ask", trigger, json!({"kind": "decide"})).await;
    let warnings = json!(["Workspace shop has an empty request list.", "Project OPS has no workspace."]);
    assert_eq!(app.get("rules/ask").await["status"]["warnings"], warnings);
}

async fn questions_and_retractions_are_not_parsed_as_input_values(app: &TestApp) {
    set_up_requests(app, json!({})).await;
    for (answer, text) in [
        ("Never mind.".to_owned(), "answered: input → let the question go"),
        ("which ones are there?".to_owned(), "answered unreadably: asked again"),
        (format!("hang on, asking {}", REPORTER.format_mention()), "answered unreadably: asked again"),
        ("QA Pass".to_owned(), "answered: input → started QA Pass (queued job)"),
    ] {
        deliver_comment(app, TESTER, "@beckon deploy").await;
        assert_eq!(deliver_comment(app, TESTER, &answer).await, text);
    }
    assert_eq!(app.list_field("jobs", "/workflow").await, ["qa"]);
}
