//! The rule editor's steps other than saving: changing triggers, generating a draft, simulating and backtesting.

use beckon_api_types::authoring::{BacktestRequest, BriefRequest, SimulationRequest};
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::util::json::get_items;
use maud::{Html, html};
use serde_json::{Map, Value, json};

use super::draft::{build_default_body, build_default_trigger, build_rule_file, convert_generated_rule};
use crate::components::explanations::render_explanations;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::table::{Properties, Table};
use crate::html::text::{format_inline, strip_backticks};
use crate::html::widgets::{render_dollars, render_label, render_text, render_time};

/// A schedule has only one of these.
const EXCLUSIVE_SCHEDULE_FIELDS: [&str; 4] = ["preset", "cron", "every", "at"];

/// Applies `step`, the value of the clicked button, to `draft`. Returns the result of a simulation or a backtest.
///
/// With no such step, the form is being refreshed because the input at `changed_path` has changed.
pub async fn run_rule_step(
    user: &CurrentUser,
    draft: &mut Value,
    step: &str,
    changed_path: &str,
) -> PageResult<Option<Html>> {
    match step {
        "simulate" => load_simulation(user, draft).await.map(Some),
        "backtest" => load_backtest(user, draft).await.map(Some),
        "brief" => {
            // If the model call fails, the editor shows a blank rule with the error.
            draft["body"] = build_default_body(ResourceKind::Rules);
            let request = BriefRequest { brief: format_inline(&draft["brief"]) };
            *draft = convert_generated_rule(&user.client.draft_from_brief(&request).send().await?);
            Ok(load_simulation(user, draft).await.ok())
        }
        _ => {
            edit_draft(draft, step, changed_path);
            Ok(None)
        }
    }
}

fn edit_draft(draft: &mut Value, step: &str, changed_path: &str) {
    let mut triggers = get_items(&draft["body"]["triggers"]).to_vec();
    let removed_index = step.strip_prefix("remove-").and_then(|index| index.parse::<usize>().ok());
    if step == "add" {
        triggers.push(build_default_trigger());
    } else if let Some(index) = removed_index.filter(|index| *index < triggers.len()) {
        triggers.remove(index);
    } else if step == "prompt" {
        draft["workflow"] = json!({"prompt": ""});
    } else {
        let became_decide = changed_path == "body.action.kind" && draft["body"]["action"]["kind"] == "decide";
        for (index, trigger) in triggers.iter_mut().filter_map(Value::as_object_mut).enumerate() {
            if let Some(changed_field) = changed_path.strip_prefix(&format!("body.triggers.{index}.")) {
                clear_conflicting_schedule_fields(trigger, changed_field);
            }
            // A `decide` action needs a trigger that matches only requests.
            if became_decide && !trigger.contains_key("label_added") {
                trigger.insert("events".to_owned(), json!(["comment_added"]));
                trigger.entry("mention").or_insert(true.into());
            }
        }
    }
    draft["body"]["triggers"] = triggers.into();
}

fn clear_conflicting_schedule_fields(trigger: &mut Map<String, Value>, changed_field: &str) {
    if EXCLUSIVE_SCHEDULE_FIELDS.contains(&changed_field) && trigger.contains_key(changed_field) {
        trigger.retain(|name, _| name == changed_field || !EXCLUSIVE_SCHEDULE_FIELDS.contains(&name.as_str()));
        if changed_field != "at" {
            trigger.remove("days");
        }
    }
}

async fn load_simulation(user: &CurrentUser, draft: &Value) -> PageResult<Html> {
    let request = SimulationRequest { file: Some(build_rule_file(draft)), ..SimulationRequest::default() };
    let simulation = user.client.simulate_event(&request).send().await?;
    Ok(html! {
        p {
            @match simulation.scheduled_time {
                Some(time) => { "At " (render_time(time)) }
                None => { "On a sample event that matches the first trigger" }
            }
            ". Nothing was started."
        }
        (render_explanations(&simulation.explanations))
        @for warning in &simulation.warnings { p.notice { (strip_backticks(warning)) } }
    })
}

async fn load_backtest(user: &CurrentUser, draft: &Value) -> PageResult<Html> {
    let request = BacktestRequest { file: Some(build_rule_file(draft)), ..BacktestRequest::default() };
    let backtest = user.client.run_backtest(&request).send().await?;
    let totals = Properties::default()
        .with("Days", render_text(backtest.days))
        .with("Events", render_text(backtest.events))
        .with("Would fire", render_text(backtest.fired))
        .with("Fires as saved", render_text(backtest.fired_today))
        .with("Gained", render_text(backtest.gained))
        .with("Lost", render_text(backtest.lost))
        .with("Skipped", render_text(format_inline(&backtest.skipped)))
        .with("Estimated cost", backtest.likely_cost.map(render_dollars));
    let examples = Table::new(&backtest.examples)
        .with_column("Time", |example| render_time(example.at))
        .with_column("Event", |example| render_label(example.event))
        .with_column("Ticket", |example| example.ticket.as_ref().map(render_text))
        .with_column("Action", |example| example.would.as_ref().map(render_text));
    Ok(html! {
        (totals.render())
        @if backtest.next.is_some() {
            p.notice { "These are the oldest events only. The CLI's backtest covers them all." }
        }
        (examples.render("The rule would not have fired."))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply_step(body: Value, step: &str, changed_path: &str) -> Value {
        let mut draft = json!({"body": body});
        edit_draft(&mut draft, step, changed_path);
        draft["body"]["triggers"].take()
    }

    #[test]
    fn a_trigger_is_removed_only_at_a_valid_index() {
        let body = json!({"triggers": [{"source": "jira"}, {"source": "cron"}]});
        assert_eq!(apply_step(body.clone(), "remove-0", ""), json!([{"source": "cron"}]));
        assert_eq!(apply_step(body.clone(), "remove-2", ""), body["triggers"]);
    }

    #[test]
    fn setting_a_schedule_field_clears_those_that_conflict_with_it() {
        let body = json!({"triggers": [{"cron": "0 9 * * 1", "at": "08:00", "days": ["mon"], "timezone": "UTC"}]});
        let refresh = |changed_path| apply_step(body.clone(), "refresh", changed_path)[0].take();
        assert_eq!(refresh("body.triggers.0.cron"), json!({"cron": "0 9 * * 1", "timezone": "UTC"}));
        assert_eq!(refresh("body.triggers.0.at"), json!({"at": "08:00", "days": ["mon"], "timezone": "UTC"}));
        assert_eq!(refresh("body.triggers.0.every"), body["triggers"][0]);
    }

    #[test]
    fn choosing_the_decide_action_narrows_triggers_to_requests() {
        let body = json!({"triggers": [{}, {"label_added": ["beckon"]}], "action": {"kind": "decide"}});
        let expected = json!([{"events": ["comment_added"], "mention": true}, {"label_added": ["beckon"]}]);
        assert_eq!(apply_step(body, "", "body.action.kind"), expected);
    }
}
