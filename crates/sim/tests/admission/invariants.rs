use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_sim::{Fault, FaultKind, Profile, Scenario, Workload};
use weir_types::{Moment, Outcome};

use crate::requests;

const TROUBLE_SECONDS: f64 = 40.0;
const CALM_SECONDS: f64 = 1000.0;

/// Mixed traffic with clients that leave and engines that fail; much later, a few ordinary requests.
fn troubled(seed: u64) -> Scenario {
    let mut random = fastrand::Rng::with_seed(seed);
    let profile = |random: &mut fastrand::Rng| Profile { noise: 0.1, ..Profile::GPUS[random.usize(..4)] };
    let engines: Vec<_> = (0..random.usize(1..=3)).map(|_| profile(&mut random)).collect();
    let mut all = Vec::new();
    for (class, workload) in [
        ("interactive", Workload::Chat),
        ("standard", Workload::Code),
        ("batch", Workload::Embeddings),
        ("batch", Workload::Chat),
    ] {
        all.extend(requests(workload, 4.0 * random.f64(), TROUBLE_SECONDS, class, random.u64(..)));
    }
    for request in &mut all {
        request.tenant = random.u8(..5).to_string().into();
        request.streamed &= random.u8(..4) > 0;
        request.leaves_after = (random.u8(..8) == 0).then(|| Duration::from_millis(random.u64(..5000)));
    }
    for mut request in requests(Workload::Chat, 0.5, 20.0, "interactive", seed) {
        request.job.arrival = request.job.arrival.plus_seconds(CALM_SECONDS);
        all.push(request);
    }
    let mut scenario = Scenario::new(&engines, all, seed);
    scenario.scrape_interval = scenario.scrape_interval.filter(|_| random.bool());
    scenario.detailed_usage = random.bool();
    scenario.until = Moment::from_seconds(CALM_SECONDS + 100.0);
    for engine in 0..engines.len() {
        let at = random.f64() * TROUBLE_SECONDS;
        let (fault, repair) = match random.u8(..3) {
            0 => (FaultKind::Speed(0.2), FaultKind::Speed(1.0)),
            1 => (FaultKind::Hang, FaultKind::Resume),
            _ => (FaultKind::Die, FaultKind::Restart(profile(&mut random))),
        };
        scenario.faults.push(Fault { at: Moment::from_seconds(at), engine, kind: fault });
        scenario.faults.push(Fault {
            at: Moment::from_seconds(at + 60.0 * random.f64()),
            engine,
            kind: repair,
        });
    }
    scenario
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_request_gets_one_outcome_and_the_queue_drains_once_faults_stop(seed: u64) {
        let scenario = troubled(seed);
        let run = scenario.run();
        let mut ended: Vec<_> = run.played.iter().map(|played| played.request).collect();
        ended.sort_unstable();
        prop_assert!(ended.into_iter().eq(0..scenario.requests.len()));
        prop_assert_eq!((run.last_snapshot.queued, run.last_snapshot.in_flight), (0, 0));
        for played in run.played {
            let (job, record) = (&scenario.requests[played.request].job, played.record);
            prop_assert_eq!(record.phases.total_ms(), record.total_ms);
            prop_assert!(record.phases.queue_ms < 400_000.0, "starved: {record:?}");
            if record.outcome == Some(Outcome::Complete) {
                prop_assert_eq!(record.output_tokens, job.output_tokens);
            }
            if job.arrival.seconds() >= CALM_SECONDS {
                prop_assert_eq!(record.within_objective, Some(true), "{:?}", record);
            }
        }
    }
}
