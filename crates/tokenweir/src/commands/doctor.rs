use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use weir_insight::doctor::{Diagnosis, Status, advise, doctor, stretch_to_replay};
use weir_ledger::Selection;

use super::reading::{SelectionArgs, Source};
use crate::output::show;

#[derive(clap::Args)]
#[command(mut_args(|arg| match arg.get_help_heading() {
    Some(_) => arg.help_heading("Which requests (by default, the last 5 minutes that had any)"),
    None => arg,
}))]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Skip the replay that predicts each remedy's effect, which takes some seconds
    #[arg(long)]
    no_replay: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.selection.selection()?;
    let examine = |selection: &Selection| -> anyhow::Result<Diagnosis> {
        args.source.ask("doctor", selection, |reader| Ok(doctor(&reader, selection, Timestamp::now())?))
    };
    let mut diagnosis = examine(&selection)?;
    let has_range = selection.since.is_some() || selection.from.is_some() || selection.to.is_some();
    if let Some(last) = diagnosis.last_request_at
        && diagnosis.status == Status::NoData
        && !has_range
        && last < diagnosis.range.from
    {
        eprintln!("note: the last 5 minutes had no requests, so these are the last 5 that had any");
        diagnosis = examine(&Selection { to: Some(last + Duration::from_secs(1)), ..selection })?;
    }
    match (!args.no_replay).then(|| stretch_to_replay(&args.source, &diagnosis)).flatten() {
        Some(Ok(recording)) => advise(&mut diagnosis, &recording),
        Some(Err(error)) => eprintln!("note: the incident cannot be replayed: {error:#}"),
        None => {}
    }
    show(&diagnosis, args.json)?;
    Ok(ExitCode::SUCCESS)
}
