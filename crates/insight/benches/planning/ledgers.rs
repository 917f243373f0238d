//! Ledgers of one real engine at several loads: fits to each, and predicts p95 total latency in each other one.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use weir_insight::text::{Table, duration};
use weir_insight::whatif::{Question, Recording, Subject, WhatIf, each_record, whatif};
use weir_ledger::{Range, Selection};
use weir_sim::{mean_rate, read_trace};
use weir_types::Record;

use crate::errors::{signed, summary};
use crate::simulated::p95_total_ms;

/// An engine that was idle for longer was taking its turn with another load.
const LONGEST_IDLE: SignedDuration = SignedDuration::from_secs(9);

/// Moves each turn up to the end of the one before.
fn join_turns(records: &mut [Record]) {
    let (mut skipped, mut busy_until) = (SignedDuration::ZERO, None::<Timestamp>);
    for record in records {
        let idle = busy_until.map(|until| (record.arrived_at - skipped).duration_since(until));
        skipped += idle.filter(|idle| *idle > LONGEST_IDLE).unwrap_or_default();
        record.arrived_at -= skipped;
        busy_until = busy_until.max(Some(Range::of(record).to));
    }
}

pub fn run(directories: &[String]) -> anyhow::Result<()> {
    let mut runs = Vec::new();
    for directory in directories {
        let (ledger, everything) = (weir_ledger::Reader::open(Path::new(directory))?, Selection::default());
        let (mut records, mut export) = (Vec::new(), String::new());
        each_record(&ledger, &everything, |record| {
            records.push(record.clone());
            Ok(())
        })?;
        join_turns(&mut records);
        let (first, last) = records.first().zip(records.last()).context("a ledger is empty")?;
        let mut recording = Recording::new(Range { from: first.arrived_at, to: last.arrived_at });
        let whole = Recording::read(&ledger, &everything, Timestamp::now())?;
        (recording.engines, recording.config) = (whole.engines, whole.config);
        for record in &records {
            recording.add(record);
            export += &serde_json::to_string(record)?;
        }
        let jobs = read_trace(export.as_bytes())?;
        let rate = mean_rate(&jobs).unwrap_or(f64::NAN);
        runs.push((recording, jobs, rate, p95_total_ms(&records)));
    }
    let mut table = Table::new(">");
    table.row(["fitted at", "predicted at", "real p95", "error, with its requests", "error, with --load"]);
    let mut all = Vec::new();
    for (fitted, (recording, _, fitted_rate, _)) in runs.iter().enumerate() {
        for (_, (_, jobs, rate, real_ms)) in runs.iter().enumerate().filter(|(other, _)| *other != fitted) {
            let error = |answer: WhatIf| Some(answer.prediction?.figures.total_ms?.p95 / real_ms - 1.0);
            let more = Question { load: rate / fitted_rate, ..Question::default() };
            let errors = [
                error(whatif(Subject::TraceOnLedger(jobs.clone(), recording), &Question::default())?),
                error(whatif(Subject::Ledger(recording, None), &more)?),
            ];
            let cells = errors.map(|error| error.map_or("declined".into(), signed));
            table.row(
                [format!("{fitted_rate:.2}/s"), format!("{rate:.2}/s"), duration(*real_ms)]
                    .into_iter()
                    .chain(cells),
            );
            all.push(errors);
        }
    }
    let [same, multiplied] = [0, 1].map(|column| summary(all.iter().map(|errors| errors[column])));
    Ok(writeln!(io::stdout(), "{table}With its requests: {same}\nWith --load: {multiplied}")?)
}
