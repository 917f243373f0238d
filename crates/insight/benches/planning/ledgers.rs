//! Ledgers of one real engine at several loads: fits to each, and predicts p95 total latency in each other one.

use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use weir_insight::text::{Table, duration};
use weir_insight::whatif::{Question, Recording, Subject, WhatIf, each_record, whatif};
use weir_ledger::Selection;
use weir_sim::{mean_rate, read_trace};

use crate::simulated::p95_total_ms;

pub fn run(directories: &[String]) -> anyhow::Result<()> {
    let mut runs = Vec::new();
    for directory in directories {
        let (ledger, everything) = (Path::new(directory), Selection::default());
        let (mut records, mut export) = (Vec::new(), String::new());
        each_record(&ledger, &everything, |record| {
            records.push(record.clone());
            Ok(())
        })?;
        for record in &records {
            export += &serde_json::to_string(record)?;
        }
        let jobs = read_trace(export.as_bytes())?;
        let rate = mean_rate(&jobs).unwrap_or(f64::NAN);
        runs.push((
            Recording::read(&ledger, &everything, Timestamp::now())?,
            jobs,
            rate,
            p95_total_ms(&records),
        ));
    }
    let mut table = Table::new(">");
    table.row(["fitted at", "predicted at", "real p95", "error, with its requests", "error, with --load"]);
    for (recording, _, fitted_rate, _) in &runs {
        for (_, jobs, rate, real_ms) in &runs {
            let error =
                |answer: WhatIf| match answer.prediction.and_then(|prediction| prediction.figures.total_ms) {
                    Some(total) => format!("{:+.1}%", (total.p95 / real_ms - 1.0) * 100.0),
                    None if rate == fitted_rate => String::new(),
                    None => "declined".into(),
                };
            let same_requests =
                whatif(Subject::TraceOnLedger(jobs.clone(), recording), &Question::default())?;
            let multiplied = whatif(
                Subject::Ledger(recording, None),
                &Question { load: rate / fitted_rate, ..Question::default() },
            )?;
            table.row([
                format!("{fitted_rate:.2}/s"),
                format!("{rate:.2}/s"),
                duration(*real_ms),
                error(same_requests),
                error(multiplied),
            ]);
        }
    }
    Ok(write!(io::stdout(), "{table}")?)
}
