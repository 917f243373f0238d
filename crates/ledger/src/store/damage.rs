//! Looking for damage: before the first write if that is quick, and otherwise a little before each write.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params_from_iter};

use super::open;
use super::pauses::Pauses;
use crate::Error;
use crate::error::Result;

const STEP_ENTRIES: u32 = 200;

/// How to read a table or an index, its key, and which rows it has.
type Tree = (&'static str, &'static str, &'static str);

/// A step goes on from the next key, so where a key repeats for longer than a step, the rest of them is passed over.
const TREES: [Tree; 19] = [
    ("ledger", "rowid", "true"),
    ("gaps", "rowid", "true"),
    ("events NOT INDEXED", "rowid", "true"),
    ("events INDEXED BY events_by_time", "at", "true"),
    ("engine_samples NOT INDEXED", "rowid", "true"),
    ("engine_samples INDEXED BY engine_samples_by_time", "at, backend", "true"),
    ("rollup_tiers", "rowid", "true"),
    ("rollup_series NOT INDEXED", "rowid", "true"),
    ("rollup_series INDEXED BY sqlite_autoindex_rollup_series_1", "dimensions", "true"),
    ("rollups NOT INDEXED", "rowid", "true"),
    ("rollups INDEXED BY rollups_by_time", "width, detail, start, series", "true"),
    ("requests NOT INDEXED", "rowid", "true"),
    ("requests INDEXED BY requests_by_time", "arrived_at", "true"),
    ("requests INDEXED BY requests_sampled", "arrived_at", "weight <> 1"),
    ("requests INDEXED BY requests_by_id", "id", "true"),
    ("requests INDEXED BY requests_by_uid", "uid", "uid <> id"),
    ("requests INDEXED BY requests_by_trace", "trace_id", "trace_id IS NOT NULL"),
    ("usage", "start, tenant, key, model", "true"),
    ("row_keys", "key, level, at, row", "true"),
];

/// Reads every page. Returns whether it got to the end before the connection's progress handler stopped it.
pub fn check(connection: &Connection) -> Result<bool> {
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(verdict) if verdict == "ok" => Ok(true),
        Ok(fault) => Err(Error::Damaged(fault.lines().last().unwrap_or_default().to_owned())),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A walk through every table and index, in short steps.
///
/// SQLite's own check cannot be spread out: it is one transaction, and the write-ahead log grows for as long as
/// that lasts.
pub struct Inspection {
    /// Its own, so that it does not push the writer's pages out of their cache.
    connection: Connection,
    /// Those still to walk. The first is under way.
    trees: &'static [Tree],
    /// The last key that was read of it, if any.
    after: Vec<Value>,
}

impl Inspection {
    pub fn begin(data_dir: &Path) -> Result<Self> {
        let connection = open::for_reading(data_dir)?;
        connection.execute_batch("PRAGMA cell_size_check = ON")?;
        Ok(Self { connection, trees: &TREES, after: Vec::new() })
    }

    /// Goes on for about `time`, and returns whether it is over. It fails only on damage.
    pub fn advance(&mut self, time: Duration) -> Result<bool> {
        let (started, mut pauses) = (Instant::now(), Pauses::begin());
        while !self.trees.is_empty() && started.elapsed() < time {
            pauses.offer();
            match self.step() {
                Ok(()) => {}
                Err(damage @ Error::Damaged(_)) => return Err(damage),
                Err(error) => {
                    tracing::warn!("the ledger could not be checked for damage: {error}");
                    self.trees = &[];
                }
            }
        }
        Ok(self.trees.is_empty())
    }

    fn step(&mut self) -> Result<()> {
        let [(tree, key, is_in_tree), rest @ ..] = self.trees else { return Ok(()) };
        let marks: Vec<_> = (1..=self.after.len()).map(|number| format!("?{number}")).collect();
        let is_later =
            if marks.is_empty() { "true".into() } else { format!("({key}) > ({})", marks.join(", ")) };
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {is_later}, {key} FROM {tree} WHERE {is_later} AND {is_in_tree} ORDER BY {key} LIMIT 1 OFFSET {STEP_ENTRIES}"
        ))?;
        let columns = statement.column_count();
        let reached = statement.query_row(params_from_iter(&self.after), |row| {
            let key: rusqlite::Result<Vec<Value>> = (1..columns).map(|position| row.get(position)).collect();
            Ok((row.get::<_, Option<bool>>(0)?, key?))
        });
        match reached.optional()? {
            Some((Some(true), key)) => self.after = key,
            // Going on from there would never end.
            Some(_) => return Err(Error::Damaged(format!("the keys of {tree} are out of order"))),
            None => (self.trees, self.after) = (rest, Vec::new()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use jiff::Timestamp;
    use weir_types::{Record, Route};

    use super::*;
    use crate::{Options, import};

    /// Of 1,500 rows, with so many different ids and times.
    fn ledger(variety: u64) -> tempfile::TempDir {
        let (dir, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let records = (0..1500).map(|n| Record {
            id: format!("id-{}", n % variety).into(),
            trace_id: Some(format!("{n:032}").into()),
            weight: 2.0,
            ..Record::new(format!("r{n}").into(), now - Duration::from_millis(n % variety), Route::Chat)
        });
        import(&Options::new(dir.path()), records).unwrap();
        dir
    }

    #[test]
    fn a_broken_page_is_found_in_every_table_and_index() {
        let dir = ledger(1500);
        let inspect = || Inspection::begin(dir.path())?.advance(Duration::MAX);
        assert!(inspect().unwrap());

        let path = dir.path().join("ledger.db");
        // The writer empties the fresh tables every few seconds.
        let sql = "SELECT name, pagetype, max(pgoffset) FROM dbstat
                   WHERE name NOT IN ('sqlite_schema', 'fresh_rollups', 'fresh_usage') AND pagetype <> 'overflow' GROUP BY 1, 2";
        let connection = Connection::open(&path).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let pages = statement.query_map([], |row| <(String, String, u32)>::try_from(row)).unwrap();
        let pages: Vec<_> = pages.map(|page| page.unwrap()).collect();
        drop(statement);
        drop(connection);
        assert!(pages.len() > TREES.len());

        let (sound, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
        for (name, kind, offset) in pages {
            file.write_all_at(&[7; 4096], offset.into()).unwrap();
            assert!(matches!(inspect(), Err(Error::Damaged(_))), "{kind} page of {name}");
            file.write_all_at(&sound[offset as usize..][..4096], offset.into()).unwrap();
        }
    }

    #[test]
    fn each_step_does_little_work_and_leaves_no_transaction_open() {
        let dir = ledger(1);
        let mut inspection = Inspection::begin(dir.path()).unwrap();
        let operations = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&operations);
        let count = move || counter.fetch_add(1, Ordering::Relaxed) == u32::MAX;
        inspection.connection.progress_handler(1, Some(count)).unwrap();
        while let Some((tree, ..)) = inspection.trees.first() {
            inspection.step().unwrap();
            let done = operations.swap(0, Ordering::Relaxed);
            assert!(done < 20 * STEP_ENTRIES && !inspection.connection.is_busy(), "{done} in {tree}");
        }
    }
}
