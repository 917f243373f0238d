import type { JSX } from "preact";
import type { ServiceEvent } from "../../api/live";
import type { Why } from "../../api/records";
import { Facts, Link, Narrow } from "../../parts/basics";
import { cachedTokens, tokens, valueIn } from "../../parts/record";
import { between } from "../../state/place";
import { t, term } from "../../words";
import { clock, count, duration, estimated, money, seconds } from "../../words/format";
import { SIGNALS, Staleness, signal } from "../engines/signals";
import { readAgain } from "../sessions/turns";

const AROUND_SECONDS = 60;
const NAMED = [
  "tenant",
  "key",
  "class",
  "user",
  "requested_model",
  "model",
  "backend",
  "pool",
  "route",
  "status",
  "reason",
  "cache",
];

export function EngineState({ why }: { why: Why }): JSX.Element {
  const arrived = seconds(why.arrived_at);
  const around = between(arrived - AROUND_SECONDS, arrived + why.total_ms / 1e3 + AROUND_SECONDS);
  return (
    <>
      {why.engines.map(({ backend, freshness, sample }) => (
        <section key={backend}>
          <h3>
            <Link to={{ view: "engines", backend, ...around }}>{t("Engine {name}", { name: backend })}</Link>
            {sample && <span class="note">{clock(sample.at)}</span>}
            <Staleness freshness={freshness} />
          </h3>
          {sample && (
            <Facts
              facts={SIGNALS.slice(0, 6).map(([name, format]) => [
                term("signal", name),
                signal(new Map(Object.entries(sample.signals)).get(name), format),
              ])}
            />
          )}
        </section>
      ))}
      <EventList events={why.events.filter(({ kind }) => kind !== "seen")} />
    </>
  );
}

export function EventList({ events }: { events: ServiceEvent[] }): JSX.Element | null {
  if (events.length === 0) return null;
  return (
    <section>
      <h3>{t("Events")}</h3>
      <ul class="points">
        {events.map(({ at, kind, backend, text }) => (
          <li key={at + kind + backend}>
            {clock(at)} {term("event", kind)} {backend}{" "}
            <span class="note">{text === kind ? "" : text.replace(`${kind}: `, "")}</span>
          </li>
        ))}
      </ul>
    </section>
  );
}

export function Identity({ why }: { why: Why }): JSX.Element {
  const dimensions = [...NAMED, ...Object.keys(why.tags).map((name) => `tag:${name}`)].filter((name) =>
    valueIn(why, name),
  );
  return (
    <section>
      <h3>{t("Record")}</h3>
      <Facts
        facts={[
          [t("Arrived"), clock(why.arrived_at)],
          ...dimensions.map((by): [string, JSX.Element] => [
            term("dimension", by),
            <Narrow key={by} by={by} name={valueIn(why, by)} />,
          ]),
          [term("dimension", "streamed"), why.streamed ? t("yes") : t("no")],
          [term("dimension", "prompt_length"), tokens(why, "prompt_tokens")],
          [term("dimension", "output_length"), tokens(why, "output_tokens")],
          [t("Cached tokens"), cachedTokens(why)],
          [
            term("dimension", "session"),
            why.session && (
              <Link to={{ view: "sessions", session: why.session }} class="name">
                {why.session}
              </Link>
            ),
          ],
          [t("Turn"), why.turn !== null && count(why.turn)],
          [t("Read again"), Boolean(why.recomputed_tokens) && readAgain(why)],
          [t("Cost"), why.cost !== null && estimated(money(why.cost), why.cost_source !== "reported")],
          [t("Longest gap"), why.max_gap_ms !== null && duration(why.max_gap_ms)],
          [term("dimension", "attempt"), why.attempt > 0 && count(why.attempt)],
          [term("dimension", "degraded"), why.degraded && t("yes")],
          [
            t("Joined to"),
            why.joined_to && (
              <Link to={{ id: why.joined_to }} class="name">
                {why.joined_to}
              </Link>
            ),
          ],
          [t("Trace"), why.trace_id && <code>{why.trace_id}</code>],
        ]}
      />
    </section>
  );
}
