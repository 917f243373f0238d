//! The command line.

mod admin_api;
mod commands;
mod fetch;
mod output;
mod runtime;
mod usage;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use self::usage::WrongUsage;

/// A small request makes some 25 allocations, and glibc's allocator showed in its profile.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway that queues, admits and accounts for LLM requests in tokens.
#[derive(Parser)]
#[command(name = "tokenweir", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // Each stream takes two files, and the usual soft limit is 1,024. A gateway says so if it has too few.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    match Cli::parse().command.run() {
        Ok(status) => status,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            if error.is::<WrongUsage>() { WrongUsage::STATUS.into() } else { ExitCode::FAILURE }
        }
    }
}

/// As in `tokenweir report | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_commands_flags_clash() {
        super::Cli::command().debug_assert();
    }
}
