use std::process::ExitCode;

use jiff::Timestamp;
use weir_insight::compare::{CompareQuery, compare};
use weir_ledger::Range;

use super::reading::{SelectionArgs, Source, end, span, time};
use crate::output::show;
use crate::usage::WrongUsage;

#[derive(clap::Args)]
#[command(
    after_help = "With no range, time or event, it compares around the newest note or change of settings.\n\
    With --since or --from alone, it compares that range with the one just before it."
)]
pub struct Args {
    /// The earlier range, such as 13:00..14:00 or 2h..1h; each end is a TIME as for --from
    #[arg(long, value_name = "FROM..TO", value_parser = range, conflicts_with_all = ["at", "event"])]
    before: Option<Range>,
    /// The later range; with no end, as in 14:00.., it runs up to now
    #[arg(long, value_name = "FROM..TO", value_parser = range,
        conflicts_with_all = ["at", "event", "since", "from", "to"])]
    after: Option<Range>,
    /// Compare before and after this time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "event")]
    at: Option<Timestamp>,
    /// Compare before and after the newest event with this kind (note, changed, config, action, restarted) or with this in its text
    #[arg(long, value_name = "TEXT")]
    event: Option<String>,
    /// How much to take on each side of the time or event [default: 1h]
    #[arg(long, value_name = "SPAN", value_parser = span)]
    window: Option<String>,
    /// Leave out this much on each side of the time or event, as for a rollout and its warm-up
    #[arg(long, value_name = "SPAN", value_parser = span)]
    skip: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { before, after, at, event, window, skip, json, source, selection } = args;
    let mut selection = selection.selection()?;
    if let Some(after) = after {
        (selection.from, selection.to) = (Some(after.from), Some(after.to).filter(|&to| to < Timestamp::MAX));
    }
    // Each span ago was counted from its own reading of the clock, so ranges that meet can cross by a moment.
    let before_to = before.map(|before| match selection.from {
        Some(from) if before.to.duration_since(from).as_secs() == 0 => from.min(before.to),
        _ => before.to,
    });
    let before_from = before.map(|before| before.from);
    let query = CompareQuery { before_from, before_to, at, event, window, skip, selection };
    query.check(Timestamp::now()).map_err(WrongUsage::new)?;
    let comparison =
        source.ask("compare", &query, |reader| Ok(compare(&reader, &query, Timestamp::now())?))?;
    show(&comparison, json)?;
    Ok(ExitCode::SUCCESS)
}

fn range(text: &str) -> Result<Range, &'static str> {
    let (from, to) =
        text.split_once("..").ok_or("give two times with two dots between, such as 13:00..14:00")?;
    let from = time(from)?;
    Ok(Range {
        from,
        to: if matches!(to.trim(), "" | "now") { Timestamp::MAX } else { end(to)?.after(Some(from)) },
    })
}
