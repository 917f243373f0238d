//! Two runs on one simulated engine, and a run on an engine that is really slower.

use std::io::{self, Write};
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use weir_insight::compare::{Comparison, Side, Verdict};
use weir_insight::text::Table;
use weir_ledger::{LengthEdges, Range};
use weir_sim::{Fault, FaultKind, Profile, Workload};
use weir_types::{Moment, Record};

use crate::simulated::{arrivals, records, scenario};

const PAIRS: u64 = 100;
const DRIFT_SECONDS: usize = 20;

/// A name, the lengths, requests a second, seconds, and how far the engine's speed wanders.
const CASES: [(&str, Workload, f64, f64, f64); 6] = [
    ("chat, light, 2 min", Workload::Chat, 2.0, 120.0, 0.0),
    ("chat, light, 10 min", Workload::Chat, 2.0, 600.0, 0.0),
    ("chat, light, 10 min, speed wanders by 20%", Workload::Chat, 2.0, 600.0, 0.2),
    ("chat, busy, 2 min", Workload::Chat, 7.0, 120.0, 0.0),
    ("chat, busy, 10 min", Workload::Chat, 7.0, 600.0, 0.0),
    ("code, half load, 10 min", Workload::Code, 3.5, 600.0, 0.0),
];

pub fn run() -> anyhow::Result<()> {
    let mut table = Table::new("<>");
    table.row([
        "simulated, of 100 pairs",
        "same: a difference claimed",
        "same: workload warning",
        "20% slower: found",
    ]);
    for (name, workload, rate, seconds, drift) in CASES {
        let play = |seed: u64| {
            let mut scenario = scenario(
                &[Profile { noise: 0.1, ..Profile::A100 }],
                arrivals(workload, rate, seconds, seed),
                seed,
            );
            let mut random = Rng::with_seed(!seed);
            let spell = |second: usize| Fault {
                at: Moment::from_seconds(second as f64),
                engine: 0,
                kind: FaultKind::Speed(1.0 + drift * (2.0 * random.f64() - 1.0)),
            };
            scenario.faults = (0..seconds as usize).step_by(DRIFT_SECONDS).map(spell).collect();
            records(&scenario)
        };
        let side = |records: &[Record], slowness: f64| {
            let to = Timestamp::UNIX_EPOCH + Duration::from_secs(seconds as u64);
            let mut side = Side::new(Range { from: Timestamp::UNIX_EPOCH, to });
            for record in records {
                let [ttft_ms, tpot_ms] = [record.ttft_ms, record.tpot_ms].map(|ms| Some(ms? * slowness));
                side.add(&Record {
                    ttft_ms,
                    tpot_ms,
                    total_ms: record.total_ms * slowness,
                    ..record.clone()
                });
            }
            side
        };
        let mut counts = [0; 3];
        let mut after = play(0);
        for seed in 1..=PAIRS {
            let before = std::mem::replace(&mut after, play(seed));
            // A slower engine would also queue more, so its latency would grow by more than the 20% that is asked about.
            let [same, slower] = [1.0, 1.2].map(|slowness| {
                Comparison::of([side(&before, 1.0), side(&after, slowness)], &[], &LengthEdges::default())
            });
            let found = [
                same.verdict != Verdict::NoClearDifference,
                !same.workload.matches,
                slower.verdict == Verdict::Worse,
            ];
            counts.iter_mut().zip(found).for_each(|(count, found)| *count += u32::from(found));
        }
        table.row([name.to_owned()].into_iter().chain(counts.map(|count| count.to_string())));
    }
    Ok(writeln!(io::stdout(), "{table}")?)
}
