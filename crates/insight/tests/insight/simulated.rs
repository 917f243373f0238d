//! Traffic on simulated engines, as a ledger would have recorded it.

use std::time::Duration;

use jiff::Timestamp;
use weir_insight::whatif::Recording;
use weir_ledger::{Ledger, Options, Range};
use weir_sim::{Job, Profile, Request, Scenario, Workload, poisson};
use weir_types::Record;

pub fn arrivals(workload: Workload, per_second: f64, seconds: f64, seed: u64) -> Vec<Job> {
    let lengths = workload.jobs(5000, seed);
    poisson(&lengths, per_second, seed).take_while(|job| job.arrival.seconds() < seconds).collect()
}

pub fn scenario(engines: &[Profile], jobs: Vec<Job>, seed: u64) -> Scenario {
    Scenario::new(engines, jobs.into_iter().map(|job| Request::new(job, "chat", "standard")).collect(), seed)
}

pub fn records(scenario: &Scenario) -> Vec<Record> {
    scenario.run().played.into_iter().map(|played| played.record).collect()
}

/// With no metrics.
pub fn recording(records: &[Record]) -> Recording {
    let to = records.iter().map(|record| record.arrived_at).max().unwrap_or_default();
    let mut recording = Recording::new(Range { from: Timestamp::UNIX_EPOCH, to });
    records.iter().for_each(|record| recording.add(record));
    recording
}

pub fn write_ledger(directory: &std::path::Path, records: Vec<Record>) {
    let forever = Options { row_age: Duration::MAX, rollup_age: Duration::MAX, ..Options::new(directory) };
    let mut records = records.into_iter().peekable();
    // A ledger holds only so many rows in memory, and closing it waits for them.
    while records.peek().is_some() {
        let ledger = Ledger::open(Options {
            rows_per_second: 1_000_000,
            notable_rows_per_second: 1_000_000,
            ..forever.clone()
        });
        records.by_ref().take(15_000).for_each(|record| ledger.submit(record));
        ledger.close();
    }
}

pub fn p95_total_ms(records: &[Record]) -> f64 {
    let mut totals: Vec<f64> =
        records.iter().filter(|record| record.is_whole()).map(|record| record.total_ms).collect();
    totals.sort_by(f64::total_cmp);
    totals.get((totals.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}
