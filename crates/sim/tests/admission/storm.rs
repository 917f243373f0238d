//! A burst whose clients time out and retry.

use std::time::Duration;

use weir_config::Degrade;
use weir_sim::{Client, Profile, Request, Scenario, Workload};
use weir_types::Record;

use crate::requests;

const BURST_ENDS_SECONDS: f64 = 60.0;

fn burst(client: Client) -> Scenario {
    let mut all = requests(Workload::Chat, 2.5, 130.0, "interactive", 1);
    all.extend(requests(Workload::Chat, 6.0, BURST_ENDS_SECONDS, "interactive", 2));
    Scenario::new(
        &[Profile::FEW_SLOTS],
        all.into_iter().map(|request| Request { client, ..request }).collect(),
        1,
    )
}

fn records(scenario: &Scenario) -> Vec<Record> {
    scenario.run().played.into_iter().map(|played| played.record).collect()
}

/// Of the first attempts that came in these seconds.
fn share(records: &[Record], seconds: std::ops::Range<f64>, holds: impl Fn(&Record) -> bool) -> f64 {
    let came =
        |record: &&Record| !record.retry && seconds.contains(&record.arrived_at.as_duration().as_secs_f64());
    records.iter().filter(came).filter(|record| holds(record)).count() as f64
        / records.iter().filter(came).count() as f64
}

fn is_within(record: &Record) -> bool {
    record.within_objective == Some(true)
}

#[test]
fn service_is_back_ten_seconds_after_a_burst_where_no_gate_is_still_down() {
    let scenario = burst(Client::sdk(Duration::from_secs(8)));
    let after = BURST_ENDS_SECONDS + 10.0..BURST_ENDS_SECONDS + 40.0;
    assert!(share(&records(&scenario), after.clone(), is_within) > 0.9);
    assert!(share(&records(&scenario.with_fixed_cap(None, Duration::ZERO)), after, is_within) < 0.5);
}

#[test]
fn the_budget_stops_clients_that_ignore_hints_and_spares_those_that_obey() {
    let obedient = Client { max_retries: 10, ..Client::sdk(Duration::from_secs(8)) };
    assert_eq!(burst(obedient).run().last_snapshot.retries_over_budget, 0);

    let mut scenario = burst(Client { ignores_hints: true, ..obedient });
    let retries = |scenario: &Scenario| records(scenario).iter().filter(|record| record.retry).count();
    let budgeted = retries(&scenario);
    scenario.config.retries.budget = None;
    assert!(2 * budgeted < retries(&scenario), "{budgeted} against {}", retries(&scenario));
}

#[test]
fn capping_answers_serves_more_of_a_burst_and_stops_after_it() {
    let mut scenario = burst(Client::default());
    let whole = share(&records(&scenario), 0.0..BURST_ENDS_SECONDS, is_within);
    let degrade = Degrade { max_tokens: Some(64), hold: Duration::from_secs(5), ..Degrade::default() };
    scenario.config.classes.get_mut("interactive").unwrap().degrade = Some(degrade);
    let records = records(&scenario);
    assert!(share(&records, 0.0..BURST_ENDS_SECONDS, is_within) > whole + 0.2);
    assert!(share(&records, 0.0..BURST_ENDS_SECONDS, |record| record.degraded) > 0.5);
    assert_eq!(share(&records, 120.0..130.0, |record| record.degraded), 0.0);
}
