//! Times each feature through the public interfaces of a real `beckon serve`, on a small input and on one ten times as
//! large.

mod agent_pipe;
mod cold_start;
mod features;
mod inputs;
mod meter;
mod pull_requests;
mod sources;
mod surface;
mod triggers;

use std::process::ExitCode;

use beckon_tests::cli_process::BeckonBinary;
use clap::Parser;

use crate::features::{Bench, FEATURES};
use crate::inputs::Inputs;
use crate::meter::Meter;

#[derive(Parser)]
struct Options {
    /// Seed of the generated tickets, rules and texts
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies both sizes
    #[arg(long, default_value_t = 1)]
    scale: usize,
    /// Number of open pull requests on the large server of `pull-requests`
    #[arg(long, value_name = "COUNT", default_value_t = 10_000)]
    open_pull_requests: usize,
    /// Time only the cold start of this build of the ingress function
    #[arg(long, value_name = "BINARY")]
    ingress: Option<std::path::PathBuf>,
    /// Measure only these features
    #[arg(value_parser = FEATURES)]
    features: Vec<String>,
    /// A command to time for comparison, until it prints a line
    #[arg(last = true, requires = "ingress")]
    peer: Vec<String>,
}

fn main() -> ExitCode {
    if let Some(exit_code) = beckon::run_hidden_subcommand() {
        return exit_code;
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == "beckon") {
        return beckon::run_cli(std::env::args_os().skip(1));
    }
    run(Options::parse());
    ExitCode::SUCCESS
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: Options) {
    if let Some(ingress) = &options.ingress {
        return cold_start::run(ingress, &options.peer).await;
    }
    let beckon = BeckonBinary(std::env::current_exe().unwrap());
    println!("| Feature | Measure | Small | Large | Large ÷ small |\n|---|---|--:|--:|--:|");
    for feature in
        FEATURES.into_iter().filter(|name| options.features.is_empty() || options.features.contains(&(*name).into()))
    {
        if feature == pull_requests::FEATURE {
            let open_count = options.open_pull_requests * options.scale;
            meter::print_rows(feature, &pull_requests::run(&beckon, options.seed, open_count).await);
            continue;
        }
        let mut meters = [Meter::default(), Meter::default()];
        for (meter, size) in meters.iter_mut().zip([1, 10]) {
            let data = tempfile::tempdir().unwrap();
            let server = beckon.serve(data.path(), "127.0.0.1:0").await;
            let (inputs, size) = (Inputs::new(options.seed).await, size * options.scale);
            Bench { server, data: data.path(), inputs, size, meter }.run(feature).await;
        }
        meter::print_rows(feature, &meters);
    }
}
