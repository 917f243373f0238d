// What the admin API says of requests, as docs/ledger.md and docs/output.md describe it.

import type { Freshness, OwnLoad, ServiceEvent, Signals } from "./live";

export const PHASES = ["receive", "prepare", "queue", "engine_wait", "prefill", "decode", "deliver"] as const;
export type Phase = (typeof PHASES)[number];
export type Range = { from: string; to: string };

export type Blamed = { tenant: string; share: number; requests: number; mean_prompt_tokens: number };

export type RequestRecord = Record<`${Phase}_ms`, number> & {
  uid: string;
  id: string;
  trace_id: string | null;
  arrived_at: string;
  tenant: string;
  key: string | null;
  user: string | null;
  class: string;
  pool: string | null;
  tags: Record<string, string>;
  attempt: number;
  session: string | null;
  turn: number | null;
  recomputed_tokens: number | null;
  route: string;
  streamed: boolean;
  model: string | null;
  requested_model: string | null;
  backend: string | null;
  outcome: string | null;
  reason: string | null;
  status: number | null;
  within_objective: boolean | null;
  prompt_tokens: number | null;
  output_tokens: number;
  cached_tokens: number | null;
  estimated_cached_tokens: number | null;
  cost: number | null;
  cost_source: "reported" | "estimated" | null;
  tokens_source: "reported" | "estimated";
  split_source: "reported" | "estimated";
  total_ms: number;
  ttft_ms: number | null;
  tpot_ms: number | null;
  max_gap_ms: number | null;
  held_by: string | null;
  engine_wait_known?: boolean;
  blame: Blamed[];
  decode_lost_ms?: number | null;
  decode_blame?: Blamed[];
  place_in_line?: number | null;
  cache: string | null;
  joined_to: string | null;
  degraded: boolean;
  weight: number;
};

/** The part of a record that its own caller sees too. */
export type Timed = Omit<
  RequestRecord,
  | "trace_id"
  | "user"
  | "pool"
  | "tags"
  | "attempt"
  | "backend"
  | "blame"
  | "decode_blame"
  | "joined_to"
  | "weight"
>;

export function isEngineWaitKnown(record: Timed): boolean {
  return record.engine_wait_known !== false;
}

export type Caused = { tenant: string; waited_ms: number };
export type RequestList = { requests: RequestRecord[]; partial?: boolean; cut_by_retention?: boolean };
export type Percentiles = Record<"count" | "mean" | "p50" | "p95" | "p99" | "max", number>;
export type Latencies = Record<"ttft_ms" | "tpot_ms" | "total_ms", Percentiles | null>;

export type Why = RequestRecord & {
  marked_phases: Phase[];
  engines: {
    backend: string;
    freshness: Freshness;
    sample: { at: string; signals: Signals; ours: OwnLoad } | null;
  }[];
  events: ServiceEvent[];
  peers: Latencies | null;
};

export type Stats = Latencies & {
  requests: number;
  requests_per_second: number | null;
  output_tokens_per_second: number | null;
  prompt_tokens_per_second: number | null;
  engine_output_tokens_per_second: number | null;
  engine_prompt_tokens_per_second: number | null;
  prompt_tokens: number;
  output_tokens: number;
  offered_prompt_tokens: number;
  engine_requests: number;
  engine_prompt_tokens: number;
  engine_output_tokens: number;
  cost: number | null;
  cost_source: "reported" | "estimated" | null;
  requests_with_estimated_tokens: number;
  requests_with_estimated_split: number;
  http_errors: number;
  soft_failures: number;
  retries: number;
  degraded_answers: number;
  rates: { http_error: number; soft_failure: number; within_objective: number | null } | null;
  phases_ms: Partial<Record<Phase, Percentiles>>;
  prompt_length: Percentiles | null;
  output_length: Percentiles | null;
  waited_behind: Caused[];
  slowed_by?: Caused[];
};

export type Group = Stats & { key: Record<string, string | null> };

export type Report = Stats & {
  kind: "exact" | "sketch" | "weighted";
  sampled: boolean;
  range: Range;
  step_seconds: number | null;
  cut_by_retention: boolean;
  dropped_rows: number;
  pooled_requests: number;
  omitted_groups: number;
  groups: Group[];
  by_output_length: Group[];
};
