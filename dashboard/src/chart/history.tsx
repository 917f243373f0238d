// The report over time, as the overview and the list of requests both chart it.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { type Loaded, useApi } from "../api/poll";
import type { Latencies, Report } from "../api/records";
import type { Children } from "../parts/basics";
import { Gateway } from "../state/gateway";
import { endsNow, passes, refreshMs, selected } from "../state/place";
import { sentences, t, term } from "../words";
import { count, duration, seconds } from "../words/format";
import { Chart, Charts } from "./chart";
import type { Mark } from "./marks";
import { overTime, stepFor, stretches, type Timeline, timeline } from "./timeline";

export function useHistory(): Loaded<Report> {
  const { data, failure } = useContext(Gateway).settings;
  const path = selected("report", { by: "time", step: stepFor(data?.first_request_at) });
  return useApi<Report>(data || failure ? path : null, refreshMs());
}

export function timelineOf(report: Report): Timeline {
  return timeline(report.range, report.step_seconds ?? 1);
}

export function HistoryCharts({
  report,
  marks,
  children,
}: Children & { report: Report; marks: Mark[] }): JSX.Element {
  const line = timelineOf(report);
  const degraded = overTime(report, line)((group) => group.degraded_answers);
  const periods = stretches(line, (index) => Boolean(degraded[index]));
  const all = [
    ...marks,
    ...periods.map((period): Mark => ({ kind: "degraded", ...period, label: term("rule", "degraded") })),
  ];
  const lines = useContext(Gateway).status.data?.queues ?? [];
  const chosen = lines.filter((each) => passes("tenant", each.tenant) && passes("class", each.class));
  const waited = Math.max(0, ...chosen.map(({ waited_ms }) => waited_ms / 1e3));
  // A range that ends now has the gateway's time, which the browser's may differ from.
  const since = (endsNow() ? seconds(report.range.to) : Date.now() / 1e3) - waited;
  const unfinished = waited > line.step && since < line.to ? since : undefined;
  return (
    <Charts line={line} marks={all} sampled={report.sampled} unfinished={unfinished}>
      {children}
    </Charts>
  );
}

const LATENCIES = {
  ttft_ms: ["Time to first token (TTFT)", "slowest_first_token"],
  tpot_ms: ["Time per output token (TPOT)", "slowest"],
  total_ms: ["Total time", "slowest"],
} as const;

export function LatencyChart({ report, of }: { report: Report; of: keyof Latencies }): JSX.Element {
  const values = overTime(report, timelineOf(report));
  const series = (["p50", "p95", "p99"] as const).map((rank) => ({
    label: rank,
    colour: rank,
    // With few requests p99 equals p95, which must show through.
    dashed: rank === "p99",
    values: values((group) => group[of]?.[rank]),
  }));
  const [title, order] = LATENCIES[of];
  return <Chart title={t(title)} order={order} series={series} format={duration} />;
}

/** How far the figures can be trusted. */
export function Basis({ report }: { report: Report }): JSX.Element {
  const notes = [
    t("Requests: {count}, counted at their arrival once they end. Latency is that of whole answers.", {
      count: count(report.requests),
    }),
    report.kind !== "exact" && t("Percentiles are within 1%."),
    report.sampled && t("Estimated from a sample."),
    t("~ marks an estimate."),
    report.cut_by_retention && t("Retention has removed the start of this range."),
    report.dropped_rows > 0 &&
      t("Up to {count} rows could not be written.", { count: count(report.dropped_rows) }),
    report.pooled_requests > 0 &&
      t("{count} requests are pooled under (other).", { count: count(report.pooled_requests) }),
  ];
  return <p class="note basis wide">{sentences(notes)}</p>;
}
