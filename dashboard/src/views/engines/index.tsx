import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Engine, Engines, Samples } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import { Chart, Charts } from "../../chart/chart";
import { type Mark, useMarks } from "../../chart/marks";
import { type Timeline, timeline, type Values } from "../../chart/timeline";
import { Await, Badge, Empty, Narrow, Panel } from "../../parts/basics";
import { type Column, Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { param, passes, refreshMs, timed } from "../../state/place";
import { t, term } from "../../words";
import { amount, duration, percent, seconds } from "../../words/format";
import { Health, isHeard } from "./health";
import { SIGNALS, Staleness, signal } from "./signals";

const COLOURS = 6;
/** An idle engine is sampled every 30 s, and its last sample holds until the next is overdue. */
const HELD_SECONDS = 35;

export function EnginesView(): JSX.Element {
  const live = useApi<Engines>("engines", LIVE_MS);
  const samples = useApi<Samples>(timed("samples"), refreshMs());
  const marks = useMarks();
  const model = param("model");
  const serves = (name: string) =>
    model === null ||
    (live.data?.engines.find((engine) => engine.name === name)?.models?.includes(model) ?? true);
  const isChosen = (name: string) => passes("backend", name) && serves(name);
  const silentSince = (name: string) => {
    const engine = live.data?.engines.find((each) => each.name === name);
    const ageMs = engine && !isHeard(engine) ? engine.signals_age_ms : null;
    return ageMs !== null && live.readAt ? live.readAt - ageMs / 1e3 : Number.POSITIVE_INFINITY;
  };
  const skew = live.data?.token_skew;
  return (
    <>
      <Panel
        title={t("Engines")}
        wide
        note={
          skew == null
            ? t("now")
            : t("now: the busiest holds {skew}× the mean of tokens in flight", { skew: amount(skew) })
        }
      >
        <Await loaded={live}>
          {({ engines }) => <Present engines={engines.filter(({ name }) => isChosen(name))} />}
        </Await>
      </Panel>
      <Await loaded={samples}>
        {(data) => <Past samples={data} marks={marks} isChosen={isChosen} silentSince={silentSince} />}
      </Await>
    </>
  );
}

function Present({ engines }: { engines: Engine[] }): JSX.Element {
  const draining = useContext(Gateway).status.data?.backends.filter((each) => each.draining) ?? [];
  if (engines.length === 0) return <Empty>{t("Nothing matches the filters.")}</Empty>;
  const figures = SIGNALS.map(
    ([name, format]): Column<Engine> => ({
      label: term("signal", name),
      kind: "number",
      cell: (engine) => {
        const { signals, ours, bypass_requests } = engine;
        const value = new Map(Object.entries({ ...signals, ...ours, bypass_requests })).get(name);
        // What we have sent it is our own count, and stays true.
        return value == null || name in ours || isHeard(engine) ? (
          signal(value, format)
        ) : (
          <span class="absent">{t("was {value}", { value: format(value) })}</span>
        );
      },
    }),
  );
  const identity = (engine: Engine) => (
    <>
      <Narrow by="backend" name={engine.name} />
      <span class="note below name">
        {[engine.engine, engine.version, engine.models?.join(", ")].filter(Boolean).join(" · ")}
      </span>
    </>
  );
  const state = (engine: Engine) => (
    <>
      <Health engine={engine} />{" "}
      {draining.some(({ name }) => name === engine.name) && <Badge tone="notice">{t("Draining")}</Badge>}{" "}
      <Staleness freshness={engine.freshness} />
      <span class="note below wrap">
        {engine.health_error ??
          (engine.ejected_for ? term("reason", engine.ejected_for) : engine.metrics_error)}
      </span>
      {!isHeard(engine) && engine.signals_age_ms !== null && (
        <span class="note below">{t("Last read {time} ago", { time: duration(engine.signals_age_ms) })}</span>
      )}
    </>
  );
  return (
    <Table
      cards
      rows={engines}
      id={({ name }) => name}
      columns={[
        { label: term("dimension", "backend"), cell: identity },
        { label: t("State"), cell: state },
        ...figures,
      ]}
    />
  );
}

function valuesOf(
  steps: Samples["backends"][string],
  line: Timeline,
  name: string,
  figure: "mean" | "max",
  heldUntil: number,
): Values {
  const byStart = new Map(steps.map((step) => [seconds(step.at), step]));
  let last: (typeof steps)[number] | undefined;
  return line.starts.map((start) => {
    last = byStart.get(start) ?? (start < heldUntil ? last : undefined);
    return last && start - seconds(last.at) <= HELD_SECONDS ? (last.figures[name]?.[figure] ?? null) : null;
  });
}

function Past({
  samples,
  marks,
  isChosen,
  silentSince,
}: {
  samples: Samples;
  marks: Mark[];
  isChosen: (name: string) => boolean;
  silentSince: (name: string) => number;
}): JSX.Element {
  const line = timeline(samples.range, samples.step_seconds);
  const backends = Object.entries(samples.backends)
    .map(([label, steps], index) => ({
      label,
      steps,
      colour: `series-${index % COLOURS}`,
      dashed: index >= COLOURS,
    }))
    .filter(({ label }) => isChosen(label));
  if (backends.length === 0) return <Empty>{t("No engine was sampled in this range.")}</Empty>;
  return (
    <Charts line={line} marks={marks} sampled={samples.sampled}>
      {SIGNALS.map(([name, format]) => (
        <Chart
          key={name}
          title={term("signal", name)}
          format={format}
          top={format === percent ? 1 : undefined}
          gap={t("no signal")}
          series={backends.map(({ steps, ...style }) => ({
            ...style,
            values: valuesOf(
              steps,
              line,
              name,
              /_per_|_rate/.test(name) ? "mean" : "max",
              silentSince(style.label),
            ),
          }))}
        />
      ))}
      <p class="note basis wide">
        {t(
          "Each point covers {step}: the peak of a level, or the mean of a rate. Only the backend and model filters apply here.",
          { step: duration(line.step * 1e3) },
        )}{" "}
        {samples.sampled && t("Estimated from a sample.")}
      </p>
    </Charts>
  );
}
