// How one request is shown wherever it is listed.

import type { JSX } from "preact";
import { PHASES, type RequestRecord } from "../api/records";
import { t, term } from "../words";
import { count, duration, estimated } from "../words/format";
import { Badge } from "./basics";

/** As a filter spells it, where empty text is "none". */
export function valueIn(record: RequestRecord, dimension: string): string {
  const [fields, name] = dimension.startsWith("tag:")
    ? [record.tags, dimension.slice(4)]
    : [record, dimension];
  return String(Object.entries(fields).find(([key]) => key === name)?.[1] ?? "");
}

export function Outcome({ record }: { record: RequestRecord }): JSX.Element {
  const { outcome, reason, within_objective, backend } = record;
  if (outcome === null) return <Badge tone="notice">{term("signal", backend ? "running" : "waiting")}</Badge>;
  if (outcome === "complete" && within_objective === false)
    return <Badge tone="warning">{t("Too slow")}</Badge>;
  const isMild = ["truncated", "client_gone", "invalid"].includes(outcome);
  return (
    <Badge tone={outcome === "complete" ? "good" : isMild ? "warning" : "critical"}>
      <span title={reason ? term("reason", reason) : undefined}>{term("outcome", outcome)}</span>
    </Badge>
  );
}

export function tokens(record: RequestRecord, which: "prompt_tokens" | "output_tokens"): string {
  return estimated(count(record[which]), record.tokens_source === "estimated");
}

/** Its phases end to end, on a scale that the whole list shares. */
export function PhaseBar({ record, longestMs }: { record: RequestRecord; longestMs: number }): JSX.Element {
  return (
    <span class="phases">
      {PHASES.map((phase) => (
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
