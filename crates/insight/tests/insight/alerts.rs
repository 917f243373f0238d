//! The alert rules in virtual time, over made-up windows.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use weir_config::{Config, Overrides};
use weir_insight::alerts::{Alert, BackendState, Resolution, State, Trigger, Waiting, Watch, Window};
use weir_sim::{HEALTHY, INCIDENTS, Staging};
use weir_types::{AlertRule, AlertSeverity, Freshness, Moment, Outcome, Reason, Record, Route};

struct Rig {
    config: Arc<Config>,
    watch: Watch,
    seconds: u64,
    /// Apart from its requests, what each window holds.
    state: Window,
}

impl Rig {
    fn new(config: &str) -> Self {
        let overrides = Overrides { upstreams: vec!["http://gpu".into()], ..Overrides::default() };
        let config = Arc::new(Config::parse(config, &overrides).unwrap());
        let backend = BackendState {
            lost: None,
            freshness: Freshness::Fresh,
            scrape_error: None,
            kv_usage: Some(0.2),
            waiting: Some(0),
        };
        let state = Window { backends: [("gpu".into(), backend)].into(), ..Window::default() };
        Self { watch: Watch::new(config.clone(), "https://weir".into(), []), config, seconds: 0, state }
    }

    fn backend(&mut self) -> &mut BackendState {
        self.state.backends.get_mut("gpu").unwrap()
    }

    /// Each window has `requests`, which are quick and whole until `shape` changes them.
    fn run(&mut self, windows: u32, requests: u32, mut shape: impl FnMut(u32, &mut Record)) -> Vec<Alert> {
        let mut changes = Vec::new();
        for _ in 0..windows {
            let mut window = self.state.clone();
            for n in 0..requests {
                let mut record = Record::new("r".into(), Timestamp::UNIX_EPOCH, Route::Chat);
                (record.outcome, record.output_tokens) = (Some(Outcome::Complete), 100);
                (record.ttft_ms, record.tpot_ms) = (Some(100.0), Some(20.0));
                shape(n, &mut record);
                window.requests.add(&record, &self.config);
            }
            self.seconds += 10;
            let since = Duration::from_secs(self.seconds);
            changes.extend(self.watch.advance(Moment::START + since, Timestamp::UNIX_EPOCH + since, &window));
        }
        changes
    }

    fn calm(&mut self, windows: u32) -> Vec<Alert> {
        self.run(windows, 100, |_, _| {})
    }

    fn slow(&mut self, windows: u32, ttft_ms: f64) -> Vec<Alert> {
        self.run(windows, 100, |_, record| record.ttft_ms = Some(ttft_ms))
    }

    /// One request in `one_in` ends so.
    fn failing(&mut self, windows: u32, outcome: Outcome, one_in: u32) -> Vec<Alert> {
        self.run(windows, 100, |n, record| {
            record.outcome = Some(if n % one_in == 0 { outcome } else { Outcome::Complete })
        })
    }
}

fn rules(alerts: &[Alert]) -> Vec<AlertRule> {
    alerts.iter().map(|alert| alert.rule).collect()
}

fn only(alerts: Vec<Alert>) -> Alert {
    <[Alert; 1]>::try_from(alerts).unwrap().into_iter().next().unwrap()
}

#[test]
fn an_alert_needs_breaches_in_a_row_fires_once_and_announces_its_recovery() {
    let mut rig = Rig::new("");
    for _ in 0..3 {
        assert!(rig.failing(2, Outcome::StreamBroken, 5).is_empty() && rig.calm(3).is_empty());
    }
    let fired = only(rig.failing(20, Outcome::StreamBroken, 5));
    assert_eq!((fired.started_at.as_second(), fired.fired_at.as_second()), (150, 180));
    assert_eq!(
        fired.summary,
        "Class standard: the share of broken streams is 20% among 100 requests, against a limit of 2.0%."
    );
    assert_eq!(
        fired.link,
        "https://weir/?view=requests&from=1970-01-01T00%3A01%3A30Z&to=1970-01-01T00%3A03%3A01Z&class=standard&outcome=stream_broken"
    );
    assert!(
        rig.calm(2).is_empty()
            && rig.failing(1, Outcome::StreamBroken, 2).is_empty()
            && rig.calm(2).is_empty()
    );
    let ended = only(rig.calm(1));
    assert_eq!(
        (&ended.id, ended.ending, ended.figures.unwrap().worst),
        (&fired.id, Some(Resolution::Recovered), 0.5)
    );
    assert_eq!(Alert::from_event(&ended.to_event()), Some(ended));
}

