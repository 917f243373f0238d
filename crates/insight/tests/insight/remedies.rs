//! The doctor's verdict whatever the question's range and filters, and its advice against what the advice then does.

use std::collections::BTreeMap;

use weir_insight::doctor::{Change, Diagnosis, FindingId, advise, doctor, stretch_to_replay};
use weir_ledger::{Dimension, Ledger, Options, Reader, Selection};
use weir_sim::{Fault, FaultKind, Job, Profile, Request, Scenario, Workload};
use weir_types::{Moment, Record, ServiceEvent, ServiceEventKind};

use crate::simulated::{arrivals, records, scenario};
use crate::staged::{at, write};

const INCIDENT: [f64; 2] = [270.0, 330.0];
const SECONDS: f64 = 600.0;

/// Interactive chat for ten minutes.
fn chat(replicas: usize, per_second: f64, observe: bool) -> Scenario {
    let mut jobs = arrivals(Workload::Chat, per_second, SECONDS, 1);
    jobs.iter_mut().for_each(|job| job.scale(1.0, 0.3));
    let mut scenario = scenario(&vec![Profile::A100; replicas], jobs, 1);
    scenario.requests.iter_mut().for_each(|request| request.class = "interactive".into());
    scenario.config.observe = observe;
    scenario
}

fn with_flood(mut scenario: Scenario, class: &str, per_second: f64) -> Scenario {
    let seconds = (0..).map(|n| INCIDENT[0] + f64::from(n) / per_second).take_while(|it| *it < INCIDENT[1]);
    let job = |second| Job { arrival: Moment::from_seconds(second), ..Job::new(4000, 12) };
    scenario.requests.extend(seconds.map(|second| Request::new(job(second), "etl", class)));
    scenario
}

fn ledger(scenario: &Scenario, ejected: Option<&str>) -> (tempfile::TempDir, Reader) {
    let dir = tempfile::tempdir().unwrap();
    let event = |second, kind, backend: Option<&str>, settings| ServiceEvent {
        at: at(second),
        backend: backend.map(Into::into),
        kind,
        text: String::new(),
        settings,
    };
    let forever = std::time::Duration::MAX;
    let events = Ledger::open(Options { row_age: forever, rollup_age: forever, ..Options::new(dir.path()) });
    events.submit_event(event(0.0, ServiceEventKind::Config, None, scenario.config.recorded()));
    ejected.inspect(|_| {
        events.submit_event(event(INCIDENT[0], ServiceEventKind::Ejected, ejected, BTreeMap::new()))
    });
    events.close();
    let reader = write(dir.path(), scenario.run()).unwrap();
    (dir, reader)
}

fn examine(reader: &Reader, width: f64, filter: Option<(Dimension, &str)>) -> Diagnosis {
    let margin = (INCIDENT[1] - INCIDENT[0]) * (width - 1.0) / 2.0;
    let mut selection = Selection::between(at(INCIDENT[0] - margin), at(INCIDENT[1] + margin));
    selection.filters.extend(filter.map(|(dimension, value)| (dimension, value.into())));
    doctor(reader, &selection, at(SECONDS)).unwrap()
}

#[test]
fn a_flood_is_named_over_any_range_and_filter_whether_it_makes_chat_wait_or_crawl() {
    for (observe, per_second) in [(false, 6.0), (true, 6.0), (true, 2.8)] {
        let (_dir, reader) = ledger(&with_flood(chat(1, 2.0, observe), "interactive", per_second), None);
        let filters = [None, Some((Dimension::Tenant, "chat")), Some((Dimension::Outcome, "refused"))];
        for (width, filter) in [1.0, 3.0, 10.0].into_iter().flat_map(|it| filters.clone().map(|by| (it, by)))
        {
            let diagnosis = examine(&reader, width, filter);
            let first = diagnosis.findings.first().map(|first| (first.id, first.tenant.as_deref()));
            assert_eq!(
                first,
                Some((FindingId::NoisyTenant, Some("etl"))),
                "{observe} {per_second}: {diagnosis}"
            );
            assert_eq!(diagnosis.to_string().contains("observe"), observe, "{diagnosis}");
        }
    }
}

#[test]
fn neither_the_victim_is_demoted_nor_what_is_in_force_advised() {
    let mut scenario = with_flood(chat(1, 8.0, false), "batch", 3.0);
    Change::BatchClass { tenant: "etl".into() }.apply(&mut scenario.config);
    let diagnosis = examine(&ledger(&scenario, None).1, 3.0, None);
    let mut changes = diagnosis.findings.iter().flat_map(|finding| &finding.changes);
    assert!(!diagnosis.findings.is_empty());
    assert!(
        !changes.any(|it| matches!(it, Change::BatchClass { .. } | Change::StopObserving)),
        "{diagnosis}"
    );
    assert!(
        diagnosis.findings.iter().all(|it| it.culprit().is_none_or(|name| name != "chat")),
        "{diagnosis}"
    );
}

#[test]
fn the_replica_that_survives_is_not_blamed_for_the_one_that_died() {
    let mut scenario = chat(2, 17.0, false);
    scenario.faults = vec![Fault { at: Moment::from_seconds(INCIDENT[0]), engine: 0, kind: FaultKind::Die }];
    scenario.until = Moment::from_seconds(INCIDENT[1]);
    let diagnosis = examine(&ledger(&scenario, Some("engine-1")).1, 5.0, None);
    let mut findings = diagnosis.findings.iter();
    assert!(findings.clone().all(|finding| finding.id != FindingId::InstanceSkew), "{diagnosis}");
    let down = findings.find(|finding| finding.variant == "replica_down");
    assert_eq!(down.and_then(|finding| finding.backend.as_deref()), Some("engine-1"), "{diagnosis}");
}

#[test]
fn the_top_remedy_does_what_was_predicted() {
    let mut scenario = with_flood(chat(1, 2.0, true), "interactive", 6.0);
    let (_dir, reader) = ledger(&scenario, None);
    let mut diagnosis = examine(&reader, 10.0, None);
    let recording = stretch_to_replay(&reader, &diagnosis).unwrap().unwrap();
    advise(&mut diagnosis, &recording);
    let advice = diagnosis.advice.clone().unwrap();
    let top = advice.remedies.first().unwrap_or_else(|| panic!("{diagnosis}"));
    top.changes.iter().for_each(|change| change.apply(&mut scenario.config));
    for request in &mut scenario.requests {
        let class = scenario.config.tenants.get(&request.tenant).and_then(|tenant| tenant.class.clone());
        request.class = class.unwrap_or(request.class.clone());
    }
    let incident = diagnosis.incident.unwrap();
    let is_harmed =
        |it: &Record| it.tenant == "chat" && (incident.from..incident.to).contains(&it.arrived_at);
    let chats = Vec::from_iter(records(&scenario).into_iter().filter(is_harmed));
    let share =
        chats.iter().filter(|it| it.within_objective == Some(true)).count() as f64 / chats.len() as f64;
    assert!(share > advice.recorded.unwrap().within_objective_share + 0.5, "{share}: {diagnosis}");
    assert!((share - top.predicted.within_objective_share).abs() <= 0.1, "{share}: {diagnosis}");
}
