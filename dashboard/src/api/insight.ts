// The answers of the doctor, the alerts and compare, as their pages under docs/ describe them.

import type { ServiceEvent } from "./live";
import type { Phase, Range } from "./records";

export type Severity = "critical" | "warning" | "notice";

export type Finding = {
  id: string;
  variant: string;
  severity: Severity;
  title: string;
  hypothesis: boolean;
  layer: string;
  symptom_of: string | null;
  tenant: string | null;
  backend: string | null;
  numbers: Record<string, number>;
  evidence: string[];
  examples: string[];
  next_step: string;
  config: string | null;
  more_replicas: "yes" | "partly" | "no";
};

export type Diagnosis = {
  status: "no_data" | "healthy" | "findings";
  verdict: string;
  findings: Finding[];
  phases: { phase: Phase; share: number; remedy: string }[];
  not_checked: { id: string; missing: string; backends: string[]; text: string }[];
  harmed: { tenant: string; class: string }[];
  advice: Advice | null;
  range: Range;
  incident: Range | null;
  requests: number;
  sampled: boolean;
  estimated_cache: boolean;
};

export type Outlook = { within_objective_share: number; p95_total_ms: number | null };
export type Remedy = {
  text: string;
  config: string | null;
  predicted: Outlook;
  side_effect: { tenant: string; finishes_later_ms: number; unanswered_share: number } | null;
};
export type Advice = { recorded: Outlook | null; remedies: Remedy[]; declined: string | null };

export type Plan = {
  fit: { good: boolean; faults: string[]; replicas: number; range: Range };
  prediction: { extrapolations: string[] } | null;
  sizing: {
    target_share: number;
    replicas: number | null;
    tried: (Outlook & { replicas: number })[];
  } | null;
};

export type Alert = {
  id: string;
  rule: string;
  severity: Severity;
  class: string | null;
  backend: string | null;
  tenant?: string | null;
  key?: string | null;
  /** "quiet", or the rule of the alert that explains it. */
  held_back_by?: string;
  ending: string | null;
  started_at: string;
  resolved_at: string | null;
  figures: { unit: string; worst: number; limit: number; trigger: string; estimated: boolean } | null;
  detail: string | null;
  finding: { id: string; summary: string } | null;
  link: string;
};

export type Alerts = {
  firing: Alert[];
  held_back?: Alert[];
  recent: Alert[];
  enabled: boolean;
  receivers: { kind: string; origin: string; error: string | null }[];
};

export type Difference = Record<"change" | "change_low" | "change_high", number | null> & { verdict: string };
export type Latency = Difference & {
  measure: string;
  percentile: number;
  before_ms: number | null;
  after_ms: number | null;
};
export type Side = { range: Range; requests: number; sampled: boolean };
export type Length = { min: number; max: number | null };

export type Comparison = {
  engine: Difference;
  workload: {
    matches: boolean;
    checks: { name: string; before: number | null; after: number | null; matches: boolean | null }[];
  };
  verdict: string;
  warnings: { id: string; text: string }[];
  before: Side;
  after: Side;
  settings_changed: { name: string; before: string | null; after: string | null; backend: string | null }[];
  events: ServiceEvent[];
  confidence: number;
  latency: Latency[];
  shares: (Difference & { share: string; before: number | null; after: number | null })[];
  buckets: {
    prompt_length: Length;
    output_length: Length;
    before_requests: number;
    after_requests: number;
    latency: Latency[];
  }[];
};