#[test]
fn a_flapping_fault_keeps_the_quiet_period_and_fires_again_after_it() {
    let mut rig = Rig::new("");
    let first = only(rig.failing(3, Outcome::Timeout, 2));
    assert_eq!(only(rig.calm(3)).state, State::Resolved);
    let second = only(rig.failing(60, Outcome::Timeout, 2));
    assert_eq!(second.fired_at.as_second() - first.fired_at.as_second(), 300);
    assert_eq!(second.started_at.as_second(), 60);
}

#[test]
fn an_alert_that_the_quiet_period_holds_back_is_listed_with_its_worst_value() {
    let mut rig = Rig::new("");
    assert_eq!(rig.failing(3, Outcome::Timeout, 2).len() + rig.calm(3).len(), 2);
    assert!(rig.failing(4, Outcome::Timeout, 1).is_empty() && rig.failing(2, Outcome::Timeout, 4).is_empty());
    for state in [State::Firing, State::Resolved] {
        let held = only(rig.watch.held_back().cloned().collect());
        assert_eq!((held.state, held.held_back_by.as_deref()), (state, Some("quiet")));
        assert_eq!((held.figures.unwrap().worst, held.started_at.as_second()), (1.0, 60));
        assert!(rig.calm(3).is_empty());
    }
}

#[test]
fn thin_traffic_is_judged_once_there_is_enough_and_silence_is_no_recovery() {
    let mut rig = Rig::new("");
    let mut fail = |windows| rig.run(windows, 1, |_, record| record.outcome = Some(Outcome::UpstreamError));
    assert!(fail(29).is_empty());
    assert_eq!(only(fail(1)).figures.unwrap().samples, Some(10));
    assert_eq!(only(rig.run(30, 0, |_, _| {})).ending, Some(Resolution::NoData));

    let mut count = 0;
    let one_straggler_in_forty = rig.run(2000, 1, |_, record| {
        count += 1;
        record.ttft_ms = Some(if count % 40 == 0 { 1e5 } else { 100.0 });
    });
    assert_eq!(rules(&one_straggler_in_forty), []);
}

#[test]
fn a_late_p99_is_a_warning_and_a_late_p95_is_critical_and_stands_for_both() {
    let late = |one_in: u32| {
        let alert = only(Rig::new("").run(30, 100, |n, record| {
            (record.class, record.ttft_ms) =
                ("interactive".into(), Some(if n % one_in == 0 { 9000.0 } else { 90.0 }));
        }));
        (alert.rule, alert.severity)
    };
    assert_eq!(late(34), (AlertRule::TtftP99, AlertSeverity::Warning));
    assert_eq!(late(5), (AlertRule::TtftP95, AlertSeverity::Critical));
}

#[test]
fn a_baseline_with_no_variance_fires_on_a_real_rise_and_not_on_a_trifle() {
    let mut rig = Rig::new("");
    assert!(rig.calm(200).is_empty() && rig.slow(20, 900.0).is_empty());
    assert!(rig.run(20, 100, |_, record| record.tpot_ms = Some(35.0)).is_empty());
    assert!(rig.failing(20, Outcome::Truncated, 34).is_empty());
    let figures = only(rig.slow(3, 2500.0)).figures.unwrap();
    assert!(figures.trigger == Trigger::Baseline && figures.usual.unwrap() < 150.0, "{figures:?}");
}

#[test]
fn a_noisy_baseline_tolerates_three_sigmas() {
    let mut rig = Rig::new("");
    for _ in 0..100 {
        assert!(rig.slow(1, 8000.0).is_empty() && rig.slow(3, 200.0).is_empty());
    }
    assert!(rig.slow(3, 10_000.0).is_empty());
    assert_eq!(only(rig.slow(3, 16_000.0)).figures.unwrap().trigger, Trigger::Baseline);
}

#[test]
fn neither_an_incident_nor_its_build_up_drags_the_baseline() {
    let mut rig = Rig::new("");
    rig.calm(60);
    // Ten minutes of creeping up by 20 ms a window, and then an hour at the top.
    let fired = only(
        (1..=60)
            .flat_map(|step| rig.slow(1, 100.0 + 20.0 * f64::from(step)))
            .collect::<Vec<_>>()
            .into_iter()
            .chain(rig.slow(360, 3000.0))
            .collect(),
    );
    assert!(fired.figures.unwrap().usual.unwrap() < 300.0, "{fired:?}");
    assert_eq!(only(rig.calm(3)).figures.unwrap().usual, fired.figures.unwrap().usual);
    assert_eq!(only(rig.slow(3, 3000.0)).rule, AlertRule::TtftP95);
}

