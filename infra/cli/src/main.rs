//! The `beckon` binary.

fn main() -> std::process::ExitCode {
    beckon::run_hidden_subcommand().unwrap_or_else(|| beckon::run_cli(std::env::args_os()))
}
