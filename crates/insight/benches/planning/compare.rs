//! Two runs on one simulated engine, and a run on an engine that is really slower.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use fastrand::Rng;
use jiff::Timestamp;
use weir_insight::compare::{CompareQuery, Comparison, Side, Verdict, compare};
use weir_insight::text::Table;
use weir_ledger::{Dimension, LengthEdges, Range, Reader, Selection};
use weir_sim::{Fault, FaultKind, Profile, Workload};
use weir_types::{Moment, Record};

use crate::simulated::{arrivals, records, scenario};

/// The intervals were designed on seeds under 1,000.
pub const FIRST_SEED: u64 = 1000;
const PAIRS: u64 = 100;
const SPELL_SECONDS: usize = 20;
/// Of the engine's speed, the most that one spell adds or takes away.
const SPELL_DRIFT: f64 = 0.2;

#[derive(Clone, Copy)]
enum Speed {
    Steady,
    /// Each spell is drawn afresh.
    Wanders,
    /// Each spell keeps most of the one before, as with heat or a neighbour. It forgets in about 90 s.
    Drifts,
}

/// A name, the lengths, requests a second, and seconds. The engine can do about 9 chats a second.
const CASES: [(&str, Workload, f64, f64, Speed); 9] = [
    ("chat, light, 2 min", Workload::Chat, 2.0, 120.0, Speed::Steady),
    ("chat, light, 10 min", Workload::Chat, 2.0, 600.0, Speed::Steady),
    ("chat, light, 10 min, speed wanders", Workload::Chat, 2.0, 600.0, Speed::Wanders),
    ("chat, light, 10 min, speed drifts", Workload::Chat, 2.0, 600.0, Speed::Drifts),
    ("chat, light, 30 min, speed drifts", Workload::Chat, 2.0, 1800.0, Speed::Drifts),
    ("chat, busy, 2 min", Workload::Chat, 7.0, 120.0, Speed::Steady),
    ("chat, busy, 10 min", Workload::Chat, 7.0, 600.0, Speed::Steady),
    ("chat, busy, 10 min, speed drifts", Workload::Chat, 7.0, 600.0, Speed::Drifts),
    ("code, half load, 10 min", Workload::Code, 3.5, 600.0, Speed::Steady),
];

impl Speed {
    fn spells(self, seconds: f64, seed: u64, slowness: f64) -> Vec<Fault> {
        let (size, kept) = match self {
            Self::Steady => (0.0, 0.0),
            Self::Wanders => (SPELL_DRIFT, 0.0),
            Self::Drifts => (SPELL_DRIFT / 2.0, 0.8),
        };
        let (mut random, mut offset) = (Rng::with_seed(!seed), 0.0);
        let offsets = std::iter::repeat_with(|| {
            offset = kept * offset + size * (2.0 * random.f64() - 1.0);
            offset
        });
        let spell = |(second, offset): (usize, f64)| Fault {
            at: Moment::from_seconds(second as f64),
            engine: 0,
            kind: FaultKind::Speed((1.0 + offset) / slowness),
        };
        // The drift is under way when the run starts.
        (0..seconds as usize).step_by(SPELL_SECONDS).zip(offsets.skip(30)).map(spell).collect()
    }
}

/// Plays the cases that have `only` in their name.
pub fn run(first_seed: u64, only: &str) -> anyhow::Result<()> {
    let mut table = Table::new("<>");
    table.row([
        "simulated, of 100 pairs",
        "same: a difference claimed",
        "same: workload warning",
        "20% slower: found",
        "and within 5 points",
        "40% more load: engine blamed",
    ]);
    for (name, workload, rate, seconds, speed) in CASES.into_iter().filter(|case| case.0.contains(only)) {
        let play = |seed: u64, slowness: f64, load: f64| {
            let jobs = arrivals(workload, rate * load, seconds, seed);
            let mut scenario = scenario(&[Profile { noise: 0.1, ..Profile::A100 }], jobs, seed);
            scenario.faults = speed.spells(seconds, seed, slowness);
            records(&scenario)
        };
        let side = |records: &[Record]| {
            let to = Timestamp::UNIX_EPOCH + Duration::from_secs(seconds as u64);
            let mut side = Side::new(Range { from: Timestamp::UNIX_EPOCH, to });
            records.iter().for_each(|record| side.add(record));
            side
        };
        let mut counts = [0; 5];
        let mut after = play(first_seed, 1.0, 1.0);
        for seed in first_seed + 1..=first_seed + PAIRS {
            let before = std::mem::replace(&mut after, play(seed, 1.0, 1.0));
            let [same, slower, busier] = [&after, &play(seed, 1.2, 1.0), &play(seed, 1.0, 1.4)]
                .map(|after| Comparison::of([side(&before), side(after)], &[], &LengthEdges::default()));
            let is_found = slower.verdict == Verdict::Worse && slower.engine.verdict == Verdict::Worse;
            let found = [
                same.verdict != Verdict::NoClearDifference,
                !same.workload.matches,
                is_found,
                is_found && slower.engine.change.is_some_and(|change| (change - 0.2).abs() <= 0.05),
                busier.engine.verdict != Verdict::NoClearDifference,
            ];
            counts.iter_mut().zip(found).for_each(|(count, found)| *count += u32::from(found));
        }
        table.row([name.to_owned()].into_iter().chain(counts.map(|count| count.to_string())));
    }
    Ok(writeln!(io::stdout(), "{table}")?)
}

/// Around the middle of a filled ledger, each time with a new reader, as the command has.
pub fn time(directory: &Path) -> anyhow::Result<()> {
    const RUNS: usize = 3;
    let reader = Reader::open(directory)?;
    let span = reader.span().context("the ledger is empty")?;
    let middle = span.from + span.to.duration_since(span.from) / 2;
    let some = reader.thinned_rows(span, &Selection::default(), None, 10)?;
    let tenant = &some.first().context("the ledger has no rows")?.tenant;
    for window in ["1h", "1000d"] {
        let of_tenant = Selection::default().with(Dimension::Tenant, tenant.as_str());
        for (whose, selection) in [("everyone", Selection::default()), (tenant.as_str(), of_tenant)] {
            let query = CompareQuery {
                at: Some(middle),
                window: Some(window.into()),
                selection,
                ..CompareQuery::default()
            };
            let (mut seconds, mut requests) = ([0.0; RUNS], 0);
            for seconds in &mut seconds {
                let started = Instant::now();
                let Comparison { before, after, .. } = compare(&Reader::open(directory)?, &query, span.to)?;
                (*seconds, requests) = (started.elapsed().as_secs_f64(), before.requests + after.requests);
            }
            writeln!(io::stdout(), "{window} a side, {whose}, {requests} requests: {seconds:.2?} s")?;
        }
    }
    Ok(())
}