#[test]
fn a_lasting_change_within_the_objective_becomes_the_new_normal_and_one_outside_it_never() {
    let endings = |ttft_ms| {
        let mut rig = Rig::new("alerts.rules.ttft_p99.enabled = false");
        rig.calm(30);
        rig.slow(2500, ttft_ms).into_iter().map(|alert| alert.ending).collect::<Vec<_>>()
    };
    assert_eq!(endings(5000.0), [None, Some(Resolution::NewNormal)]);
    assert_eq!(endings(50_000.0), [None]);
}

#[test]
fn an_alert_outlives_a_restart_without_being_announced_twice() {
    let mut rig = Rig::new("");
    rig.calm(30);
    let fired = only(rig.run(3, 100, |_, record| record.tpot_ms = Some(50.0)));
    assert!(
        fired.summary.contains("slowest 5% of answers is 20.") && fired.summary.contains("usual 50."),
        "{fired:?}"
    );
    rig.watch = Watch::new(rig.config.clone(), String::new(), [fired.clone()]);
    assert!(rig.run(50, 100, |_, record| record.tpot_ms = Some(50.0)).is_empty());
    assert_eq!(only(rig.calm(3)).id, fired.id);

    let mut without = Rig::new("alerts.enabled = false");
    without.watch = Watch::new(without.config.clone(), String::new(), [fired]);
    assert_eq!(only(without.slow(9, 1e6)).ending, Some(Resolution::NoData));
}

