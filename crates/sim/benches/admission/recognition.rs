//! How well sessions are recognised without ids, and what it takes to remember them.

use weir_config::{Backend, Config};
use weir_sched::{Arrival, CallResult, Scheduler};
use weir_sim::{Profile, Scenario, Sessions};
use weir_types::{Moment, PrefixMark, PromptShape, Usage};

use crate::score::Targets;

const AGENTS: u64 = 100;
const SECONDS: f64 = 6000.0;
/// So that all turns are answered soon, whatever their size.
const AMPLE: Profile = Profile { kv_tokens: 50_000_000, context_tokens: 2_000_000, ..Profile::H100 };
const REMEMBERED_SESSIONS: u32 = 100_000;
/// As many as a prompt of 256 KiB has.
const MARKS: u32 = 300;

/// The sessions have their full size and their own gaps.
pub fn accuracy(sessions: &Sessions, targets: &mut Targets) {
    let (mut requests, until) = (Vec::new(), Moment::from_seconds(SECONDS));
    (0..AGENTS).for_each(|seed| sessions.add_agent(&mut requests, "agents", [Moment::START, until], seed));
    let scenario = Scenario { until, ..Scenario::new(&[AMPLE], requests, 1) };
    let mut records = vec![None; scenario.requests.len()];
    scenario.run().played.into_iter().for_each(|played| records[played.request] = Some(played.record));

    // All turns, and those that repeat more of the turn before than what every session starts with.
    let (mut all, mut telling) = ([0.0; 2], [0.0; 2]);
    for (request, record) in scenario.requests.iter().zip(&records) {
        let Some(record) = record else { continue };
        let before = request.follows.filter(|_| !request.starts_session);
        let is_right = match before.and_then(|before| records[before].as_ref()) {
            Some(before) => record.session == before.session,
            None => record.turn == Some(1),
        };
        let is_telling = before.is_none_or(|before| {
            let [earlier, own] = [&scenario.requests[before], request].map(|it| it.job.whole_blocks());
            let shared = earlier.iter().zip(own).take_while(|(a, b)| a == b).count() as u32;
            shared * request.job.prefix.block_tokens > sessions.system_tokens()
        });
        for counts in [Some(&mut all), is_telling.then_some(&mut telling)].into_iter().flatten() {
            *counts = [counts[0] + f64::from(u8::from(is_right)), counts[1] + 1.0];
        }
    }
    println!(
        "\nTurns joined to the right session: {:.2}% of {}, and {:.2}% of the {} that repeat some of their history",
        100.0 * all[0] / all[1],
        all[1],
        100.0 * telling[0] / telling[1],
        telling[1]
    );
    targets.at_least("turns joined to the right session", &[all[0] / all[1]], 0.99);
}

/// Measured, on Linux. Run it alone, or it will fill memory that other parts have freed.
pub fn memory(targets: &mut Targets) {
    let config = Config { backends: vec![Backend::at("engine")], observe: true, ..Config::default() };
    let (mut scheduler, before) = (Scheduler::new(&config, 1), resident_mib());
    for (session, marks) in (0..REMEMBERED_SESSIONS).flat_map(|session| [(session, 50), (session, MARKS)]) {
        let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(session.into()).u64(..));
        let prompt = PromptShape {
            word_bytes: marks * 1000,
            length: marks * 1000,
            message_ends: vec![u64::from(session) << 16 | u64::from(marks)],
            marks: (1..=marks).map(|it| PrefixMark { hash: random.u64(..), offset: it * 1000 }).collect(),
            ..PromptShape::default()
        };
        let now = Moment::from_seconds(f64::from(session) / 100.0);
        let call = scheduler.handle_arrival(now, Arrival { prompt, ..crate::decision::arrival(now) });
        while scheduler.poll_action().is_some() {}
        scheduler.handle_end(now, call, &CallResult::whole(Usage::default()));
    }
    let mib = resident_mib() - before;
    println!("\n{REMEMBERED_SESSIONS} remembered sessions (measured): {mib:.0} MiB");
    targets.at_most("MiB for 100,000 remembered sessions", &[mib], 100.0);
}

fn resident_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.split("VmRSS:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(f64::NAN) / 1024.0
}
