//! `beckon completions`: shell completion scripts.

use anyhow::Result;
use clap_complete::Shell;

use crate::output;

pub fn run(shell: Shell, mut root: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "beckon", &mut script);
    output::print_text(&String::from_utf8(script)?)
}
