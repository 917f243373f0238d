// What is marked on the charts: alerts, restarts, upgrades, notes and degraded periods.

import type { JSX } from "preact";
import { useContext, useState } from "preact/hooks";
import type { Alert } from "../api/insight";
import type { Events, ServiceEvent } from "../api/live";
import { useApi } from "../api/poll";
import { Gateway } from "../state/gateway";
import { passes, refreshMs, timed } from "../state/place";
import { t, term } from "../words";
import { clock, seconds } from "../words/format";

/** A moment, or with `to` a period. An `event` befell an engine, and a `change` was someone's doing. */
export type Mark = { kind: (typeof KINDS)[number]; from: number; to?: number; label: string };

/** The most telling first. */
const KINDS = ["change", "alert", "degraded", "event"] as const;
const MOST_LISTED = 4;

export function isChange({ kind }: ServiceEvent): boolean {
  return ["note", "changed", "config", "action"].includes(kind);
}

/** The backend and the text, where they add to its kind. */
export function eventLabel(event: ServiceEvent): string {
  const { kind, backend, text } = event;
  const isSpelledOut = isChange(event) && kind !== "config";
  return [term("event", kind), backend, isSpelledOut && text].filter(Boolean).join(" · ");
}

/** An alert about the whole gateway passes every filter. */
export function isChosen(alert: Alert): boolean {
  return (["class", "backend", "tenant", "key"] as const).every(
    (by) => alert[by] == null || passes(by, alert[by]),
  );
}

export function subjectOf({ class: serviceClass, backend, tenant, key }: Alert): string {
  return [serviceClass ?? backend ?? tenant, key].filter(Boolean).join(" · ");
}

export function useMarks(): Mark[] {
  const alerts = useContext(Gateway).alerts.data;
  const events = useApi<Events>(timed("events"), refreshMs()).data?.events ?? [];
  const ofAlerts = [...(alerts?.firing ?? []), ...(alerts?.recent ?? [])].filter(isChosen).map(
    (alert): Mark => ({
      kind: "alert",
      from: seconds(alert.started_at),
      to: alert.resolved_at ? seconds(alert.resolved_at) : Number.POSITIVE_INFINITY,
      label: [term("rule", alert.rule), subjectOf(alert)].filter(Boolean).join(" · "),
    }),
  );
  const ofEvents = events
    .filter(
      ({ kind, backend }) =>
        kind !== "seen" && !kind.startsWith("alert") && (!backend || passes("backend", backend)),
    )
    .map(
      (event): Mark => ({
        kind: isChange(event) ? "change" : "event",
        from: seconds(event.at),
        label: eventLabel(event),
      }),
    );
  return [...ofAlerts, ...ofEvents];
}

function timedLabel({ from, label }: Mark): string {
  return `${clock(from)} ${label}`;
}

/** One mark for those of a kind that overlap or nearly touch, since a pile of them would hide the lines. */
export function merged(inOrder: Mark[], nearSeconds: number): Mark[] {
  const found: Mark[] = [];
  for (const mark of inOrder) {
    const last = found.findLast(({ kind }) => kind === mark.kind);
    if (!last || mark.from > (last.to ?? last.from) + nearSeconds) {
      found.push({ ...mark, label: timedLabel(mark) });
      continue;
    }
    last.label += `\n${timedLabel(mark)}`;
    if (last.to && mark.to) last.to = Math.max(last.to, mark.to);
  }
  return found;
}

/** The most telling few, until the reader asks for all. */
export function MarkList({ inOrder }: { inOrder: Mark[] }): JSX.Element {
  const [isWhole, setWhole] = useState(false);
  const newestOfEach = KINDS.map((kind) => inOrder.filter((mark) => mark.kind === kind).reverse());
  const inTurn = newestOfEach.flatMap((marks) => marks.map((mark, turn) => ({ mark, turn })));
  const few = inTurn.sort((a, b) => a.turn - b.turn).slice(0, MOST_LISTED);
  const listed = inOrder.filter((mark) => isWhole || few.some((each) => each.mark === mark));
  return (
    <>
      {listed.map((mark, index) => (
        <span key={`${index} ${mark.from}`} class={`flag ${mark.kind}`} title={mark.label}>
          {timedLabel(mark)}
        </span>
      ))}
      {inOrder.length > MOST_LISTED && (
        <button type="button" aria-expanded={isWhole} onClick={() => setWhole(!isWhole)}>
          {isWhole ? t("Show fewer") : t("Show all {count}", { count: String(inOrder.length) })}
        </button>
      )}
    </>
  );
}
