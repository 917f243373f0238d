use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::admin_api;

#[derive(clap::Args)]
pub struct Args {
    /// What happened, such as a new image digest or launch flags
    text: String,
    /// The backend that it is about [default: the whole service]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    #[command(flatten)]
    target: admin_api::Target,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let note = json!({"text": args.text, "backend": args.backend});
    let answer: Value = admin_api::post(&args.target.admin, "events", &note)?;
    if args.target.json {
        writeln!(io::stdout(), "{answer}")?;
    } else {
        writeln!(io::stdout(), "Noted at {}.", answer["at"].as_str().unwrap_or_default())?;
    }
    Ok(ExitCode::SUCCESS)
}
