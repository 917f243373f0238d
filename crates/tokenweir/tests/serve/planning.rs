//! `compare`, `whatif` and `export`, from a data directory and through a gateway.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use weir_config::Config;
use weir_ledger::{Ledger, Options};
use weir_sim::{Job, Profile, Request, Scenario, poisson};
use weir_types::{ServiceEvent, ServiceEventKind};

use crate::{Served, tokenweir};

#[test]
fn a_gateway_and_its_directory_give_the_same_answers() {
    let directory = tempfile::tempdir().unwrap();
    let lengths = [Job::new(300, 10), Job::new(900, 25)];
    let requests = poisson(&lengths, 2.0, 1).take(120).map(|job| Request::new(job, "chat", "standard"));
    let start = Timestamp::now() - Duration::from_secs(600);
    let ledger = Ledger::open(Options::new(directory.path()));
    for mut played in Scenario::new(&[Profile::A100], requests.collect(), 1).run().played {
        played.record.arrived_at = start + played.record.arrived_at.as_duration();
        ledger.submit(played.record);
    }
    let settings = Config { observe: true, ..Config::default() }.recorded();
    let kind = ServiceEventKind::Config;
    ledger.submit_event(ServiceEvent { at: start, backend: None, kind, text: String::new(), settings });
    ledger.close();
    drop(ledger);

    let run = |arguments: &str| {
        let output = tokenweir(directory.path()).args(arguments.split(' ')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let served = Served::start(directory.path(), "", |command| command);
    let both = |arguments: &str| {
        let (local, remote) = (
            run(&format!("{arguments} --data-dir=.")),
            run(&format!("{arguments} --admin={}", served.admin)),
        );
        assert_eq!((&local, 0), (&remote, local.0));
        local.1
    };
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();

    let middle = start + Duration::from_secs(30);
    let comparison = json(&both(&format!("compare --json --at={middle} --window=25s")));
    assert_eq!(comparison["verdict"], "no_clear_difference");
    let answer = json(&both("whatif --json --replicas=2"));
    assert_eq!((&answer["fit"]["good"], &answer["prediction"]["replicas"]), (&true.into(), &2.into()));
    assert_eq!(
        (&answer["fit"]["settings"], &answer["prediction"]["observe"]),
        (&"recorded".into(), &true.into())
    );

    fs::write(directory.path().join("trace"), both("export")).unwrap();
    let replayed = json(&run("whatif --json --trace=trace --profile=a100").1);
    let p95 = |figures: &Value| figures["total_ms"]["p95"].as_f64().unwrap();
    assert!((p95(&replayed["prediction"]) / p95(&answer["fit"]["recorded"]) - 1.0).abs() < 0.01);

    for wrong in [
        "whatif --load=0",
        "whatif --tenant=chat",
        "whatif --replicas=2 --target=90",
        "compare --before=2h..1h",
    ] {
        assert_eq!(run(wrong).0, 2, "{wrong}");
    }
}
