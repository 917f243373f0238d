use std::process::ExitCode;

use jiff::Timestamp;
use weir_insight::report::{ReportQuery, report};
use weir_ledger::Dimension;

use super::reading::{Format, SelectionArgs, Source, span};
use crate::output::{print, show};

#[derive(clap::Args)]
pub struct Args {
    /// Group by any of: time, tenant, key, user, session, class, pool, model, requested_model, backend, route, streamed, outcome, reason, status,
    /// finish_reason, held_by, cache, degraded, gateway, engine_version, repeated, attempt, retry, tokens_source,
    /// output_length, prompt_length, tag:NAME
    #[arg(long, value_name = "DIMENSION,...", value_delimiter = ',')]
    by: Vec<Dimension>,
    /// Group by time in steps of SPAN [default with --by time: about 60 steps]
    #[arg(long, value_name = "SPAN", value_parser = span)]
    step: Option<String>,
    /// Keep the N groups with the most tokens [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Answer within about a second however large the range, from a sample of its rows where need be
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.selection.selection()?;
    let by = args.by.iter().map(ToString::to_string).reduce(|all, next| format!("{all},{next}"));
    let query = ReportQuery { by, step: args.step, limit: args.limit, thorough: !args.quick, selection };
    let report =
        args.source.ask("report", &query, |reader| Ok(report(&reader, &query, Timestamp::now())?))?;
    if args.format.csv {
        print(report.to_csv()?)?;
        report.omissions().iter().for_each(|omission| eprintln!("warning: {omission}"));
        if report.omitted_groups > 0 {
            eprintln!("warning: {} smaller groups are left out; raise --limit", report.omitted_groups);
        }
    } else {
        show(&report, args.format.json)?;
    }
    Ok(ExitCode::SUCCESS)
}
