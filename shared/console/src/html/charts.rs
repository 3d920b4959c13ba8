//! The overview's bar charts and meters.

use std::collections::BTreeMap;

use maud::{Html, html};

/// In SVG units, including the gaps.
const BAR_PITCH: usize = 10;
const CHART_HEIGHT: f64 = 40.0;
/// Keeps a bar with the value 0 visible.
const MIN_BAR_HEIGHT: f64 = 0.7;

pub struct DailyValue<'a> {
    pub date: &'a str,
    pub value: f64,
}

/// One bar for each of `days`, which are oldest first and end today.
pub fn render_bar_chart(title: &str, days: &[DailyValue<'_>], format_value: impl Fn(f64) -> String) -> Html {
    let total = days.iter().fold(0.0, |total, day| total + day.value);
    let max_value = days.iter().map(|day| day.value).fold(f64::MIN_POSITIVE, f64::max);
    let view_box = format!("0 0 {} {CHART_HEIGHT}", days.len() * BAR_PITCH);
    html! {
        figure.card {
            figcaption { span.muted { (title) } strong { (format_value(total)) } }
            svg viewBox=(view_box) preserveAspectRatio="none" role="img" aria-label={ (title) " by day" } {
                @for (index, day) in days.iter().enumerate() {
                    @let height = (day.value / max_value * CHART_HEIGHT).max(MIN_BAR_HEIGHT);
                    rect.zero[day.value == 0.0]
                        x=(index * BAR_PITCH + 1) y=(format!("{:.1}", CHART_HEIGHT - height))
                        width=(BAR_PITCH - 2) height=(format!("{height:.1}"))
                    {
                        title { (day.date) ": " (format_value(day.value)) }
                    }
                }
            }
            div.axis { small { (days.first().map_or("", |day| day.date)) } small { "Today" } }
        }
    }
}

/// One meter for each label, with the largest count first.
pub fn render_meters(counts_by_label: BTreeMap<String, u64>) -> Html {
    let mut counts = Vec::from_iter(counts_by_label);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    html! {
        ul.meter-list {
            @for (label, count) in &counts {
                li { span { (label) } meter value=(count) max=(counts[0].1) aria-label=(label) {} span { (count) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_of_zeros_has_visible_bars_of_finite_height() {
        let days = [DailyValue { date: "2027-01-08", value: 0.0 }];
        let html = render_bar_chart("Events", &days, |value| value.to_string()).into_string();
        assert!(html.contains("<strong>0</strong>") && html.contains(r#"height="0.7""#), "{html}");
    }
}
