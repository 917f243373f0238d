//! Plays a staged scenario into a real ledger, and asks the doctor. The benchmark uses this too.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use weir_config::{Config, Overrides};
use weir_insight::doctor::{Diagnosis, doctor};
use weir_ledger::{Ledger, Options, Reader, Selection};
use weir_sim::{Run, Staging};

pub type Fallible<T> = Result<T, Box<dyn Error>>;

pub fn at(seconds: f64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs_f64(seconds)
}

pub fn write(dir: &Path, run: Run) -> Fallible<Reader> {
    // Virtual time passes too fast for the sampling budget, and in 1970.
    let options = Options {
        row_age: Duration::MAX,
        rollup_age: Duration::MAX,
        rows_per_second: u32::MAX,
        notable_rows_per_second: u32::MAX,
        ..Options::new(dir)
    };
    let (mut played, mut samples) = (run.played.into_iter().peekable(), run.samples.into_iter().peekable());
    // A ledger drops what its writer cannot keep up with, so it is filled in parts.
    loop {
        let ledger = Ledger::open(options.clone());
        played.by_ref().take(15_000).for_each(|played| ledger.submit(played.record));
        samples.by_ref().take(5000).for_each(|sample| ledger.submit_sample(sample));
        ledger.close();
        assert_eq!((ledger.health().dropped, ledger.health().dropped_signals), (0, 0));
        if played.peek().is_none() && samples.peek().is_none() {
            return Ok(Reader::open(dir)?);
        }
    }
}

/// Over the last 5 minutes, as by default. Fails if a finding's config would not pass `check`.
pub fn diagnose(staging: &Staging, seconds: f64, seed: u64) -> Fallible<Diagnosis> {
    let dir = tempfile::tempdir()?;
    let reader = write(dir.path(), staging.scenario(seconds, seed).run())?;
    let diagnosis = doctor(&reader, &Selection::default(), at(seconds))?;
    for config in diagnosis.findings.iter().filter_map(|finding| finding.config.as_ref()) {
        Config::parse(config, &Overrides::default()).map_err(|error| format!("{config}\n{error}"))?;
    }
    Ok(diagnosis)
}

pub fn is_right(staging: &Staging, diagnosis: &Diagnosis) -> bool {
    let first = diagnosis.findings.first();
    first.map(|finding| finding.id.as_str()) == staging.cause
        && staging.variant.is_none_or(|variant| first.is_some_and(|finding| finding.variant == variant))
}
