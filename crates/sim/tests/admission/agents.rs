//! Agents in a closed loop, on an engine whose cache holds about ten of their sessions.

use std::time::Duration;

use weir_sched::SessionState;
use weir_sim::{AgentsScore, Fault, FaultKind, Job, PrefixCache, Profile, Request, Scenario, Sessions};
use weir_types::{HeldBy, Moment, Record};

const ENGINE: Profile = Profile { kv_tokens: 130_000, ..Profile::A100 };
/// Such an engine usually runs on a small GPU, which is slow to read prompts.
const SLOTS: Profile = Profile {
    prefix_cache: PrefixCache::Slots,
    max_sequences: 4,
    prices: weir_model::Prices { prompt_token: 120e-6, pair: 6e-9, ..Profile::A100.prices },
    ..Profile::A100
};
const WINDOW_SECONDS: [f64; 2] = [60.0, 200.0];

fn offloading(offloaded_tokens: u32) -> Profile {
    Profile { prefix_cache: PrefixCache::Blocks { offloaded_tokens }, ..ENGINE }
}

fn agents(engines: &[Profile], counts: &[(&str, u64)]) -> Scenario {
    let sessions = Sessions::built_in(1).scaled(0.2, 0.2, Duration::from_secs(10), 5.0);
    let (mut requests, until) = (Vec::new(), Moment::from_seconds(300.0));
    for (tenant, count) in counts {
        for number in 0..*count {
            let (start, seed) = (Moment::from_seconds(30.0 * number as f64 / *count as f64), requests.len());
            sessions.add_agent(&mut requests, tenant, [start, until], seed as u64);
        }
    }
    Scenario { until, ..Scenario::new(engines, requests, 1) }
}

fn score(scenario: Scenario) -> AgentsScore {
    AgentsScore::of([scenario].into_iter(), WINDOW_SECONDS)
}

fn ungated(scenario: Scenario) -> AgentsScore {
    score(scenario.with_fixed_cap(None, Duration::ZERO))
}

#[test]
fn sessions_that_take_turns_get_twice_the_work_done_and_none_waits_for_ever() {
    let plain = ungated(agents(&[ENGINE], &[("a", 24)]));
    for has_metrics in [true, false] {
        let mut scenario = agents(&[ENGINE], &[("a", 24)]);
        scenario.scrape_interval.take_if(|_| !has_metrics);
        let gated = score(scenario);
        assert!(gated.gains_over(&plain).iter().all(|gain| *gain > 2.0), "{gated:?} {plain:?}");
        assert!(gated.median_wait_seconds < 2.0 && gated.longest_wait_seconds < 95.0, "{gated:?}");
    }
}

#[test]
fn nobody_waits_for_room_where_all_fit_or_where_nothing_is_cached() {
    let uncached = Profile { prefix_cache: PrefixCache::Off, ..ENGINE };
    for (engine, count) in [(ENGINE, 4), (uncached, 24), (offloading(600_000), 24), (SLOTS, 3)] {
        let scenario = agents(&[engine], &[("a", count)]);
        let (gated, plain) = (score(scenario.clone()), ungated(scenario));
        assert!(gated.held_for_room == 0.0 && gated.turns > 0.95 * plain.turns, "{gated:?} {plain:?}");
    }
}

#[test]
fn the_cache_is_taken_to_include_what_the_engine_offloads() {
    let scenario = agents(&[offloading(130_000)], &[("a", 40)]);
    let learned = scenario.run().last_snapshot.backends[0].learned.cache_tokens.unwrap();
    assert!((220_000..290_000).contains(&learned), "{learned}");
    let (gated, plain) = (score(scenario.clone()), ungated(scenario));
    assert!(gated.gains_over(&plain).iter().all(|gain| *gain > 1.5), "{gated:?} {plain:?}");
}

#[test]
fn where_the_engine_caches_by_slot_as_many_sessions_have_a_place_as_there_are_slots() {
    let scenario = Scenario { detailed_usage: true, ..agents(&[SLOTS], &[("a", 8)]) };
    let mut most = 0;
    scenario.run_watched(|now, scheduler| {
        most = most.max(scheduler.sessions(now).iter().filter(|it| it.backend.is_some()).count());
    });
    assert_eq!(most, 4);
    let (gated, plain) = (score(scenario.clone()), ungated(scenario));
    assert!(gated.gains_over(&plain).iter().all(|gain| *gain > 1.3), "{gated:?} {plain:?}");
}

/// Of the first turns that came once the cache was full.
fn first_turns(scenario: &Scenario) -> Vec<Record> {
    let records = scenario.run().played.into_iter().map(|it| it.record);
    records.filter(|it| it.turn == Some(1) && it.arrived_at.as_duration().as_secs() > 60).collect()
}

#[test]
fn a_new_session_waits_before_its_prompt_is_read_and_less_long_where_people_type() {
    let longest_wait_ms = |has_person: bool| {
        let mut scenario = agents(&[ENGINE], &[("a", 24)]);
        if has_person {
            (scenario.requests[0].calls_tool, scenario.requests[1].pause) = (false, Duration::from_secs(20));
        }
        first_turns(&scenario).iter().filter_map(|it| it.ttft_ms).fold(0.0, f64::max)
    };
    let [unattended, attended] = [false, true].map(longest_wait_ms);
    assert!(unattended > 30_000.0 && attended < unattended / 2.0, "{unattended} {attended}");
}

