//! Collects measurements and prints them as rows of a Markdown table.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Meter(Vec<(String, f64)>);

impl Meter {
    pub fn record(&mut self, measure: &str, value: f64) {
        self.0.push((measure.to_owned(), value));
    }

    /// Records the median duration of `run_count` calls of `operation`, which receives the index of each call.
    pub async fn record_median(&mut self, measure: &str, run_count: usize, mut operation: impl AsyncFnMut(usize)) {
        let mut times = Vec::new();
        for run in 0..run_count {
            let start = Instant::now();
            operation(run).await;
            times.push(start.elapsed());
        }
        self.record(&format!("{measure}, ms"), compute_median_milliseconds(times));
    }

    /// Records the duration of `operation` divided by `count`, the number of items that it processes.
    pub async fn record_time_per_item(&mut self, measure: &str, count: usize, operation: impl Future<Output = ()>) {
        let start = Instant::now();
        operation.await;
        self.record(&format!("{measure}, ms"), start.elapsed().as_secs_f64() * 1000.0 / count as f64);
    }
}

pub fn compute_median_milliseconds(mut durations: Vec<Duration>) -> f64 {
    durations.sort();
    durations[durations.len() / 2].as_secs_f64() * 1000.0
}

pub fn print_rows(feature: &str, [small, large]: &[Meter; 2]) {
    for ((measure, small), (_, large)) in small.0.iter().zip(&large.0) {
        let [small, large, ratio] = [*small, *large, large / small].map(format_value);
        println!("| {feature} | {measure} | {small} | {large} | {ratio} |");
    }
}

/// A ratio to 0 is left blank.
fn format_value(value: f64) -> String {
    match value {
        _ if !value.is_finite() => String::new(),
        0.0 | 100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
