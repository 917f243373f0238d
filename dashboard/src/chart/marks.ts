// What is marked on the charts: alerts, restarts, upgrades, notes and degraded periods.

import { useContext } from "preact/hooks";
import type { Alert } from "../api/insight";
import type { Events } from "../api/live";
import { useApi } from "../api/poll";
import { Gateway } from "../state/gateway";
import { passes, refreshMs, timed } from "../state/place";
import { term } from "../words";
import { seconds } from "../words/format";

/** A moment, or with `to` a period. */
export type Mark = { kind: "alert" | "event" | "degraded"; from: number; to?: number; label: string };

/** An alert about the whole gateway passes every filter. */
export function isChosen(alert: Alert): boolean {
  return (["class", "backend"] as const).every((by) => alert[by] === null || passes(by, alert[by]));
}

export function useMarks(): Mark[] {
  const alerts = useContext(Gateway).alerts.data;
  const events = useApi<Events>(timed("events"), refreshMs()).data?.events ?? [];
  const ofAlerts = [...(alerts?.firing ?? []), ...(alerts?.recent ?? [])].filter(isChosen).map(
    (alert): Mark => ({
      kind: "alert",
      from: seconds(alert.started_at),
      to: alert.resolved_at ? seconds(alert.resolved_at) : Number.POSITIVE_INFINITY,
      label: [term("rule", alert.rule), alert.class ?? alert.backend].filter(Boolean).join(" · "),
    }),
  );
  const ofEvents = events
    .filter(
      ({ kind, backend }) =>
        kind !== "seen" && !kind.startsWith("alert") && (!backend || passes("backend", backend)),
    )
    .map(
      ({ at, kind, backend, text }): Mark => ({
        kind: "event",
        from: seconds(at),
        label: [term("event", kind), backend, ["note", "changed"].includes(kind) && text]
          .filter(Boolean)
          .join(" · "),
      }),
    );
  return [...ofAlerts, ...ofEvents];
}
