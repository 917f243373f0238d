// How one request is shown wherever it is listed.

import type { JSX } from "preact";
import { isEngineWaitKnown, PHASES, type RequestRecord, type Timed } from "../api/records";
import { t, term } from "../words";
import { count, duration, estimated, UNKNOWN } from "../words/format";
import { Badge } from "./basics";

/** As a filter spells it, where empty text is "none". */
export function valueIn(record: RequestRecord, dimension: string): string {
  const [fields, name] = dimension.startsWith("tag:")
    ? [record.tags, dimension.slice(4)]
    : [record, dimension];
  return String(Object.entries(fields).find(([key]) => key === name)?.[1] ?? "");
}

export function Outcome({ record }: { record: Timed }): JSX.Element {
  const { outcome, reason, within_objective, place_in_line } = record;
  if (outcome === null)
    return <Badge tone="notice">{term("signal", place_in_line == null ? "running" : "waiting")}</Badge>;
  if (outcome === "complete" && within_objective === false)
    return <Badge tone="warning">{t("Too slow")}</Badge>;
  const isMild = ["truncated", "client_gone", "invalid"].includes(outcome);
  return (
    <Badge tone={outcome === "complete" ? "good" : isMild ? "warning" : "critical"}>
      <span title={reason ? term("reason", reason) : undefined}>{term("outcome", outcome)}</span>
    </Badge>
  );
}

export function tokens(record: Timed, which: "prompt_tokens" | "output_tokens"): string {
  return estimated(count(record[which]), record.tokens_source === "estimated");
}

/** Its phases end to end, on a scale that the whole list shares. */
export function PhaseBar({ record, longestMs }: { record: Timed; longestMs: number }): JSX.Element {
  return (
    <span class="phases">
      {PHASES.filter((phase) => phase !== "engine_wait" || isEngineWaitKnown(record)).map((phase) => (
        <i
          key={phase}
          title={`${term("phase", phase)} ${duration(record[`${phase}_ms`])}`}
          style={{
            width: `${(100 * record[`${phase}_ms`]) / (longestMs || 1)}%`,
            background: `var(--${phase})`,
          }}
        />
      ))}
    </span>
  );
}

/** Even an estimate of 0 is marked, or it would pass for the engine's word that nothing was cached. */
export function cachedTokens({ cached_tokens, estimated_cached_tokens }: Timed): string {
  return estimated_cached_tokens === null ? count(cached_tokens) : `~${count(estimated_cached_tokens)}`;
}

/** In both queues. Where the engine's part is unknown, ours is only the least that it can have been. */
export function waited(record: Timed): string {
  if (!isEngineWaitKnown(record)) return record.queue_ms >= 1 ? `≥${duration(record.queue_ms)}` : UNKNOWN;
  const isEstimate = record.split_source === "estimated" && record.engine_wait_ms + record.prefill_ms > 0;
  return estimated(duration(record.queue_ms + record.engine_wait_ms), isEstimate);
}
