// A request's way from left to right, with the layer that the doctor blames.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Finding } from "../../api/insight";
import type { Engines, Status } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import type { Phase, Report } from "../../api/records";
import { Badge, Link } from "../../parts/basics";
import { Gateway } from "../../state/gateway";
import { endsNow, filters } from "../../state/place";
import { type Phrase, t } from "../../words";
import { amount, duration, estimated, seconds, sum } from "../../words/format";

type Load = { requests?: number; tokens?: number };
type Layer = { name: string; title: Phrase; view: string; phase: Phase; time: Phrase };

const LAYERS: Layer[] = [
  { name: "arrivals", title: "Arrivals", view: "requests", phase: "receive", time: "p95 upload" },
  { name: "our_queue", title: "Our queue", view: "queue", phase: "queue", time: "p95 wait" },
  { name: "engine_queue", title: "Engines' queues", view: "engines", phase: "engine_wait", time: "p95 wait" },
  { name: "running_batch", title: "Running batch", view: "engines", phase: "decode", time: "p95 decode" },
];

function present(status: Status, { engines }: Engines): Load[] {
  const up = engines.filter((engine) => engine.healthy);
  const signal = (name: "waiting" | "running") =>
    up.length > 0
      ? sum(up.map(({ freshness, signals }) => (freshness === "fresh" ? signals[name] : null) ?? Number.NaN))
      : undefined;
  const unread = sum(status.backends.map((backend) => backend.unacknowledged_tokens));
  const inFlight = sum(status.backends.map((backend) => backend.load.tokens_in_flight));
  return [
    { requests: status.queued, tokens: sum(status.queues.map((line) => line.tokens)) },
    { requests: signal("waiting"), tokens: unread },
    { requests: signal("running"), tokens: Math.max(0, inFlight - unread) },
  ];
}

/** By Little's law: the time that requests spent in a layer, over the length of the range. */
function average(report: Report, span: number): Load[] {
  const length = (report.prompt_length?.mean ?? Number.NaN) + (report.output_length?.mean ?? 0);
  const layers: Phase[][] = [["queue"], ["engine_wait"], ["prefill", "decode"]];
  return layers.map((phases) => {
    const spent = phases
      .map((phase) => report.phases_ms[phase])
      .map((ms) => (ms ? ms.mean * ms.count : Number.NaN));
    const requests = Math.round(sum(spent) / 10 / span) / 100;
    return { requests, tokens: Math.round(requests * length) };
  });
}

export function Layers({ report, fault }: { report?: Report; fault?: Finding }): JSX.Element {
  // The live counts know nothing of the past or of filters.
  const isLive = endsNow() && filters().length === 0;
  const status = useContext(Gateway).status.data;
  const engines = useApi<Engines>(isLive ? "engines" : null, LIVE_MS).data;
  const span = report ? seconds(report.range.to) - seconds(report.range.from) : Number.NaN;
  const arrivals = {
    requests: report?.requests_per_second ?? undefined,
    tokens: report && report.offered_prompt_tokens / span,
  };
  const held = isLive ? status && engines && present(status, engines) : report && average(report, span);
  const loads = [arrivals, ...(held ?? [])];
  return (
    <ol class="layers wide">
      {LAYERS.map(({ name, title, view, phase, time }, index) => {
        const isRate = index === 0;
        const severity = fault?.layer === name ? fault.severity : undefined;
        const isSplit = index > 1 && Boolean(report?.requests_with_estimated_split);
        const figures = [
          [
            estimated(amount(loads[index]?.requests), isRate ? Boolean(report?.sampled) : !isLive),
            isRate ? t("requests/s") : isLive ? t("requests now") : t("on average"),
          ],
          [
            estimated(
              amount(loads[index]?.tokens),
              !isRate || Boolean(report?.sampled || report?.requests_with_estimated_tokens),
            ),
            isRate ? t("prompt tokens/s") : t("tokens"),
          ],
          [estimated(duration(report?.phases_ms[phase]?.p95), isSplit), t(time)],
        ];
        return (
          <li key={name} class={severity && `fault ${severity}`} style={{ "--layer": `var(--${phase})` }}>
            <Link to={{ view }}>
              <h2>
                {t(title)}
                {severity && <Badge tone={severity}>{t("At fault")}</Badge>}
              </h2>
              {figures.map(([value, label]) => (
                <p key={label}>
                  <b>{value}</b>
                  <span class="note">{label}</span>
                </p>
              ))}
            </Link>
          </li>
        );
      })}
    </ol>
  );
}
