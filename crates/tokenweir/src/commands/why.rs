use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Context;
use jiff::Timestamp;
use weir_insight::why::{not_found, why};

use super::reading::Source;
use crate::output::show;

#[derive(clap::Args)]
pub struct Args {
    /// A request id (the x-request-id header), a uid or a trace id; a reused one gives the newest request
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    source: Source,
    /// Print the record and its explanation as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut route = String::from("why/");
    args.id.bytes().try_for_each(|byte| write!(route, "%{byte:02X}"))?;
    let why = args.source.ask(&route, &(), |reader| {
        why(&reader, &args.id, Timestamp::now())?.with_context(|| {
            not_found(&args.id)
                + ". If it is running or has only just ended, ask the gateway with --admin ADDR"
        })
    })?;
    show(&why, args.json)?;
    Ok(ExitCode::SUCCESS)
}
