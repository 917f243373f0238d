use std::time::Duration;

use weir_insight::report::{Report, report};
use weir_ledger::{Error, Reader};

use crate::incident::{at, chat, ledger};
use crate::simulated::write_ledger;

fn ask(reader: &Reader, query: &str) -> Result<Report, Error> {
    report(reader, &serde_urlencoded::from_str(query).unwrap(), at(60))
}

#[test]
fn an_incident_by_tenant() {
    let (_dir, reader) = ledger(1000);
    insta::assert_snapshot!(ask(&reader, "since=1h&by=tenant").unwrap());
}

#[test]
fn a_request_at_the_very_end_of_the_first_step_is_no_peak() {
    let directory = tempfile::tempdir().unwrap();
    let mut records: Vec<_> = (9..40).map(|second| chat(&second.to_string(), second, 0.0, 0.0)).collect();
    records[0].arrived_at += Duration::from_millis(990);
    write_ledger(directory.path(), records);
    let report = ask(&Reader::open(directory.path()).unwrap(), "step=10s").unwrap();
    let rates: Vec<_> = report.groups.iter().map(|step| step.stats.requests_per_second).collect();
    assert_eq!(rates[..3], [11.0 / 10.01, 1.0, 1.0].map(Into::into));
}

#[test]
fn the_phases_shares_add_up_however_long_the_unanswered_waited() {
    let directory = tempfile::tempdir().unwrap();
    let mut records: Vec<_> = (0..30).map(|second| chat(&second.to_string(), second, 500.0, 100.0)).collect();
    for record in &mut records[10..] {
        record.outcome = Some(weir_types::Outcome::ClientGone);
        record.phases.queue_ms += 20_000.0;
        record.total_ms += 20_000.0;
    }
    write_ledger(directory.path(), records);
    let page = ask(&Reader::open(directory.path()).unwrap(), "since=1h").unwrap().to_string();
    let rows =
        page.lines().skip_while(|line| !line.starts_with("    receive")).take(weir_types::Phase::ALL.len());
    let shares =
        rows.map(|row| row.rsplit([' ', '<']).next().unwrap().trim_end_matches('%').parse::<f64>().unwrap());
    assert!((shares.sum::<f64>() - 100.0).abs() < 2.0 && page.contains("also count 20 requests"), "{page}");
}

#[test]
fn a_report_survives_the_trip_through_json() {
    let (_dir, reader) = ledger(1000);
    let sent = ask(&reader, "by=tenant,tag:app&step=30s&limit=2&outcome=complete,truncated").unwrap();
    let received: Report = serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap();
    assert_eq!(received.to_string(), sent.to_string());
    let steps: Vec<_> = sent.groups.iter().map(|group| group.stats.requests).collect();
    assert_eq!(steps, [30, 1, 30]);
}

#[test]
fn csv_has_a_row_a_group_with_inert_text_and_empty_cells_for_what_is_missing() {
    let (_dir, reader) = ledger(1000);
    let csv = ask(&reader, "by=tenant").unwrap().to_csv().unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(csv.as_slice()).deserialize().map(Result::unwrap).collect();
    assert!(rows[0].iter().all(|(name, cell)| !cell.is_empty()
        || ["cached_tokens", "estimated_cached_tokens", "reasoning_tokens"].contains(&name.as_str())));
    let refused = ["tenant", "refused", "total_p50_ms", "cost"].map(|column| rows[2][column].as_str());
    assert_eq!(refused, ["'=cmd()\\u{1b}[2J", "1", "", ""]);
}

#[test]
fn sampled_figures_are_marked_and_rolled_up_counts_are_not() {
    let (_dir, reader) = ledger(5);
    let (by_user, by_tenant) =
        (ask(&reader, "by=user").unwrap().to_string(), ask(&reader, "by=tenant").unwrap().to_string());
    assert!(by_user.contains("~63 ") && by_user.contains("sampled rows"), "{by_user}");
    assert!(by_tenant.contains(" 63 ") && by_tenant.contains("From rollups"), "{by_tenant}");
}

#[test]
fn a_bad_question_names_its_fault() {
    let (_dir, reader) = ledger(1000);
    for (query, fault) in [
        ("by=tennant", "\"tennant\" is not one of"),
        ("outcome=failed", "\"failed\" is not one of"),
        ("since=soon", "not a span"),
        ("step=10ms", "whole number of seconds"),
        ("output_length=long", "not a range"),
        ("from=2026-03-02T00:00:00Z&to=2026-03-01T00:00:00Z", "before it starts"),
    ] {
        let error = ask(&reader, query).unwrap_err();
        assert!(matches!(&error, Error::BadQuery(message) if message.contains(fault)), "{query}: {error}");
    }
}
