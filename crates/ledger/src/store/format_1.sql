-- Released: never edit this file. A change to the format is a new file in `MIGRATIONS`.

CREATE TABLE requests (
    uid TEXT NOT NULL, id TEXT NOT NULL, trace_id TEXT, arrived_at TEXT NOT NULL,
    tenant TEXT NOT NULL, user TEXT, class TEXT NOT NULL, pool TEXT, tags TEXT NOT NULL,
    repeated INTEGER NOT NULL, attempt INTEGER NOT NULL, retry INTEGER NOT NULL,
    gateway TEXT NOT NULL, route TEXT NOT NULL, streamed INTEGER NOT NULL, model TEXT, max_tokens INTEGER,
    backend TEXT, engine_version TEXT, failovers INTEGER NOT NULL,
    outcome TEXT, reason TEXT, finish_reason TEXT, status INTEGER,
    within_objective INTEGER, first_token_late INTEGER NOT NULL,
    prompt_tokens INTEGER, output_tokens INTEGER NOT NULL, cached_tokens INTEGER, reasoning_tokens INTEGER,
    cost REAL, tokens_source TEXT NOT NULL,
    receive_ms REAL, prepare_ms REAL, queue_ms REAL, engine_wait_ms REAL, prefill_ms REAL, decode_ms REAL,
    deliver_ms REAL, total_ms REAL, split_source TEXT NOT NULL,
    ttft_ms REAL, tpot_ms REAL, max_gap_ms REAL, network_ms REAL,
    held_by TEXT, blame TEXT NOT NULL, cache TEXT, work_saved INTEGER NOT NULL, joined_to TEXT,
    degraded INTEGER NOT NULL, weight REAL NOT NULL, number INTEGER PRIMARY KEY
);
CREATE INDEX requests_by_time ON requests (arrived_at);
CREATE INDEX requests_sampled ON requests (arrived_at) WHERE weight <> 1;
CREATE INDEX requests_by_id ON requests (id);
CREATE INDEX requests_by_uid ON requests (uid) WHERE uid <> id;
CREATE INDEX requests_by_trace ON requests (trace_id) WHERE trace_id IS NOT NULL;

-- An index over `requests`, by the rules in keys.rs. `at` is the arrival in microseconds, and `row` the row's number.
CREATE TABLE row_keys (
    key INTEGER NOT NULL, level INTEGER NOT NULL, at INTEGER NOT NULL, row INTEGER NOT NULL,
    PRIMARY KEY (key, level, at, row)
) WITHOUT ROWID;

-- Arrival times between which rows were dropped, as on a full disk.
CREATE TABLE gaps (first_at TEXT NOT NULL, last_at TEXT NOT NULL, dropped INTEGER NOT NULL);

CREATE TABLE engine_samples (
    at TEXT NOT NULL, backend TEXT NOT NULL, freshness TEXT NOT NULL,
    signals TEXT NOT NULL, ours TEXT NOT NULL, bypass_requests REAL
);
CREATE INDEX engine_samples_by_time ON engine_samples (at, backend);

CREATE TABLE events (at TEXT NOT NULL, backend TEXT, kind TEXT NOT NULL, text TEXT NOT NULL, settings TEXT NOT NULL);
CREATE INDEX events_by_time ON events (at);

-- One row. `rows_from` is the arrival time before which retention has removed rows.
-- `aged_to` is what retention last took for the present, and `doubted_ms` how long it has doubted the wall clock.
CREATE TABLE ledger (
    requests INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    first_at TEXT, last_at TEXT, rows_from TEXT, output_length_edges TEXT NOT NULL,
    aged_to TEXT, doubted_ms INTEGER NOT NULL
);
INSERT INTO ledger VALUES (0, 0, 0, NULL, NULL, NULL, '[128,1024]', NULL, 0);

-- Times from here on are seconds since 1970.
CREATE TABLE rollup_tiers (width INTEGER PRIMARY KEY, kept_from INTEGER NOT NULL, size_bytes INTEGER NOT NULL);
INSERT INTO rollup_tiers VALUES (10, 0, 0), (60, 0, 0), (300, 0, 0), (3600, 0, 0), (86400, 0, 0);

CREATE TABLE rollup_series (id INTEGER PRIMARY KEY, dimensions TEXT NOT NULL UNIQUE, last_start INTEGER NOT NULL);

-- Each request is counted once at each width and detail. Detail 0 has only outcome and lengths, and 1 has everything.
CREATE TABLE rollups (
    width INTEGER NOT NULL, detail INTEGER NOT NULL, start INTEGER NOT NULL, series INTEGER NOT NULL, cell BLOB NOT NULL
);
CREATE UNIQUE INDEX rollups_by_time ON rollups (width, detail, start, series);

-- Cells of the finest width and full detail that are not in `rollups` yet.
CREATE TABLE fresh_rollups (start INTEGER NOT NULL, dimensions TEXT NOT NULL, cell BLOB NOT NULL);
