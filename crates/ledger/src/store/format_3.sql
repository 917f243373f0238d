-- Older rows keep NULL in these.
ALTER TABLE requests ADD COLUMN key TEXT;
ALTER TABLE requests ADD COLUMN requested_model TEXT;
ALTER TABLE requests ADD COLUMN engine_wait_known INTEGER;
ALTER TABLE requests ADD COLUMN decode_lost_ms REAL;
ALTER TABLE requests ADD COLUMN decode_blame TEXT;
ALTER TABLE requests ADD COLUMN decode_progress TEXT;

-- What was billed, whatever sampling keeps. `start` is in seconds since 1970, and a missing name is empty.
CREATE TABLE usage (
    start INTEGER NOT NULL, tenant TEXT NOT NULL, key TEXT NOT NULL, model TEXT NOT NULL,
    requests INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL, cost REAL NOT NULL, estimated_requests INTEGER NOT NULL,
    estimated_cached_requests INTEGER NOT NULL, estimated_cost_requests INTEGER NOT NULL,
    unpriced_requests INTEGER NOT NULL,
    PRIMARY KEY (start, tenant, key, model)
) WITHOUT ROWID;

-- What is not in `usage` yet, with a row for each commit.
CREATE TABLE fresh_usage (lines BLOB NOT NULL);
