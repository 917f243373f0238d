// What the admin API says of the gateway and its engines, as docs/api.md describes it.

import type { Range } from "./records";

export type Freshness = "fresh" | "stale" | "missing";
export type Signals = Record<
  "running" | "waiting" | "kv_usage" | "preemptions_per_second" | "tokens_per_step" | "prefix_hit_rate",
  number | null
>;
export type OwnLoad = {
  in_flight: number;
  tokens_in_flight: number;
  median_stream_tokens_per_second: number | null;
};

export type Line = {
  class: string;
  tenant: string;
  queued: number;
  tokens: number;
  waited_ms: number;
  held_by: string | null;
};

export type Gates = {
  name: string;
  healthy: boolean;
  draining: boolean;
  load: OwnLoad;
  learned: Record<"prefill_tokens_per_second" | "slots" | "kv_tokens" | "cache_tokens", number | null>;
  unacknowledged_tokens: number;
  prefill_window_tokens: number;
  pace_debt_ms: number;
  speed_floor: number | null;
  kv_tokens_used: number;
  session_tokens: number;
  max_concurrency?: number | null;
};

/** `value` is a bare flag, or names its subject beside the new settings. */
export type OperatorChange = {
  key: string;
  value: boolean | Record<string, string | number | boolean | null>;
};

export type Status = {
  queued: number;
  in_flight: number;
  gateway: string;
  observe: boolean;
  draining: boolean;
  queues: Line[];
  pools: { name: string; queued: number; in_flight: number; concurrency?: number | null }[];
  backends: Gates[];
  changes: OperatorChange[];
  reload_error: string | null;
  fleet: { error: string | null } | null;
  ledger: { state: string; last_error: string | null };
};

export type Engine = {
  name: string;
  engine: string | null;
  version: string | null;
  models: string[] | null;
  healthy: boolean;
  failing?: boolean;
  ejected_for: string | null;
  signals_age_ms: number | null;
  health_error: string | null;
  freshness: Freshness;
  metrics_error: string | null;
  signals: Signals;
  ours: OwnLoad;
  bypass_requests: number | null;
};
export type Engines = { engines: Engine[]; token_skew: number | null };

export type Samples = {
  range: Range;
  step_seconds: number;
  sampled: boolean;
  backends: Record<string, { at: string; figures: Record<string, { mean: number; max: number }> }[]>;
};

export type ServiceEvent = { at: string; backend: string | null; kind: string; text: string };
export type Events = { events: ServiceEvent[] };

export type Settings = {
  trace_url: string | null;
  logs_url: string | null;
  tenant_weights: Record<string, number>;
  first_request_at: string | null;
  gateway_url?: string;
};

export type Session = {
  session: string;
  tenant: string;
  backend: string | null;
  turn: number;
  tokens: number;
  since_ms: number;
  lease_left_ms: number | null;
};

export type Sessions = { sessions: Session[]; holding: number; waiting: number };