#[test]
fn a_slowdown_that_comes_with_a_restart_is_judged_against_the_baseline_before_it() {
    let after_restart = |keep: fn(String) -> String| {
        let mut rig = Rig::new("");
        rig.calm(30);
        let kept = keep(serde_json::to_string(&rig.watch.baselines()).unwrap());
        rig.watch = Watch::new(rig.config.clone(), String::new(), []);
        rig.watch.recall(&serde_json::from_str::<Vec<_>>(&kept).unwrap());
        rules(&rig.slow(30, 2500.0))
    };
    assert_eq!(after_restart(|kept| kept), [AlertRule::TtftP95]);
    assert_eq!(after_restart(|_| "[]".into()), []);
    assert_eq!(after_restart(|kept| kept.replace(r#""mean":"#, r#""mean":-"#)), []);
}

#[test]
fn a_new_config_keeps_baselines_watches_a_new_class_and_ends_the_alerts_of_a_removed_one() {
    let mut rig = Rig::new("[classes.old]");
    let reload = |rig: &mut Rig, config| {
        rig.config = Rig::new(config).config;
        rig.watch.reconfigure(rig.config.clone(), String::new());
    };
    let time_out = |class: &'static str| {
        move |_, record: &mut Record| (record.class, record.outcome) = (class.into(), Some(Outcome::Timeout))
    };
    rig.calm(30);
    let old = only(rig.run(3, 100, time_out("old")));
    reload(&mut rig, "[classes.new]");
    let ended = only(rig.calm(1));
    assert_eq!((ended.id, ended.ending), (old.id, Some(Resolution::NoData)));
    assert_eq!(only(rig.slow(3, 2500.0)).figures.unwrap().trigger, Trigger::Baseline);
    assert_eq!(only(rig.run(3, 100, time_out("new"))).subject.class.as_deref(), Some("new"));
}

#[test]
fn each_outcome_has_its_rule_unless_the_class_expects_it() {
    for (outcome, rule) in [
        (Outcome::Truncated, AlertRule::Truncation),
        (Outcome::ClientGone, AlertRule::Cancellations),
        (Outcome::StreamBroken, AlertRule::BrokenStreams),
        (Outcome::UpstreamError, AlertRule::HttpErrors),
        (Outcome::Timeout, AlertRule::Timeouts),
        (Outcome::Refused, AlertRule::HttpErrors),
        (Outcome::Invalid, AlertRule::ClientErrors),
    ] {
        assert_eq!(only(Rig::new("").failing(9, outcome, 2)).rule, rule);
        let expected = format!("classes.standard.expected_outcomes = ['{outcome}']");
        assert!(Rig::new(&expected).failing(9, outcome, 1).is_empty());
    }
}

#[test]
fn what_an_operator_pauses_or_cancels_raises_no_alert_and_hides_none() {
    let mut rig = Rig::new("");
    let by_operator = |n: u32, record: &mut Record| {
        let (outcome, reason) = [
            (Outcome::Refused, Reason::Paused),
            (Outcome::Refused, Reason::Cancelled),
            (Outcome::StreamBroken, Reason::Cancelled),
        ][n as usize % 3];
        (record.outcome, record.reason) = (Some(outcome), Some(reason));
    };
    assert_eq!(rig.run(9, 100, by_operator), []);
    let alerts = rig.run(3, 2000, |n, record| match n {
        ..20 => record.outcome = Some(Outcome::Timeout),
        _ => by_operator(n, record),
    });
    assert_eq!(rules(&alerts), [AlertRule::Timeouts]);
}

#[test]
fn a_drained_backend_may_go_down() {
    let mut rig = Rig::new("");
    let drain = |rig: &mut Rig, drain| {
        let mut config = Config::clone(&rig.config);
        config.backends[0].drain = drain;
        rig.watch.reconfigure(config.into(), String::new());
    };
    rig.backend().lost = Some("connection refused".into());
    drain(&mut rig, true);
    assert_eq!(rig.calm(9), []);
    drain(&mut rig, false);
    assert_eq!(rules(&rig.calm(3)), [AlertRule::BackendLost]);
}

#[test]
fn unstreamed_answers_are_judged_by_estimate_and_batch_work_may_wait() {
    let waiting_a_minute = |class: &'static str| {
        let mut rig = Rig::new("");
        rig.state.waiting.insert(class.into(), Waiting { requests: 500, longest_wait_ms: 60_000.0 });
        rig.run(9, 100, |_, record| {
            (record.class, record.ttft_ms, record.tpot_ms) = (class.into(), None, None);
            (record.total_ms, record.phases.decode_ms) = (62_000.0, 2000.0);
        })
    };
    let alerts = waiting_a_minute("standard");
    assert_eq!(rules(&alerts), [AlertRule::TtftP95, AlertRule::QueueGrowth]);
    assert!(alerts[0].figures.unwrap().estimated && alerts[0].summary.contains("about"));
    assert!(waiting_a_minute("batch").is_empty());
}

#[test]
fn a_queue_that_drains_or_moves_quickly_is_no_alert() {
    let alerts = |lengths: &[u32], longest_wait_ms| {
        let mut rig = Rig::new("");
        let step = |&requests| {
            rig.state.waiting.insert("standard".into(), Waiting { requests, longest_wait_ms });
            rig.calm(1)
        };
        lengths.iter().flat_map(step).count()
    };
    assert_eq!(alerts(&[400, 300, 200, 100, 0], 5000.0), 0);
    assert_eq!(alerts(&[20, 30, 40, 50], 200.0), 0);
    assert_eq!(alerts(&[20, 30, 40, 30, 20, 15], 5000.0), 1);
}

#[test]
fn each_state_fires_and_recovers_with_no_traffic_at_all() {
    type Fault = fn(&mut Rig);
    let faults: [(AlertRule, Fault); 6] = [
        (AlertRule::LedgerFailing, |rig| rig.state.ledger_fault = Some("the disk is full".into())),
        (AlertRule::Degraded, |rig| _ = rig.state.degraded.insert("interactive".into())),
        (AlertRule::KvUsage, |rig| rig.backend().kv_usage = Some(0.97)),
        (AlertRule::QueueGrowth, |rig| rig.backend().waiting = Some(40)),
        (AlertRule::ScrapeLost, |rig| {
            (rig.backend().freshness, rig.backend().kv_usage) = (Freshness::Stale, Some(1.0))
        }),
        (AlertRule::BackendLost, |rig| {
            (rig.backend().freshness, rig.backend().lost) = (Freshness::Stale, Some("x".into()))
        }),
    ];
    for (rule, fault) in faults {
        let mut rig = Rig::new("");
        let healthy = rig.state.clone();
        fault(&mut rig);
        assert_eq!(only(rig.run(50, 0, |_, _| {})).rule, rule);
        rig.state = healthy;
        assert_eq!(only(rig.run(3, 0, |_, _| {})).ending, Some(Resolution::Recovered));
    }
    let mut never_scraped = Rig::new("");
    (never_scraped.backend().freshness, never_scraped.backend().scrape_error) =
        (Freshness::Missing, Some("404".into()));
    assert!(never_scraped.calm(50).is_empty());
}

#[test]
fn the_config_moves_a_threshold_sets_a_severity_and_turns_a_baseline_off() {
    let mut rig =
        Rig::new("[alerts.rules.ttft_p95]\nthreshold = '4s'\nbaseline = false\nseverity = 'warning'");
    assert!(rig.calm(60).is_empty() && rig.slow(9, 3000.0).is_empty());
    let alert = only(rig.slow(3, 4500.0));
    assert_eq!((alert.severity, alert.figures.unwrap().limit), (AlertSeverity::Warning, 4000.0));
}

#[test]
fn a_simulated_overload_raises_an_alert_and_simulated_bursts_do_not() {
    let fired = |stagings: &[Staging], name: &str| {
        let scenario =
            stagings.iter().find(|staging| staging.name.contains(name)).unwrap().scenario(200.0, 0);
        crate::watched::fired(&scenario, &scenario.run())
    };
    assert!(fired(&INCIDENTS, "chat overload")[0].fired_at.as_second() > 60);
    assert_eq!(fired(&HEALTHY, "bursts"), []);
}