#[test]
fn long_prompts_that_start_unlike_any_session_never_wait_for_a_place() {
    let mut scenario = agents(&[ENGINE], &[("a", 24)]);
    scenario.requests.extend((0..20).map(|number| {
        let arrival = Moment::from_seconds(70.0 + 10.0 * f64::from(number));
        Request::new(Job { arrival, ..Job::new(6000, 20) }, "documents", "standard")
    }));
    let mut records = first_turns(&scenario);
    records.retain(|it| it.tenant == "documents");
    assert!(records.len() == 20 && records.iter().all(|it| it.held_by != Some(HeldBy::CacheRoom)));
}

#[test]
fn people_who_pause_for_long_keep_nobody_waiting() {
    let mut scenario = agents(&[ENGINE], &[("a", 24)]);
    scenario
        .requests
        .iter_mut()
        .for_each(|turn| (turn.pause, turn.calls_tool) = (Duration::from_secs(40), false));
    assert_eq!(score(scenario).held_for_room, 0.0);
}

#[test]
fn tenants_share_the_engine_by_weight_and_not_by_their_number_of_sessions() {
    for weight in [1.0, 2.0] {
        let mut scenario = agents(&[ENGINE], &[("many", 40), ("few", 12)]);
        scenario.config.tenants.entry("few".into()).or_default().weight = weight;
        let seconds = score(scenario).engine_seconds;
        let share = seconds["few"] / (seconds["few"] + seconds["many"]);
        assert!((share / (weight / (1.0 + weight)) - 1.0).abs() < 0.15, "{share} at {weight}");
    }
}

#[test]
fn a_turn_is_never_refused_for_lack_of_a_place_or_kept_waiting_until_its_caller_leaves() {
    let impatient = |request: &mut Request| {
        (request.client.timeout, request.client.tells_timeout) = (Some(Duration::from_secs(40)), true);
    };
    let behind_nginx = |request: &mut Request| {
        (request.streamed, request.client.timeout) = (false, Some(Duration::from_secs(60)));
    };
    for change in [impatient, behind_nginx] {
        let mut scenario = agents(&[ENGINE], &[("a", 24)]);
        scenario.requests.iter_mut().for_each(change);
        let records =
            |scenario: &Scenario| Vec::from_iter(scenario.run().played.into_iter().map(|it| it.record));
        let [gated, plain] = [&scenario, &scenario.clone().with_fixed_cap(None, Duration::ZERO)].map(records);
        assert!(gated.iter().any(|record| record.held_by == Some(HeldBy::CacheRoom)));
        assert_eq!(gated.iter().find(|record| record.backend.is_none()), None);
        // A long answer can outlast its caller by itself.
        let [gated, plain] = [gated, plain].map(|all| all.iter().filter(|it| !it.is_whole()).count());
        assert!(gated <= plain / 2, "{gated} failed, and {plain} with no gate");
    }
}

#[test]
fn turns_return_to_their_replica_and_leave_one_that_dies() {
    let mut scenario = agents(&[ENGINE; 2], &[("a", 40)]);
    assert!(score(scenario.clone()).same_replica > 0.95);
    scenario.faults.push(Fault { at: Moment::from_seconds(50.0), engine: 0, kind: FaultKind::Die });
    let survivor = score(scenario);
    assert!(survivor.cache_hits > 0.8 && survivor.longest_wait_seconds < 240.0, "{survivor:?}");
}

#[test]
fn waits_are_as_short_after_an_outage_as_before() {
    let mut scenario = agents(&[ENGINE], &[("a", 24)]);
    for (seconds, kind) in [(45.0, FaultKind::Die), (50.0, FaultKind::Restart(ENGINE))] {
        scenario.faults.push(Fault { at: Moment::from_seconds(seconds), engine: 0, kind });
    }
    let mut longest_ms = 0.0_f64;
    scenario.run_watched(|now, scheduler| {
        if now.seconds() > 290.0 {
            let waiting = scheduler.sessions(now).into_iter().filter(|it| it.state == SessionState::Waiting);
            longest_ms = waiting.map(|it| it.since_ms).fold(longest_ms, f64::max);
        }
    });
    assert!((1.0..95_000.0).contains(&longest_ms), "{longest_ms}");
}

#[test]
fn waiting_sessions_are_listed_and_ask_for_replicas() {
    let mut seen = None;
    agents(&[ENGINE], &[("a", 24)]).run_watched(|now, scheduler| {
        if now.seconds() > 100.0 {
            seen.get_or_insert_with(|| (scheduler.sessions(now), scheduler.snapshot(now)));
        }
    });
    let (sessions, snapshot) = seen.unwrap();
    let waiting = sessions.iter().filter(|it| it.state == SessionState::Waiting).count();
    assert!((8..20).contains(&waiting) && sessions.len() > 20, "{sessions:?}");
    assert!(snapshot.demand[0].replicas > Some(1.5), "{:?}", snapshot.demand);
}

#[test]
fn the_tokens_that_are_said_to_be_read_again_are_about_those_that_were() {
    for is_observed in [false, true] {
        let mut scenario = agents(&[ENGINE], &[("a", 24)]);
        scenario.config.observe = is_observed;
        let (mut said, mut real) = (0.0, 0.0);
        for played in scenario.run().played {
            let job = &scenario.requests[played.request].job;
            let Some(before) = scenario.requests[played.request].follows else { continue };
            let before = scenario.requests[before].job.whole_blocks();
            let shared = before.iter().zip(job.whole_blocks()).take_while(|(a, b)| a == b).count() as u32;
            real += f64::from(
                (shared * job.prefix.block_tokens).saturating_sub(played.truth.unwrap().cached_tokens),
            );
            said += f64::from(played.record.recomputed_tokens.unwrap_or(0));
        }
        assert!((said / real - 1.0).abs() < 0.2, "{said} of {real}");
    }
}
