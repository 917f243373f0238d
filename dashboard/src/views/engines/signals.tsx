// An engine's signals, as every view shows them.

import type { JSX } from "preact";
import type { Freshness } from "../../api/live";
import { Badge } from "../../parts/basics";
import { t, term } from "../../words";
import { amount, type Format, percent } from "../../words/format";

export const SIGNALS: [string, Format][] = [
  ["running", amount],
  ["waiting", amount],
  ["tokens_per_step", amount],
  ["kv_usage", percent],
  ["preemptions_per_second", amount],
  ["prefix_hit_rate", percent],
  ["tokens_in_flight", amount],
  ["bypass_requests", amount],
];

export function signal(value: number | null | undefined, format: Format): JSX.Element {
  return value == null ? <span class="absent">{t("no signal")}</span> : <span>{format(value)}</span>;
}

export function Staleness({ freshness }: { freshness: Freshness }): JSX.Element | null {
  return freshness === "fresh" ? null : <Badge tone="warning">{term("state", freshness)}</Badge>;
}
