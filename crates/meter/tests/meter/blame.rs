use weir_meter::{Booking, EngineTime, Harm, WorkLog};
use weir_types::{Blame, Name};

use crate::at;

fn added(added_seconds: f64) -> EngineTime {
    EngineTime { added_seconds, shared_seconds: 0.0 }
}

/// One request of 9,000 prompt tokens, worked on every 50 ms.
fn work(log: &mut WorkLog, tenants: &[(&str, f64)], from: f64, to: f64) {
    let mut last_booked = None;
    for tick in 0..((to - from) * 20.0) as u32 {
        let now = at(from + f64::from(tick) / 20.0);
        for &(tenant, seconds) in tenants {
            log.book(
                now,
                Booking { tenant: &tenant.into(), time: added(seconds), prompt_tokens: 9000, last_booked },
            );
        }
        last_booked = Some(now);
    }
}

fn blame(log: &WorkLog, from: f64, to: f64, own: Option<Booking>) -> Vec<Blame> {
    WorkLog::blame([log].into_iter(), at(from), at(to), own, Harm::Waiting)
}

#[test]
fn only_work_done_during_the_wait_is_blamed_however_long_the_wait() {
    for seconds in [2.0, 40.0, 600.0] {
        let mut log = WorkLog::default();
        work(&mut log, &[("before", 100.0)], 0.0, 96.0);
        work(&mut log, &[("etl", 40.0), ("etl", 40.0), ("chat", 20.0)], 96.0, 96.0 + seconds);
        let found = blame(&log, 96.0, 96.0 + seconds, None);
        for (blame, (tenant, share, requests)) in found[..2].iter().zip([("etl", 0.8, 2), ("chat", 0.2, 1)]) {
            assert_eq!((blame.tenant.as_str(), blame.requests), (tenant, requests));
            assert!((blame.share - share).abs() < 0.02, "{found:?}");
        }
        assert_eq!(found[0].mean_prompt_tokens, 9000);
    }
}

#[test]
fn a_request_is_not_blamed_for_its_own_prompt() {
    let mut log = WorkLog::default();
    work(&mut log, &[("etl", 1.0)], 0.0, 2.0);
    let own = Booking { tenant: &"chat".into(), time: added(5000.0), prompt_tokens: 5000, last_booked: None };
    log.book(at(2.0), own);
    let found = blame(&log, 0.0, 2.0, Some(own));
    assert_eq!((found.len(), found[0].tenant.as_str(), found[0].share), (1, "etl", 1.0));
}

#[test]
fn a_heavy_tenant_is_found_among_ten_thousand() {
    let mut log = WorkLog::default();
    for number in 0..10_000 {
        let tenant: Name = if number % 10 == 0 { "etl".into() } else { number.to_string().into() };
        log.book(
            at(f64::from(number) / 5000.0),
            Booking { tenant: &tenant, time: added(1.0), prompt_tokens: 1, last_booked: None },
        );
    }
    let found = blame(&log, 0.0, 2.0, None);
    assert_eq!((found.len(), found[0].tenant.as_str(), found[0].share), (1, "etl", 0.1));
}

#[test]
fn holding_a_place_is_blamed_for_waits_and_only_added_time_for_slow_decoding() {
    let mut log = WorkLog::default();
    let chat = EngineTime { added_seconds: 0.1, shared_seconds: 0.6 };
    for (tenant, time) in [("chat", chat), ("etl", added(0.3))] {
        log.book(at(1.0), Booking { tenant: &tenant.into(), time, prompt_tokens: 1, last_booked: None });
    }
    let first = |harm| {
        let Blame { tenant, share, .. } =
            WorkLog::blame([&log].into_iter(), at(0.0), at(2.0), None, harm).remove(0);
        (tenant.to_string(), share)
    };
    assert_eq!(first(Harm::Waiting), ("chat".into(), 0.7));
    assert_eq!(first(Harm::SlowDecoding { lost_seconds: 0.4 }), ("etl".into(), 0.75));
    // As when the engine itself is slow, or serves callers that we do not see.
    assert_eq!(first(Harm::SlowDecoding { lost_seconds: 3.0 }), ("etl".into(), 0.1));
}
