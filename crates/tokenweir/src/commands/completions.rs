use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "tokenweir", &mut script);
    print(script)?;
    Ok(ExitCode::SUCCESS)
}
