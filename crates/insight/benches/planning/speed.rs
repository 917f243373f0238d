//! An hour of 100 requests a second, from the ledger's file to the prediction.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::ensure;
use jiff::Timestamp;
use weir_insight::whatif::{Question, Recording, Replicas, Subject, whatif};
use weir_ledger::Selection;
use weir_sim::{Profile, Workload};

use crate::simulated::{arrivals, records, scenario, write_ledger};

const SECONDS: f64 = 3600.0;

pub fn run() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let engines = [Profile { noise: 0.1, ..Profile::H100 }; 6];
    write_ledger(
        directory.path(),
        records(&scenario(&engines, arrivals(Workload::Chat, 100.0, SECONDS, 1), 1)),
    );

    let (start, cpu_start) = (Instant::now(), cpu_seconds()?);
    let recording = Recording::read(
        &weir_ledger::Reader::open(directory.path())?,
        &Selection::default(),
        Timestamp::now(),
    )?;
    let read = cpu_seconds()? - cpu_start;
    let question = Question { replicas: Replicas::Count(5), ..Question::default() };
    let answer = whatif(Subject::Ledger(&recording, None), &question)?;
    let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds()? - cpu_start);
    ensure!(answer.prediction.is_some(), "{answer}");
    let speed = SECONDS / cpu;
    let summary = format!(
        "{cpu:.1} s of CPU, {read:.1} s of them to read: {speed:.0}x real time; {wall:.1} s by the clock"
    );
    Ok(writeln!(io::stdout(), "{answer}\n{summary}")?)
}

/// Of this thread, which does all the work. Unlike the clock, it does not count other programs.
fn cpu_seconds() -> anyhow::Result<f64> {
    let schedstat = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(schedstat.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
}
