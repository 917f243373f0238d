use std::fs;

use serde_json::json;
use tempfile::{TempDir, tempdir};
use weir_ledger::{Reader, SqlQuery, SqlResult};

use crate::support::{keep_all, with_every_field, write};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

fn ledger() -> TempDir {
    let dir = tempdir().unwrap();
    write(keep_all(dir.path()), [with_every_field()]);
    dir
}

fn run(dir: &TempDir, sql: &str, timeout: &str) -> Result<SqlResult, String> {
    let query = SqlQuery { sql: sql.into(), limit: None, timeout: Some(timeout.into()) };
    Reader::open(dir.path()).unwrap().query(&query).map_err(|error| error.to_string())
}

#[test]
fn the_examples_in_the_manual_run() {
    let dir = ledger();
    let manual = include_str!("../../../../docs/ledger.md");
    let examples: Vec<_> =
        manual.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() >= 4);
    examples.into_iter().for_each(|sql| drop(run(&dir, sql, "1m").unwrap()));
    for field in serde_json::to_value(with_every_field()).unwrap().as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{field}`")), "{field} is not in the manual");
    }
}

#[test]
fn json_columns_and_the_schema_can_be_read() {
    let dir = ledger();
    let sql = "SELECT tags ->> 'app', b.value ->> 'share', NULL, x'0aff' FROM requests, json_each(blame) b;";
    assert_eq!(json!(run(&dir, sql, "1m").unwrap().rows), json!([["support", 0.75, null, "0aff"]]));
    for sql in
        ["PRAGMA table_info(requests)", "SELECT * FROM pragma_table_info('requests')", "PRAGMA user_version"]
    {
        assert!(!run(&dir, sql, "1m").unwrap().rows.is_empty(), "{sql}");
    }
}

#[test]
fn nothing_can_be_written_anywhere() {
    let dir = ledger();
    let (before, other) = (fs::read(dir.path().join("ledger.db")).unwrap(), dir.path().join("other.db"));
    for sql in [
        "DELETE FROM requests",
        "WITH x AS (SELECT 1) UPDATE requests SET weight = 2 RETURNING 1",
        "DROP TABLE requests",
        "CREATE TEMP TABLE t (x)",
        "PRAGMA user_version = 9",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "SELECT * FROM pragma_optimize",
        "COMMIT",
        "VACUUM",
        "SELECT 1; DELETE FROM requests",
        "",
        &format!("ATTACH '{}' AS other", other.display()),
        &format!("VACUUM INTO '{}'", other.display()),
    ] {
        assert!(run(&dir, sql, "1m").is_err(), "{sql}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert!(fs::read(dir.path().join("ledger.db")).unwrap() == before);
}

#[test]
fn time_and_output_are_bounded() {
    let dir = ledger();
    assert!(
        run(&dir, &format!("{ENDLESS} SELECT count(*) FROM n"), "50ms")
            .unwrap_err()
            .contains("time limit of 50ms")
    );
    let many = run(&dir, &format!("{ENDLESS} SELECT i FROM n"), "1m").unwrap();
    assert_eq!((many.rows.len(), many.truncated), (10_000, true));
    let wide = run(&dir, &format!("{ENDLESS} SELECT CAST(zeroblob(200000) AS TEXT) FROM n"), "1m").unwrap();
    assert!(wide.truncated && wide.rows.len() < 400);
    assert!(run(&dir, "SELECT zeroblob(1e9)", "1m").unwrap_err().contains("too big"));
}
