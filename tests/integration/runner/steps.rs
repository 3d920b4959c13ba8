//! Built-in and TypeScript steps, on a real runner.

use beckon_tests::LoopbackServer;
use beckon_tests::fakes::server::to_text;
use serde_json::{Value, json};

use crate::harness::processes::{RunnerFixture, run_shell};

async fn run_steps(fixture: &RunnerFixture, directory: &std::path::Path, steps: Value) -> (String, String) {
    let job = fixture
        .run_job(json!({"steps": steps}), fixture.build_runner(&["--once", "--", "false"]).current_dir(directory))
        .await;
    (to_text(&job["state"]), to_text(&job["result"]["summary"]))
}

#[tokio::test]
async fn step_output_is_piped_to_the_next_step_and_inputs_are_not_evaluated() {
    let fixture = RunnerFixture::start().await;
    let steps = json!([
        {"run": "printf %s \"$BECKON_INPUT_WHAT\""}, {"run": "tr a-z A-Z; exit 1", "may_fail": true}, {"agent": true},
        {"call": "comment"}, {"run": "echo tidied"},
    ]);
    let workflow =
        json!({"prompt": "Go.", "inputs": [{"name": "what", "default": "$(touch pwned); x"}], "steps": steps});
    let job = fixture.run_job(workflow, &mut fixture.build_runner(&["--once", "--", "grep", "PWNED"])).await;
    assert_eq!(
        [&job["state"], &job["result"]["summary"], &job["result"]["outputs"][0]["body"]],
        ["needs_review", "$(TOUCH PWNED); X", "$(TOUCH PWNED); X"]
    );
    assert!(!fixture.server.home.path().join("pwned").exists());
}

#[tokio::test]
async fn long_output_is_piped_untruncated_or_fails_its_step() {
    let fixture = RunnerFixture::start().await;
    let home = fixture.server.home.path();
    let steps = json!([{"run": "seq 1 400000", "save": "all"}, {"run": "cmp - all && head -1 all"}]);
    assert_eq!(run_steps(&fixture, home, steps).await, ("succeeded".to_owned(), "1".to_owned()));
    let large_output_step = json!({"run": "head -c 17000000 /dev/zero | tr '\\0' '\\n'"});
    let (state, error_text) = run_steps(&fixture, home, json!([large_output_step, {"run": "cat"}])).await;
    assert!(state == "failed" && error_text.contains("over 16 MiB"), "{error_text}");
}

