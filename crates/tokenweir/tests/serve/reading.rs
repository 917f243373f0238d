//! `why`, `report` and `query` over what a real `serve` recorded, from its files and through its admin port.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::{END, Served, rest, tokenweir};

/// The exit status, and all that it printed.
fn run(directory: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> (i32, String) {
    let output = tokenweir(directory).args(arguments).envs(variables.iter().copied()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn served_three(directory: &Path) -> Served {
    let served = Served::start(directory, "", |command| command);
    ["a", "b/1", "slow"].iter().for_each(|id| assert!(rest(served.stream(id)).ends_with(END)));
    let start = Instant::now();
    while served.admin("status")["ledger"]["written"] != 3 {
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(20));
    }
    served
}

#[test]
fn the_files_and_the_admin_port_give_the_same_answers() {
    let directory = tempfile::tempdir().unwrap();
    let served = served_three(directory.path());
    for (command, route, field, expected) in [
        (&["why", "b/1"][..], "why/b%2F1", "/outcome", json!("complete")),
        (&["report", "--by", "user"], "report?by=user&thorough=true", "/groups/0/requests", json!(3)),
        (&["report", "--quick", "--tenant", "nobody"], "report?tenant=nobody", "/requests", json!(0)),
        (
            &["query", "SELECT max(id) FROM requests"],
            "query?sql=SELECT+max(id)+FROM+requests",
            "/rows",
            json!([["slow"]]),
        ),
    ] {
        assert_eq!(served.admin(route).pointer(field), Some(&expected), "{route}");
        for source in [["--data-dir", "."], ["--admin", &served.admin]] {
            let (status, text) = run(directory.path(), &[command, &source, &["--json"]].concat(), &[]);
            assert_eq!(status, 0, "{text}");
            assert_eq!(
                serde_json::from_str::<Value>(&text).unwrap().pointer(field),
                Some(&expected),
                "{text}"
            );
        }
    }
    let listing = served.admin("requests?order=oldest&limit=1");
    assert_eq!((&listing["requests"][0]["id"], &listing["partial"]), (&json!("a"), &json!(false)));

    let (status, text) = run(directory.path(), &["report", "--admin", &served.listen], &[]);
    assert!(status == 1 && text.contains("give its admin port"), "{text}");
    let (status, text) = run(directory.path(), &["probe", &served.listen], &[]);
    assert!(status == 1 && text.contains("is a tokenweir gateway"), "{text}");
    let early = run(directory.path(), &["report", "--data-dir", ".", "--from", "3h", "--to", "2h"], &[]);
    assert!(early.1.starts_with("No requests in that range."), "{early:?}");

    let _open = served.stream("endless");
    for source in [["--data-dir", "."], ["--admin", &served.admin]] {
        for (command, status, said) in [
            (&["why", "slow"][..], 0, "It was answered whole"),
            (&["why", "endless"], i32::from(source[0] == "--data-dir"), "endless"),
            (&["why", "absent"], 1, "no request has the id"),
            (&["report", "--csv"], 0, "output_tokens_per_second,"),
            (&["report", "--outcome", "fine"], 2, "is not one of"),
            (&["query", "DELETE FROM requests"], 1, "read"),
        ] {
            let answer = run(directory.path(), &[command, &source].concat(), &[]);
            assert!(answer.0 == status && answer.1.contains(said), "{command:?} {source:?}: {answer:?}");
        }
    }
}

#[test]
fn the_ledger_is_found_where_the_config_puts_it() {
    let directory = tempfile::tempdir().unwrap();
    served_three(directory.path()).terminate();
    fs::write(directory.path().join("bad.toml"), "data_dri = '.'").unwrap();
    for (flags, variables, status, said) in [
        (&[][..], &[][..], 1, "no ledger in ./tokenweir-data"),
        (&["--config", "c.toml"], &[], 0, "complete"),
        (&[], &[("TOKENWEIR_CONFIG", "c.toml")], 0, "complete"),
        (&["--config", "c.toml"], &[("TOKENWEIR_DATA_DIR", "elsewhere")], 1, "no ledger in elsewhere"),
        (&["--config", "bad.toml"], &[], 1, "bad.toml, line 1"),
    ] {
        let answer = run(directory.path(), &[&["why", "a"], flags].concat(), variables);
        assert!(answer.0 == status && answer.1.contains(said), "{flags:?} {variables:?}: {answer:?}");
    }
}

#[test]
fn every_reader_says_so_where_retention_has_removed_the_rows() {
    let directory = tempfile::tempdir().unwrap();
    served_three(directory.path()).terminate();
    // A gateway applies retention as it stops.
    Served::start(directory.path(), "ledger.retention = '1ms'", |command| command).terminate();
    for command in ["report --by user", "report --by user --csv", "export", "doctor --since 1h"] {
        let arguments: Vec<_> = command.split(' ').chain(["--data-dir", "."]).collect();
        let (status, text) = run(directory.path(), &arguments, &[]);
        assert!(status == 0 && text.contains("retention has removed"), "{command}: {text}");
    }
}
