use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use weir_insight::audit::{audit, read_queries};

use super::probe::{EngineKey, metrics};
use crate::output::show;

#[derive(clap::Args)]
pub struct Args {
    /// Grafana dashboards and Prometheus rule files, as JSON or YAML
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The engine's URL, or a saved scrape
    #[arg(long, value_name = "URL|FILE")]
    engine: String,
    #[command(flatten)]
    key: EngineKey,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let metrics = metrics(&args.engine, &args.key)?;
    let (mut queries, mut unread) = (Vec::new(), 0);
    // One file that cannot be read does not cost the findings of the others.
    for path in &args.files {
        let file = path.display().to_string();
        let read = || anyhow::Ok(read_queries(&file, &weir_config::read_text(path)?)?);
        match read().with_context(|| format!("cannot audit {file}")) {
            Ok(found) => queries.extend(found),
            Err(error) => {
                eprintln!("error: {error:#}");
                unread += 1;
            }
        }
    }
    if unread == args.files.len() {
        return Ok(ExitCode::FAILURE);
    }
    let audit = audit(&queries, &metrics)?;
    show(&audit, args.json)?;
    Ok(if audit.is_clean() && unread == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
