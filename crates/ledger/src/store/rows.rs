//! The `requests` table: one column for each field of the record.

use std::sync::LazyLock;

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use weir_types::{Name, Record, Route};

use super::columns::{Column, load};
use super::keys::Entries;
use super::pauses::Pauses;
use crate::error::Result;

macro_rules! columns {
    ($($($field:ident).+),+) => {
        const PATHS: &[&[&str]] = &[$(&[$(stringify!($field)),+]),+];

        pub fn insert(connection: &Connection, records: &[Record]) -> Result<()> {
            let mut statement = connection.prepare_cached(&INSERT)?;
            let (mut entries, mut pauses) = (Entries::default(), Pauses::begin());
            for record in records {
                pauses.offer();
                entries.push(statement.insert(params![$(record.$($field).+.store()),+])?, record);
            }
            entries.insert(connection)
        }

        /// Reads a row of [`SELECT`].
        pub fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
            let mut record = Record::new(Name::default(), Timestamp::UNIX_EPOCH, Route::Chat);
            let mut positions = 0..;
            $(record.$($field).+ = load(row, positions.next().unwrap_or_default())?;)+
            Ok(record)
        }
    };
}

columns! {
    uid, id, trace_id, arrived_at,
    tenant, key, user, class, pool, tags, repeated, attempt, retry,
    session, session_source, parent_session, turn,
    gateway, route, streamed, model, requested_model, max_tokens, backend, engine_version, failovers,
    outcome, reason, finish_reason, status, within_objective, first_token_late,
    prompt_tokens, output_tokens, cached_tokens, estimated_cached_tokens, recomputed_tokens, unread_prompt_tokens,
    reasoning_tokens, cost, cost_source, tokens_source,
    phases.receive_ms, phases.prepare_ms, phases.queue_ms, phases.engine_wait_ms,
    phases.prefill_ms, phases.decode_ms, phases.deliver_ms,
    total_ms, split_source, engine_wait_known, ttft_ms, tpot_ms, max_gap_ms, network_ms,
    held_by, blame, decode_lost_ms, decode_blame, decode_progress, cache, work_saved, joined_to, degraded, weight
}

fn names() -> String {
    PATHS.iter().filter_map(|path| path.last().copied()).collect::<Vec<_>>().join(", ")
}

pub static SELECT: LazyLock<String> = LazyLock::new(|| format!("SELECT {} FROM requests", names()));

static INSERT: LazyLock<String> = LazyLock::new(|| {
    format!("INSERT INTO requests ({}) VALUES ({})", names(), vec!["?"; PATHS.len()].join(", "))
});

/// Removes the rows that arrived up to and at `last`, and returns how many.
pub fn delete_through(connection: &Connection, last: Timestamp) -> Result<usize> {
    let sql = format!("SELECT {}, number FROM requests WHERE arrived_at <= ?", names());
    let (mut statement, mut entries) = (connection.prepare_cached(&sql)?, Entries::default());
    let mut rows = statement.query([last.store()])?;
    while let Some(row) = rows.next()? {
        // A row that was edited by hand leaves its entries behind, which does no harm, and must not stop retention.
        if let Ok(record) = record(row) {
            entries.push(row.get(PATHS.len())?, &record);
        }
    }
    entries.delete(connection)?;
    Ok(connection.execute("DELETE FROM requests WHERE arrived_at <= ?", [last.store()])?)
}
