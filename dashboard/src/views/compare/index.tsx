import type { JSX } from "preact";
import { useContext, useMemo } from "preact/hooks";
import type { Comparison, Difference, Side } from "../../api/insight";
import type { Events } from "../../api/live";
import { SELDOM_MS, useApi } from "../../api/poll";
import { eventLabel, isChange } from "../../chart/marks";
import { Await, Badge, Link, Panel } from "../../parts/basics";
import { Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { askedRange, between, go, href, param, selected, timed, within } from "../../state/place";
import { sentences, t, term } from "../../words";
import { warning } from "../../words/findings";
import { amount, clock, count, estimated, localTime, percent, seconds, UNKNOWN } from "../../words/format";
import { EventList } from "../requests/context";
import { Buckets, Differences, toneOf } from "./differences";

const MOST_MOMENTS = 4;

export function Compare(): JSX.Element {
  const { settings } = useContext(Gateway);
  const first = settings.data?.first_request_at;
  // A ledger that is younger than the range has nothing before it, so the range's two halves are compared.
  const middle = useMemo(() => {
    const [from, to] = askedRange();
    return first && seconds(first) > from && to > seconds(first)
      ? new Date(500 * (seconds(first) + to)).toISOString()
      : null;
  }, [first, location.search]);
  const asked = {
    at: param("at") ?? (param("before_from") ? null : middle),
    before_from: param("before_from"),
    before_to: param("before_to"),
  };
  // Around a moment, the range is to bound both sides, and not the default window of an hour.
  const path = selected("compare", { ...asked, window: asked.at && "400d" });
  const loaded = useApi<Comparison>(settings.data || settings.failure ? path : null, SELDOM_MS);
  return (
    <>
      <Sides isHalved={middle !== null} />
      <Await loaded={loaded}>{(comparison) => <Result comparison={comparison} />}</Await>
    </>
  );
}

function Sides({ isHalved }: { isHalved: boolean }): JSX.Element {
  const events = useApi<Events>(timed("events"), SELDOM_MS).data?.events ?? [];
  const moments = events.filter(
    (event) => isChange(event) || ["restarted", "alert_fired"].includes(event.kind),
  );
  const offered = [...moments.filter((event) => !isChange(event)), ...moments.filter(isChange)].slice(
    -MOST_MOMENTS,
  );
  const [from, to] = askedRange();
  const [at, beforeFrom] = [param("at"), param("before_from")];
  const cleared = { at: null, before_from: null, before_to: null };
  const earlier = (days: number) => {
    const range = between(from - days * 86_400, to - days * 86_400);
    return { ...cleared, ...between(from, to), before_from: range.from ?? null, before_to: range.to ?? null };
  };
  const shown = at ? localTime(seconds(at)) : "";
  // Enter is followed by a blur, and the field leaves out seconds of 0, so this compares times with the address.
  const split = (time: string) => {
    const current = seconds(localTime(seconds(param("at") ?? "")));
    if (Number.isFinite(seconds(time)) && seconds(time) !== current)
      go(href({ ...cleared, at: new Date(time).toISOString() }));
  };
  return (
    <div class="fields wide">
      <span class="note">{t("Compare this range with")}</span>
      <span class="choice">
        <button type="button" aria-pressed={!at && !beforeFrom} onClick={() => go(href(cleared))}>
          {isHalved ? t("its first half") : t("the one before")}
        </button>
        {(
          [
            [1, "a day earlier"],
            [7, "a week earlier"],
          ] as const
        ).map(([days, label]) => (
          <button
            key={days}
            type="button"
            disabled={!(to - from <= days * 86_400)}
            aria-pressed={beforeFrom !== null && from - seconds(beforeFrom) === days * 86_400}
            onClick={() => go(href(earlier(days)))}
          >
            {t(label)}
          </button>
        ))}
      </span>
      <label>
        <span class="note">{t("or split it at")}</span>{" "}
        <input
          key={at}
          type="datetime-local"
          step="1"
          defaultValue={shown}
          onBlur={(event) => split(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && split(event.currentTarget.value)}
        />
      </label>
      {moments
        .filter((event) => offered.includes(event))
        .map((event) => (
          <Link
            key={event.at + event.backend}
            to={{ ...cleared, at: event.at }}
            class="chip"
            title={event.text}
          >
            {clock(event.at)}{" "}
            <span class="name">{event.kind === "note" ? event.text : eventLabel(event)}</span>
          </Link>
        ))}
    </div>
  );
}

function SideLink({ label, side }: { label: string; side: Side }): JSX.Element {
  return (
    <Link to={{ view: "overview", ...within(side.range) }} class="button">
      <span class="note">{label}</span> {clock(side.range.from)} – {clock(side.range.to)}{" "}
      <span class="note">
        {t("{count} requests", { count: estimated(count(side.requests), side.sampled) })}
      </span>
    </Link>
  );
}

function engineSentence({ change, verdict }: Difference): string | null {
  if (change === null) return null;
  const size = percent(Math.abs(change));
  if (verdict === "worse") return t("The engine is slower: the same work takes {size} more time.", { size });
  if (verdict === "better") return t("The engine is faster: the same work takes {size} less time.", { size });
  return t("The engine's speed has not clearly changed.");
}

function Result({ comparison }: { comparison: Comparison }): JSX.Element {
  const { workload, verdict, warnings, settings_changed: changes, events } = comparison;
  const format = (name: string) => (name.endsWith("_share") ? percent : amount);
  return (
    <>
      <section
        class={`verdict wide ${workload.matches || comparison.engine.verdict === verdict ? toneOf(verdict) : "warning"}`}
        aria-label={t("Verdict")}
      >
        <div>
          <h2>
            {sentences([
              engineSentence(comparison.engine),
              workload.matches ? t("The workloads match.") : t("The workloads differ."),
              t("Like for like: {verdict}.", { verdict: term("state", verdict).toLowerCase() }),
            ])}
          </h2>
          {[...new Set(warnings.map(warning))].map((text) => (
            <p key={text} class="note">
              {text}
            </p>
          ))}
        </div>
        <p class="actions">
          <SideLink label={t("Before")} side={comparison.before} />
          <SideLink label={t("After")} side={comparison.after} />
        </p>
      </section>
      <Panel title={t("Workload")}>
        <Table
          rows={workload.checks}
          id={({ name }) => name}
          columns={[
            { label: t("Measure"), cell: ({ name }) => term("measure", name) },
            { label: t("Before"), kind: "number", cell: ({ name, before }) => format(name)(before) },
            { label: t("After"), kind: "number", cell: ({ name, after }) => format(name)(after) },
            {
              label: t("Verdict"),
              cell: ({ matches }) =>
                matches === null ? (
                  UNKNOWN
                ) : (
                  <Badge tone={matches ? "good" : "warning"}>{matches ? t("Matches") : t("Differs")}</Badge>
                ),
            },
          ]}
        />
      </Panel>
      <Panel title={t("What changed")}>
        {changes.length + events.length === 0 && (
          <p class="note">{t("No change of version or settings was seen.")}</p>
        )}
        <ul class="points">
          {changes.map(({ name, before, after, backend }) => (
            <li key={name + backend}>
              <b>{name}</b> <code>{before ?? UNKNOWN}</code> → <code>{after ?? UNKNOWN}</code>{" "}
              <span class="note">{backend}</span>
            </li>
          ))}
        </ul>
        <EventList events={events} />
      </Panel>
      <Differences comparison={comparison} />
      <Buckets comparison={comparison} />
    </>
  );
}
