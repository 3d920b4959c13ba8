//! `/rules`: the searchable list of rules.

use std::sync::Arc;

use beckon_api_types::common::Page;
use beckon_api_types::resources::ResourceView;
use beckon_api_types::rules::RuleView;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::trigger::Trigger;
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};

use super::summary::{describe_trigger, get_rule_title, render_action, render_enabled_switch, render_rule_badges};
use crate::components::layout::render_page;
use crate::components::navigation::render_next_page_link;
use crate::current_user::{CurrentUser, PAGE_SIZE};
use crate::error::PageResult;
use crate::html::table::Table;
use crate::html::widgets::{render_badge, render_search_box, render_time};

const MAX_TRIGGER_LENGTH: usize = 160;

pub async fn list_rules(user: CurrentUser) -> PageResult {
    let search_text = user.url.get_parameter("q");
    let page = search_rules(&user, search_text).await?;
    let actions = html! {
        (render_search_box("/rules", "q", search_text, "Search rules"))
        @if user.is_admin() { a.button.primary href="/blueprints" { "New rule" } }
    };
    let body = html! {
        @if page.items.is_empty() && search_text.is_empty() {
            p.empty { "There are no rules yet. " a href="/blueprints" { "Start from a blueprint." } }
        } @else {
            (render_rules_table(&user, &page.items))
        }
        (render_next_page_link(&user.url, page.next.as_deref()))
    };
    Ok(render_page(&user, "Rules", actions, body))
}

/// The API has no search, so this filters the cached configuration and reads statistics only for the matching page.
async fn search_rules(user: &CurrentUser, search_text: &str) -> PageResult<Page<ResourceView<RuleView>>> {
    let cursor = user.url.get_parameter("cursor");
    let matches =
        user.config.rules.values().filter(|saved| saved.name.as_str() > cursor && contains_words(saved, search_text));
    let mut rules: Vec<Arc<Saved<Rule>>> = matches.take(PAGE_SIZE + 1).cloned().collect();
    let next = (rules.len() > PAGE_SIZE).then(|| rules[PAGE_SIZE - 1].name.clone());
    rules.truncate(PAGE_SIZE);
    let statuses = user.engine.rule_stats().get_rule_statuses(&user.config, &rules).await?;
    let views = rules.iter().zip(statuses).map(|(saved, status)| ResourceView {
        name: saved.name.clone(),
        version: saved.version,
        created_at: saved.created_at,
        updated_at: saved.updated_at,
        managed_by: saved.owner.clone(),
        spec: RuleView { rule: saved.spec.clone(), status },
    });
    Ok(Page { items: views.collect(), next })
}

/// Whether the rule's name or JSON contains each word of `search_text`, ignoring case.
fn contains_words(rule: &Saved<Rule>, search_text: &str) -> bool {
    let rule_text = format!("{} {}", rule.name, serde_json::to_string(&rule.spec).unwrap_or_default()).to_lowercase();
    search_text.to_lowercase().split_whitespace().all(|word| rule_text.contains(word))
}

fn render_rules_table(user: &CurrentUser, rules: &[ResourceView<RuleView>]) -> Html {
    Table::new(rules)
        .with_column("Enabled", |view| render_enabled_switch(user, view))
        .with_column("Rule", |view| {
            html! { a href={ "/rules/" (view.name) } { (get_rule_title(view)) } (render_rule_badges(view)) }
        })
        .with_column("Trigger", |view| render_first_trigger(&view.spec.rule.triggers))
        .with_column("Action", |view| render_action(&user.config, &view.spec.rule.action))
        .with_column("Next run", |view| view.spec.status.next_run.map(render_time))
        .with_column("Last outcome", |view| view.spec.status.last.as_ref().map(|last| render_badge(last.state)))
        .render("No rule contains all of those words.")
}

fn render_first_trigger(triggers: &[Trigger]) -> Option<Html> {
    let (first, others) = triggers.split_first()?;
    Some(html! {
        (to_single_line(&describe_trigger(first), MAX_TRIGGER_LENGTH))
        @if !others.is_empty() { span.muted { " and " (others.len()) " more" } }
    })
}
