import type { JSX } from "preact";
import { PHASES, type Why } from "../../api/records";
import { Link, Meter } from "../../parts/basics";
import { Table } from "../../parts/table";
import { t, term } from "../../words";
import { count, duration, estimated, percent, sum } from "../../words/format";

const IN_ENGINE = ["engine_wait", "prefill", "decode"];

export function Waterfall({ why }: { why: Why }): JSX.Element {
  const times = PHASES.map((phase) => why[`${phase}_ms`]);
  const share = (ms: number) => ms / (why.total_ms || 1);
  return (
    <section aria-label={t("Where the time goes")}>
      <h3>{t("Where the time goes")}</h3>
      <ol class="waterfall">
        {PHASES.map((phase, index) => {
          const ms = why[`${phase}_ms`];
          const bar = {
            marginLeft: `${100 * share(sum(times.slice(0, index)))}%`,
            width: `${100 * share(ms)}%`,
            background: `var(--${phase})`,
          };
          return (
            <li key={phase} class={why.marked_phases.includes(phase) ? "heavy" : undefined}>
              <span>{term("phase", phase)}</span>
              <span class="track">{ms > 0 && <i style={bar} />}</span>
              <span class="number">
                {estimated(
                  duration(ms),
                  why.split_source === "estimated" && IN_ENGINE.includes(phase) && ms > 0,
                )}
              </span>
              <span class="number note">{percent(share(ms))}</span>
            </li>
          );
        })}
      </ol>
    </section>
  );
}

export function Peers({ why }: { why: Why }): JSX.Element {
  const { peers } = why;
  return (
    <section>
      <h3>
        {peers
          ? t("Among {count} like it", { count: count(peers.total_ms?.count) })
          : t("No other request was like it")}
      </h3>
      <Table
        rows={(["ttft", "tpot", "total"] as const).filter((measure) => why[`${measure}_ms`] !== null)}
        id={(measure) => measure}
        columns={[
          { label: t("Measure"), cell: (measure) => term("measure", measure) },
          {
            label: t("This one"),
            kind: "number",
            cell: (measure) => <b>{duration(why[`${measure}_ms`])}</b>,
          },
          { label: "p50", kind: "number", cell: (measure) => duration(peers?.[`${measure}_ms`]?.p50) },
          { label: "p95", kind: "number", cell: (measure) => duration(peers?.[`${measure}_ms`]?.p95) },
        ]}
      />
    </section>
  );
}

export function Blame({ why }: { why: Why }): JSX.Element {
  return (
    <section aria-label={t("Who it waited behind")}>
      <h3>{t("Who it waited behind")}</h3>
      {why.blame.length === 0 && <p class="note">{t("Nobody.")}</p>}
      {why.blame.map(({ tenant, share, requests, mean_prompt_tokens }) => (
        <div key={tenant} class="gauge">
          <Link to={{ view: "overview", tenant, class: null, outcome: null }} class="name">
            {tenant}
          </Link>
          <b>{percent(share)}</b>
          <Meter share={share} colour="queue" />
          <span class="note">
            {t("{count} in the engine, with about {tokens} prompt tokens each", {
              count: count(requests),
              tokens: count(mean_prompt_tokens),
            })}
          </span>
        </div>
      ))}
    </section>
  );
}
