use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use jiff::Timestamp;
use weir_insight::report::CUT_BY_RETENTION;
use weir_insight::whatif::each_record;
use weir_ledger::ListQuery;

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
    let first = ListQuery { limit: Some(1), selection: selection.clone(), ..ListQuery::default() };
    let listing =
        args.source.ask("requests", &first, |reader| Ok(reader.search(&first, Timestamp::now())?))?;
    if listing.cut_by_retention {
        eprintln!("warning: {CUT_BY_RETENTION}");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    each_record(&args.source, &selection, |record| Ok(writeln!(out, "{}", serde_json::to_string(record)?)?))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
