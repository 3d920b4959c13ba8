//! `/`: the overview, with daily charts, what needs attention, and the status of connections, runners and queues.

mod attention;
mod setup_guide;
mod status_tables;

use std::collections::BTreeMap;

use beckon_api_types::common::ListQuery;
use beckon_engine::DailyStats;
use maud::{Html, html};

use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::charts::{DailyValue, render_bar_chart, render_meters};
use crate::html::text::{format_dollars, format_label};
use crate::html::widgets::{render_empty_state, render_section};

pub async fn show_overview(user: CurrentUser) -> PageResult {
    let days = user.engine.daily_stats().list_daily_stats().await?;
    let newest_jobs = user.client.list_jobs(&ListQuery { limit: Some(1), ..ListQuery::default() }).send().await?;
    let queues = status_tables::load_queues_table(&user).await?;
    let runners = status_tables::load_runners_table(&user).await?;
    let connections = status_tables::load_connections_table(&user).await?;
    let attention_list = attention::load_attention_list(&user).await?;

    let pause = Button::new("Pause everything", user.client.patch_settings(&()))
        .with_hidden_field("paused:yaml", true)
        .with_confirmation("Hold every event until you resume?");
    let actions = html! { @if !user.config.settings.paused { (pause.render(&user)) } };
    let body = html! {
        @if newest_jobs.items.is_empty() { (setup_guide::render_setup_guide(&user.config)) }
        (render_daily_charts(&days))
        div.two-columns {
            (render_section("Needs attention", attention_list))
            (render_section("Skips by reason", render_skip_reasons(&days)))
        }
        div.three-columns {
            (render_section("Connections", connections))
            (render_section("Runners", runners))
            (render_section("Queues", queues))
        }
    };
    Ok(render_page(&user, "Overview", actions, body))
}

fn render_daily_charts(days: &[(String, DailyStats)]) -> Html {
    let build_series = |get_value: fn(&DailyStats) -> f64| {
        Vec::from_iter(days.iter().map(|(date, stats)| DailyValue { date, value: get_value(stats) }))
    };
    let events = build_series(|stats| stats.events as f64);
    let starts = build_series(|stats| stats.started as f64);
    let skips = build_series(|stats| stats.skipped.values().sum::<u64>() as f64);
    let format_count = |count: f64| count.to_string();
    html! {
        div.charts {
            (render_bar_chart("Events", &events, format_count))
            (render_bar_chart("Starts", &starts, format_count))
            (render_bar_chart("Skips", &skips, format_count))
            (render_bar_chart("Spend", &build_series(|stats| stats.cost), format_dollars))
        }
    }
}

fn render_skip_reasons(days: &[(String, DailyStats)]) -> Html {
    let mut counts = BTreeMap::new();
    for (reason, count) in days.iter().flat_map(|(_, stats)| &stats.skipped) {
        *counts.entry(format_label(reason.as_str())).or_default() += count;
    }
    if counts.is_empty() {
        return render_empty_state(&format!("Nothing was skipped in {} days.", days.len()));
    }
    render_meters(counts)
}
