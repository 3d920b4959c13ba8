//! `beckon eval`: grades the server's model on a file of labelled requests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use beckon_api_types::requests::{ModelEvaluation, ModelEvaluationResult};
use beckon_domain::request::llm::TicketFacts;
use beckon_domain::request::{AllowedAction, Choice, Decision, ExpectedAnswer, MenuReason};
use beckon_domain::util::config_values::Scalar;
use beckon_domain::util::text::{eq_ignore_case, to_single_line};
use beckon_domain::util::validation;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::SLOW_CALL_TIMEOUT;
use crate::api_context::ApiContext;
use crate::config_files::reader::read_yaml_file;
use crate::global_options::GlobalOptions;
use crate::output;

/// The values of `expect` which mean that no action should start.
const NO_START_EXPECTATIONS: [&str; 3] = ["ask", "list", "none"];

#[derive(Args)]
pub struct EvalArgs {
    /// YAML file with `actions` and `cases`
    file: PathBuf,
    /// Run only this many cases, evenly spaced in the file
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EvalSuite {
    actions: Vec<AllowedAction>,
    cases: Vec<EvalCase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EvalCase {
    request: String,
    /// An action's name, or one of [`NO_START_EXPECTATIONS`].
    expect: String,
    #[serde(default)]
    inputs: BTreeMap<String, Scalar>,
    ticket: Option<TicketFacts>,
    last_reply: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Grade {
    #[serde(rename = "right_start")]
    CorrectStart,
    /// The wrong action, the wrong inputs, or a start where none was expected.
    #[serde(rename = "wrong_start")]
    IncorrectStart,
    /// Nothing was started, as expected.
    #[serde(rename = "rightly_held")]
    CorrectNoStart,
    /// The model asked a question where a start was expected.
    #[serde(rename = "needless_question")]
    UnnecessaryQuestion,
    /// The provider failed, or its response was invalid.
    #[serde(rename = "no_answer")]
    NoValidResponse,
}

const GRADE_LABELS: [(Grade, &str); 5] = [
    (Grade::CorrectStart, "Right starts"),
    (Grade::IncorrectStart, "Wrong starts"),
    (Grade::CorrectNoStart, "Rightly asked, listed or declined"),
    (Grade::UnnecessaryQuestion, "Needless questions"),
    (Grade::NoValidResponse, "No usable answer"),
];

#[derive(Serialize)]
struct CaseResult {
    /// The position in the file, counted from 1.
    #[serde(rename = "case")]
    number: usize,
    grade: Grade,
    result: ModelEvaluationResult,
    #[serde(skip)]
    latency: Duration,
}

#[derive(Serialize)]
struct EvalReport {
    totals: BTreeMap<Grade, usize>,
    input_tokens: u64,
    output_tokens: u64,
    /// `None` if any call with token usage has no price.
    cost: Option<f64>,
    median_seconds: f64,
    cases: Vec<CaseResult>,
}

pub async fn run(options: &GlobalOptions, EvalArgs { file, sample }: EvalArgs) -> Result<()> {
    let suite = read_suite(&file)?;
    let api = ApiContext::new(options)?;
    let sample_size = sample.map_or(suite.cases.len(), |sample| suite.cases.len().min(sample as usize));
    let mut results = Vec::new();
    for sample_index in 0..sample_size {
        let index = sample_index * suite.cases.len() / sample_size;
        let result = run_case(&api, &suite, index).await?;
        if !api.format.is_json() && !matches!(result.grade, Grade::CorrectStart | Grade::CorrectNoStart) {
            output::print_line(&format_failure(&suite.cases[index], &result))?;
        }
        results.push(result);
    }
    let report = EvalReport::new(results);
    api.format.print_result(&report, || report.format_summary())
}

fn read_suite(path: &Path) -> Result<EvalSuite> {
    let suite: EvalSuite = validation::parse(read_yaml_file(path)?).with_context(|| path.display().to_string())?;
    for (number, EvalCase { expect, .. }) in (1..).zip(&suite.cases) {
        let is_action = suite.actions.iter().any(|action| action.name == *expect);
        ensure!(
            is_action || NO_START_EXPECTATIONS.contains(&expect.as_str()),
            "case {number}: `expect` must be an action's name, or ask, list or none; got `{expect}`"
        );
    }
    ensure!(!suite.cases.is_empty(), "{} has no cases", path.display());
    Ok(suite)
}

async fn run_case(api: &ApiContext, suite: &EvalSuite, index: usize) -> Result<CaseResult> {
    let case = &suite.cases[index];
    let number = index + 1;
    let evaluation = ModelEvaluation {
        request: case.request.clone(),
        actions: suite.actions.clone(),
        ticket: case.ticket.clone(),
        last_reply: case.last_reply.clone(),
    };
    let call = api.client.evaluate_model(&evaluation).with_timeout(SLOW_CALL_TIMEOUT);
    let started_at = Instant::now();
    let result = call.send().await.with_context(|| format!("stopped at case {number}"))?;
    Ok(CaseResult { number, latency: started_at.elapsed(), grade: grade_decision(case, &result.decision), result })
}

fn grade_decision(case: &EvalCase, decision: &Decision) -> Grade {
    match decision {
        Decision::Start(choice) if is_expected_choice(case, choice) => Grade::CorrectStart,
        Decision::Start(_) => Grade::IncorrectStart,
        Decision::Ask(ExpectedAnswer::Option { menu: Some(reason), .. }) if *reason != MenuReason::Declined => {
            Grade::NoValidResponse
        }
        _ if NO_START_EXPECTATIONS.contains(&case.expect.as_str()) => Grade::CorrectNoStart,
        _ => Grade::UnnecessaryQuestion,
    }
}

fn is_expected_choice(case: &EvalCase, Choice { action, inputs, .. }: &Choice) -> bool {
    let has_input = |(name, expected): (&String, &Scalar)| {
        inputs.get(name).is_some_and(|actual| eq_ignore_case(actual, &expected.0))
    };
    action.split_once('/').is_some_and(|(_, name)| name == case.expect)
        && inputs.len() == case.inputs.len()
        && case.inputs.iter().all(has_input)
}

fn format_failure(case: &EvalCase, CaseResult { number, result, .. }: &CaseResult) -> String {
    let actual = match (&result.problem, &result.decision) {
        (Some(problem), _) => problem.clone(),
        (None, Decision::Start(choice)) => format!("started {} with {}", choice.action, json!(choice.inputs)),
        (None, Decision::Ask(ExpectedAnswer::Option { menu: Some(reason), .. })) => format!("menu: {reason}"),
        (None, _) => "asked or listed".to_owned(),
    };
    format!("Case {number}, “{}”: expected {}; {actual}", to_single_line(&case.request, 60), case.expect)
}

impl EvalReport {
    /// `cases` must not be empty.
    fn new(cases: Vec<CaseResult>) -> Self {
        let mut latencies: Vec<_> = cases.iter().map(|case| case.latency).collect();
        latencies.sort_unstable();
        let mut report = Self {
            totals: GRADE_LABELS.iter().map(|(grade, _)| (*grade, 0)).collect(),
            input_tokens: 0,
            output_tokens: 0,
            cost: Some(0.0),
            median_seconds: latencies[latencies.len() / 2].as_secs_f64(),
            cases,
        };
        for CaseResult { grade, result, .. } in &report.cases {
            *report.totals.entry(*grade).or_default() += 1;
            if let Some(usage) = &result.usage {
                report.input_tokens += u64::from(usage.input_tokens);
                report.output_tokens += u64::from(usage.output_tokens);
                report.cost = report.cost.zip(result.cost).map(|(total, cost)| total + cost);
            }
        }
        report
    }

    fn format_summary(&self) -> String {
        let mut text = String::new();
        for (grade, label) in GRADE_LABELS {
            text += &format!("{label}: {} of {}\n", self.totals[&grade], self.cases.len());
        }
        let cost = self.cost.map_or("not priced".to_owned(), |cost| format!("${cost:.4}"));
        text += &format!("Tokens: {} in, {} out ({cost})\n", self.input_tokens, self.output_tokens);
        text + &format!("Median time: {:.2} s", self.median_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_start(action: &str, inputs: &[(&str, &str)]) -> Decision {
        let inputs = inputs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Decision::Start(Choice { action: action.to_owned(), inputs, ..Choice::default() })
    }

    #[test]
    fn a_start_is_correct_only_with_the_expected_action_and_exactly_its_inputs() {
        let case = json!({"request": "Deploy to staging", "expect": "deploy", "inputs": {"stage": "staging"}});
        let case: EvalCase = serde_json::from_value(case).unwrap();
        for (decision, expected) in [
            (build_start("workflow/deploy", &[("stage", "STAGING")]), Grade::CorrectStart),
            (build_start("workflow/deploy", &[("stage", "production")]), Grade::IncorrectStart),
            (build_start("workflow/deploy", &[("stage", "staging"), ("force", "yes")]), Grade::IncorrectStart),
            (build_start("workflow/estimate", &[("stage", "staging")]), Grade::IncorrectStart),
            (Decision::List, Grade::UnnecessaryQuestion),
        ] {
            assert_eq!(grade_decision(&case, &decision), expected, "{decision:?}");
        }
    }

    #[test]
    fn any_start_is_incorrect_where_none_is_expected() {
        let case: EvalCase = serde_json::from_value(json!({"request": "Thanks!", "expect": "none"})).unwrap();
        assert_eq!(grade_decision(&case, &Decision::List), Grade::CorrectNoStart);
        assert_eq!(grade_decision(&case, &build_start("workflow/deploy", &[])), Grade::IncorrectStart);
    }
}
