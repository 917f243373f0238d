-- A gateway runs each of these statements, with {db} for the database, if a table is missing.

CREATE DATABASE IF NOT EXISTS {db};

-- `origin` is a gateway's data directory, and `number` the row's number there. Levels from N up are a uniform
-- sample of one row in 2^N.
CREATE TABLE IF NOT EXISTS {db}.requests (
    uid String, id String, trace_id Nullable(String), arrived_at DateTime64(6, 'UTC'),
    tenant LowCardinality(String), key Nullable(String), user Nullable(String), class LowCardinality(String),
    pool LowCardinality(Nullable(String)), tags Map(LowCardinality(String), String),
    repeated Bool, attempt UInt32, retry Bool,
    session Nullable(String), session_source LowCardinality(Nullable(String)), parent_session Nullable(String),
    turn Nullable(UInt32),
    gateway LowCardinality(String), route LowCardinality(String), streamed Bool,
    model LowCardinality(Nullable(String)), requested_model LowCardinality(Nullable(String)), max_tokens Nullable(UInt32),
    backend LowCardinality(Nullable(String)), engine_version LowCardinality(Nullable(String)), failovers UInt32,
    outcome LowCardinality(Nullable(String)), reason LowCardinality(Nullable(String)),
    finish_reason LowCardinality(Nullable(String)), status Nullable(UInt16),
    within_objective Nullable(Bool), first_token_late Bool,
    prompt_tokens Nullable(UInt32), output_tokens UInt32, cached_tokens Nullable(UInt32),
    estimated_cached_tokens Nullable(UInt32), recomputed_tokens Nullable(UInt32),
    unread_prompt_tokens Nullable(UInt32), reasoning_tokens Nullable(UInt32),
    cost Nullable(Float64), cost_source LowCardinality(Nullable(String)), tokens_source LowCardinality(String),
    receive_ms Float64, prepare_ms Float64, queue_ms Float64, engine_wait_ms Float64, prefill_ms Float64,
    decode_ms Float64, deliver_ms Float64, total_ms Float64, split_source LowCardinality(String),
    ttft_ms Nullable(Float64), tpot_ms Nullable(Float64), max_gap_ms Nullable(Float64), network_ms Nullable(Float64),
    engine_wait_known Nullable(Bool), held_by LowCardinality(Nullable(String)),
    blame Array(Tuple(tenant String, share Float64, requests UInt32, mean_prompt_tokens UInt32)),
    decode_lost_ms Nullable(Float64),
    decode_blame Array(Tuple(tenant String, share Float64, requests UInt32, mean_prompt_tokens UInt32)),
    decode_progress Array(UInt32), cache LowCardinality(Nullable(String)), work_saved Bool, joined_to Nullable(String), degraded Bool,
    weight Float64, level UInt8, origin Int64, number Int64, expires DateTime('UTC'),
    INDEX by_id id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_uid uid TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_trace trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_weight weight TYPE minmax GRANULARITY 16
) ENGINE = ReplacingMergeTree PARTITION BY toDate(arrived_at) ORDER BY (level, arrived_at, origin, number) TTL expires
SETTINGS index_granularity = 1024, ttl_only_drop_parts = 1, non_replicated_deduplication_window = 10000;

CREATE TABLE IF NOT EXISTS {db}.engine_samples (
    at DateTime64(6, 'UTC'), backend LowCardinality(String), freshness LowCardinality(String),
    signals Map(LowCardinality(String), Float64), ours Map(LowCardinality(String), Float64),
    bypass_requests Nullable(Float64),
    gateway LowCardinality(String), origin Int64, number Int64, expires DateTime('UTC')
) ENGINE = ReplacingMergeTree PARTITION BY toDate(at) ORDER BY (at, origin, number) TTL expires
SETTINGS index_granularity = 1024, ttl_only_drop_parts = 1, non_replicated_deduplication_window = 10000;

CREATE TABLE IF NOT EXISTS {db}.events (
    at DateTime64(6, 'UTC'), backend Nullable(String), kind LowCardinality(String), text String,
    settings Map(String, String),
    gateway LowCardinality(String), origin Int64, number Int64, expires DateTime('UTC')
) ENGINE = ReplacingMergeTree ORDER BY (at, origin, number) TTL expires
SETTINGS non_replicated_deduplication_window = 10000;

-- Arrival times between which rows were dropped, as on a full disk or with a full spool. Where `dropped` is 0,
-- sampling left some out.
CREATE TABLE IF NOT EXISTS {db}.gaps (
    first_at DateTime64(6, 'UTC'), last_at DateTime64(6, 'UTC'), dropped UInt32,
    gateway LowCardinality(String), origin Int64, number Int64, expires DateTime('UTC')
) ENGINE = ReplacingMergeTree ORDER BY (first_at, last_at, origin, number) TTL expires
SETTINGS non_replicated_deduplication_window = 10000;

-- What was billed, whatever sampling keeps. `start` is in seconds since 1970, and a missing name is empty.
CREATE TABLE IF NOT EXISTS {db}.usage (
    start Int64, tenant LowCardinality(String), key String, model LowCardinality(String),
    requests UInt64, prompt_tokens UInt64, cached_tokens UInt64, output_tokens UInt64, cost Float64,
    estimated_requests UInt64, estimated_cached_requests UInt64, estimated_cost_requests UInt64,
    unpriced_requests UInt64, sender Int64, shipment Int64, expires DateTime('UTC')
) ENGINE = ReplacingMergeTree ORDER BY (start, tenant, key, model, sender, shipment) TTL expires
SETTINGS non_replicated_deduplication_window = 10000;

-- Each request is counted once at each width and detail, and ClickHouse adds up the cells as it merges.
--
-- A row of width 0 is a receipt: `start` is the sender, `series` its terms, and the last three columns what it has
-- sent. It is here, in a table with one partition, so that it is committed together with the cells.
CREATE TABLE IF NOT EXISTS {db}.rollups (
    width UInt32, detail UInt8, start Int64, series LowCardinality(String),
    counts SimpleAggregateFunction(sumMap, Tuple(Array(UInt8), Array(Float64))),
    sums SimpleAggregateFunction(sumMap, Tuple(Array(UInt8), Array(Float64))),
    maxima SimpleAggregateFunction(maxMap, Tuple(Array(UInt8), Array(Float64))),
    bins SimpleAggregateFunction(sumMap, Tuple(Array(UInt32), Array(UInt64))),
    blamed SimpleAggregateFunction(sumMap, Tuple(Array(String), Array(Float64))),
    expires SimpleAggregateFunction(max, DateTime('UTC')),
    shipment SimpleAggregateFunction(max, Int64),
    first_micros SimpleAggregateFunction(min, Int64), last_micros SimpleAggregateFunction(max, Int64)
) ENGINE = AggregatingMergeTree ORDER BY (width, detail, start, series) TTL expires
SETTINGS index_granularity = 256, non_replicated_deduplication_window = 10000
