// A request's way from left to right, with the layer that the doctor blames.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Finding } from "../../api/insight";
import type { Engines, Status } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import type { Percentiles, Phase, Report } from "../../api/records";
import { Badge, Link } from "../../parts/basics";
import { Gateway } from "../../state/gateway";
import { endsNow, filters, refreshMs, timed } from "../../state/place";
import { type Phrase, t } from "../../words";
import { amount, count, duration, estimated, seconds, sum } from "../../words/format";
import { isHeard } from "../engines/health";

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
      ? sum(up.map((engine) => (isHeard(engine) ? engine.signals[name] : null) ?? Number.NaN))
      : undefined;
  const unread = sum(status.backends.map((backend) => backend.unacknowledged_tokens));
  const inFlight = sum(status.backends.map((backend) => backend.load.tokens_in_flight));
  return [
    { requests: status.queued, tokens: sum(status.queues.map((line) => line.tokens)) },
    { requests: signal("waiting"), tokens: unread },
    { requests: signal("running"), tokens: Math.max(0, inFlight - unread) },
  ];
}

/** The engines' wait is booked as 0 where nothing shows it. Only a first token, or the engine's own word, does. */
function spentIn(report: Report, phase: Phase): Percentiles | undefined {
  const spent = report.phases_ms[phase];
  const isBlind = !report.ttft_ms && report.requests_with_estimated_split > 0;
  return phase === "engine_wait" && isBlind && spent?.p95 === 0 ? undefined : spent;
}

/** By Little's law: the time that requests spent in a layer, over the length of the range. */
function average(report: Report, span: number): Load[] {
  const length = (report.prompt_length?.mean ?? Number.NaN) + (report.output_length?.mean ?? 0);
  const layers: Phase[][] = [["queue"], ["engine_wait"], ["prefill", "decode"]];
  return layers.map((phases) => {
    const spent = phases
      .map((phase) => spentIn(report, phase))
      .map((ms) => (ms ? ms.mean * ms.count : Number.NaN));
    const requests = Math.round(sum(spent) / 10 / span) / 100;
    return { requests, tokens: Math.round(requests * length) };
  });
}

export function Layers({ report, fault }: { report?: Report; fault?: Finding }): JSX.Element {
  // A filter chooses whose times are shown. What fills the layers is everyone's work.
  const [isLive, isFiltered] = [endsNow(), filters().length > 0];
  const unfiltered = useApi<Report>(isFiltered && !isLive ? timed("report") : null, refreshMs()).data;
  const whole = isFiltered ? unfiltered : report;
  const status = useContext(Gateway).status.data;
  const engines = useApi<Engines>(isLive ? "engines" : null, LIVE_MS).data;
  const span = report ? seconds(report.range.to) - seconds(report.range.from) : Number.NaN;
  const arrivals = {
    requests: report?.requests_per_second ?? undefined,
    tokens: report && report.offered_prompt_tokens / span,
  };
  const held = isLive ? status && engines && present(status, engines) : whole && average(whole, span);
  const faulty =
    (isLive && engines?.engines.filter(({ healthy, failing }) => !healthy || failing).length) || 0;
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
          [estimated(duration(report && spentIn(report, phase)?.p95), isSplit), t(time)],
        ];
        return (
          <li key={name} class={severity && `fault ${severity}`} style={{ "--layer": `var(--${phase})` }}>
            <Link to={{ view }}>
              <h2>
                {t(title)}
                {severity && <Badge tone={severity}>{t("At fault")}</Badge>}
                {name === "running_batch" && faulty > 0 && (
                  <Badge tone="critical">{t("{count} down or failing", { count: count(faulty) })}</Badge>
                )}
                {isFiltered && !isRate && <span class="note">{t("load of all traffic")}</span>}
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
