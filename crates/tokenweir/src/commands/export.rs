use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use jiff::Timestamp;
use weir_insight::whatif::each_record;

use super::reading::{SelectionArgs, Source};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut selection = args.selection.selection()?;
    // Or a busy gateway would add records as fast as they are read.
    selection.to = selection.to.or(Some(Timestamp::now().max(selection.from.unwrap_or_default())));
    let mut out = BufWriter::new(io::stdout().lock());
    each_record(&args.source, &selection, |record| Ok(writeln!(out, "{}", serde_json::to_string(record)?)?))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