#[tokio::test]
async fn agent_can_neither_skip_tests_nor_publish_after_failing() {
    let fixture = RunnerFixture::start().await;
    let work = async |steps: Value, result: Value| {
        let command = ["--once", "--", "sh", "-c", r#"echo "$0" > "$BECKON_RESULT""#, &result.to_string()];
        fixture.run_job(json!({"prompt": "Go.", "steps": steps}), &mut fixture.build_runner(&command)).await
    };
    let job = work(json!([{"agent": true}, {"test": "false"}]), json!({"outcome": "resolved"})).await;
    assert_eq!(job["state"], "failed");
    let failure = json!({"verdict": "failed", "confidence": 0.9, "outputs": [{"kind": "comment", "body": "Done."}]});
    let job = work(json!([{"agent": true, "may_fail": true}, {"run": "true"}]), failure).await;
    assert_eq!((&job["state"], &job["result"]["outputs"]), (&json!("succeeded"), &Value::Null));
}

#[tokio::test]
async fn path_outside_the_checkout_is_rejected() {
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    run_shell(&repository, "ln -s /tmp out; ln -s ../../elsewhere dangling; git add .; git commit -qm Links").await;
    for (field, path) in [
        ("in", ".."),
        ("in", "out"),
        ("in", "/"),
        ("save", "src/../../a"),
        ("save", "out/a"),
        ("save", "dangling"),
        ("save", ".git"),
    ] {
        let (state, error_text) = run_steps(&fixture, &repository, json!([{"run": "true", field: path}])).await;
        let expected =
            if path == "dangling" { format!("cannot resolve the path `{path}`") } else { format!("`{path}` leads") };
        assert!(state == "failed" && error_text.contains(&expected), "{error_text}");
    }
    assert_eq!(
        run_steps(&fixture, &repository, json!([{"run": "cat a", "in": "src", "save": "src/b"}, {"run": "cat src/b"}]))
            .await
            .1,
        "one"
    );
}

#[tokio::test]
async fn test_conflict_worktree_and_timeout_steps_run_without_an_agent() {
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    let setup = "git checkout -qb other; echo two > src/a; git commit -qam Two; git checkout -q main
        printf 'test:\\n\\t@echo passed' > Makefile; git add .; git commit -qm Make";
    run_shell(&repository, setup).await;
    for (steps, state, expected_text) in [
        (json!([{"test": true}]), "succeeded", "passed"),
        (json!([{"conflicts": "other"}]), "succeeded", "merges cleanly"),
        (
            json!([{"run": "echo three > src/a"}, {"conflicts": "other"}]),
            "failed",
            "Step 2 failed: It conflicts with other in: src/a",
        ),
        (json!([{"worktree": "side"}]), "succeeded", "kept/side-4"),
        (json!([{"run": "sleep 60", "timeout": "1s"}, {"run": "true"}]), "failed", "limit of 1 seconds"),
    ] {
        let (actual_state, summary) = run_steps(&fixture, &repository, steps).await;
        assert!(actual_state == state && summary.contains(expected_text), "{actual_state}: {summary}");
    }
}

#[tokio::test]
async fn script_fetches_from_allowed_hosts_and_persists_its_cursor() {
    let fixture = RunnerFixture::start().await;
    let pages = LoopbackServer::start(
        axum::Router::new().fallback(async |uri: axum::http::Uri| axum::Json(json!({"last": uri.path() == "/3"}))),
    )
    .await;
    let script = r#"import type { Beckon } from "./beckon";
        enum Step { One = 1 }
        export default async function (beckon: Beckon) {
            let page: number = (await beckon.state.get<number>("page"))?.value ?? 0;
            while (!(await beckon.fetch(`${beckon.inputs.url}/${page += Step.One}`)).json().last && page < 4)
                beckon.log("read", page);
            await beckon.state.set("page", page);
            return { summary: `Up to ${page}.` };
        }"#;
    let (api, step) =
        (&fixture.server.api, json!({"script": script, "hosts": [pages.url.trim_start_matches("http://")]}));
    api.put("workflows/it", json!({"steps": [step], "inputs": [{"name": "url", "default": pages.url}]})).await;
    api.put(
        "rules/sync",
        json!({"triggers": [{"source": "manual"}], "action": {"kind": "workflow", "workflow": "it"}}),
    )
    .await;
    for (id, summary) in [(1, "Up to 3."), (2, "Up to 4.")] {
        api.post("rules/sync/trigger", json!({})).await;
        fixture.build_runner(&["--once", "--", "false"]).status().await.unwrap();
        assert_eq!(api.get(&format!("jobs/{id}")).await["result"]["summary"], summary);
    }
    assert_eq!(fixture.server.run(&["jobs", "logs", "1"]).await.unwrap(), "Step 1\nread 1\nread 2\n");
    let unlisted = format!("export default b => b.fetch('{}')", pages.url);
    for (script, error_text) in [
        (&*unlisted, "not among the step's `hosts`"),
        ("export default () => { for (;;); }", "limit of 2 seconds"),
        ("export default () => 'a'.repeat(2 ** 27)", "out of memory"),
        ("export default function again(): number { return again() + 1 }", "stack"),
        ("export default () => ({ verdict: 'fine' })", "not a result"),
    ] {
        let (state, summary) =
            run_steps(&fixture, fixture.server.home.path(), json!([{"script": script, "timeout": "2s"}])).await;
        assert!(state == "failed" && summary.contains(error_text), "{summary}");
    }
    let error = api
        .call("PUT", "workflows/it", json!({"steps": [{"script": "\nexport default (;"}]}))
        .await
        .expect_problem(422);
    assert!(error.starts_with("steps[0].script: line 2"), "{error}");
}

#[tokio::test]
async fn script_that_exhausts_a_resource_fails_only_its_step() {
    let fixture = RunnerFixture::start().await;
    let nest = "let value: any = []; for (let depth = 0; depth < 300000; depth++) value";
    for (script, expected) in [
        (format!("export default () => {{ {nest} = [value]; return value }}"), "Step 1 failed"),
        (format!("export default () => {{ {nest} = new Proxy(value, {{}}); return value.a.b }}"), "Step 1 failed"),
        ("export default () => JSON.parse('['.repeat(1e6))".to_owned(), "Step 1 failed"),
        ("export default () => String.fromCharCode(34).repeat(5 << 20)".to_owned(), "more than 16 MiB"),
        (
            "export default () => Array(2 ** 32 - 1).includes(1, 0) || /(a*)*b/.test('a'.repeat(99))".to_owned(),
            "limit of",
        ),
    ] {
        let timeout = if expected == "limit of" { "1s" } else { "5m" };
        let steps = json!([{"script": script, "timeout": timeout}]);
        let (state, summary) = run_steps(&fixture, fixture.server.home.path(), steps).await;
        assert!(state == "failed" && summary.contains(expected), "{script}: {summary}");
    }
}

#[tokio::test]
async fn script_process_crash_fails_only_its_step() {
    let fixture = RunnerFixture::start().await;
    fixture.server.api.put("workflows/it", json!({"steps": [{"script": "export default () => { for (;;); }"}]})).await;
    fixture.server.api.post("jobs", json!({"workflow": "it"})).await;
    let mut runner = fixture.build_runner(&["--once", "--", "false"]).spawn().unwrap();
    let script = format!(
        "until supervisor=$(pgrep -P {} -f __supervise) && engine=$(pgrep -P $supervisor); do sleep 0.02; done
        kill -ABRT $engine",
        runner.id().unwrap()
    );
    run_shell(fixture.server.home.path(), &script).await;
    assert!(runner.wait().await.unwrap().success());
    let summary = to_text(&fixture.server.api.get("jobs/1").await["result"]["summary"]);
    assert!(summary.contains("the script's process ended with signal: 6"), "{summary}");
}
