//! The tabs of a rule's page: its log, revisions and budget.

use beckon_api_types::resources::{ResourceView, RevisionView, RollbackRequest};
use beckon_api_types::rules::RuleView;
use beckon_domain::config::resources::{Budget, BudgetAction, ResourceKind};
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};
use serde_json::Value;

use crate::components::button::Button;
use crate::components::navigation::render_next_page_link;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::{link_to_started_work, link_to_ticket_key};
use crate::html::table::Table;
use crate::html::text::{format_inline, format_label};
use crate::html::widgets::{render_badge, render_dollars, render_empty_state, render_label, render_text, render_time};

const MAX_CHANGES_PER_REVISION: usize = 20;
const MAX_CHANGED_VALUE_LENGTH: usize = 200;

pub async fn load_selected_tab(user: &CurrentUser, view: &ResourceView<RuleView>) -> PageResult<Html> {
    match user.url.get_parameter("tab") {
        "revisions" => load_revisions_tab(user, view).await,
        "budget" => Ok(render_budget_tab(user, view)),
        _ => load_log_tab(user, &view.name).await,
    }
}

async fn load_log_tab(user: &CurrentUser, name: &str) -> PageResult<Html> {
    let page = user.client.list_rule_executions(name, &user.build_page_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Time", |execution| render_time(execution.entry.at))
        .with_column("Outcome", |execution| render_badge(execution.state))
        .with_column("Event", |execution| execution.entry.event.map(render_label))
        .with_column("Ticket", |execution| execution.entry.ticket.as_ref().map(link_to_ticket_key))
        .with_column("Detail", |execution| {
            render_text(execution.result.as_ref().unwrap_or(&execution.entry.detail.message))
        })
        .with_column("Started", |execution| link_to_started_work(&execution.entry.detail.started))
        .with_column("Cost", |execution| render_dollars(execution.cost))
        .render("No event has matched this rule yet.");
    Ok(html! { (table) (render_next_page_link(&user.url, page.next.as_deref())) })
}

async fn load_revisions_tab(user: &CurrentUser, view: &ResourceView<RuleView>) -> PageResult<Html> {
    let page = user.client.list_revisions(ResourceKind::Rules, &view.name, &user.build_page_query()).send().await?;
    Ok(html! {
        ul.item-list { @for revision in &page.items { (render_revision(user, view, revision)) } }
        (render_next_page_link(&user.url, page.next.as_deref()))
    })
}

fn render_revision(user: &CurrentUser, view: &ResourceView<RuleView>, revision: &RevisionView) -> Html {
    let version = revision.version;
    let rollback_call = user.client.roll_back_resource(ResourceKind::Rules, &view.name, &RollbackRequest { version });
    let rollback = Button::new("Roll back to this version", rollback_call).with_hidden_field("version:yaml", version);
    let format_value = |value: &Value| to_single_line(&format_inline(value), MAX_CHANGED_VALUE_LENGTH);
    html! {
        li {
            (render_badge(format!("version {version}")))
            div {
                (revision.author) " " span.muted { (render_time(revision.at)) }
                @for change in revision.diff.iter().take(MAX_CHANGES_PER_REVISION) {
                    p {
                        code { (change.field) } " "
                        del { (format_value(&change.before)) } " "
                        ins { (format_value(&change.after)) }
                    }
                }
            }
            @if version != view.version && view.managed_by.is_none() { (rollback.render(user)) }
        }
    }
}

fn render_budget_tab(user: &CurrentUser, view: &ResourceView<RuleView>) -> Html {
    const LABEL: &str = "Save the budget";
    let budget = &view.spec.status.budget;
    if !user.is_admin() {
        let description = format_inline(budget);
        return render_empty_state(if description.is_empty() { "This rule has no budget." } else { &description });
    }
    // The budget of a managed rule is stored apart from its definition, which an admin cannot change.
    let is_managed = view.managed_by.is_some();
    let form = if is_managed {
        Button::new(LABEL, user.client.set_rule_budget(&view.name, &())).with_inputs(render_budget_inputs(budget, ""))
    } else {
        Button::new(LABEL, user.client.save_rule(&view.name, &()))
            .with_expected_version(view.version)
            .with_hidden_field("budget:yaml", "{}")
            .with_inputs(render_budget_inputs(budget, "budget."))
    };
    html! {
        div.card {
            (form.with_primary_style().render(user))
            @if is_managed { p.muted { "An empty field keeps its limit. Clear all fields to remove the budget." } }
        }
    }
}

/// `name_prefix` is the path of the budget in the request body.
fn render_budget_inputs(budget: &Budget, name_prefix: &str) -> Html {
    let Budget { daily, weekly, monthly, then, per_run, per_ticket } = *budget;
    let limits =
        [("daily", daily), ("weekly", weekly), ("monthly", monthly), ("per_run", per_run), ("per_ticket", per_ticket)];
    html! {
        div.grid {
            @for (name, limit) in limits {
                label {
                    (format_label(name)) ", US dollars"
                    input name={ (name_prefix) (name) ":yaml" } type="number" min="0" step="any"
                        value=(format_inline(&limit));
                }
            }
            label {
                "When a period's limit is reached"
                select name={ (name_prefix) "then" } {
                    option value="" { "Pause" }
                    option value=(BudgetAction::Warn) selected[then == Some(BudgetAction::Warn)] { "Warn" }
                }
            }
        }
    }
}
