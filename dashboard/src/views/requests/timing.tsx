import type { JSX } from "preact";
import { type Blamed, isEngineWaitKnown, type Why } from "../../api/records";
import { Link, Meter } from "../../parts/basics";
import { Table } from "../../parts/table";
import { t, term } from "../../words";
import { count, duration, estimated, percent } from "../../words/format";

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
  const { blame, decode_blame: slowers = [], decode_lost_ms: lostMs } = why;
  return (
    <>
      <section aria-label={t("Who it waited behind")}>
        <h3>{t("Who it waited behind")}</h3>
        {blame.length === 0 && (
          <p class="note">
            {isEngineWaitKnown(why)
              ? t("Nobody.")
              : t("Nobody in our queue. In the engine's, it is unknown.")}
          </p>
        )}
        <Shares blame={blame} colour="queue" />
      </section>
      {slowers.length > 0 && (
        <section aria-label={t("Who slowed its decoding")}>
          <h3>
            {t("Who slowed its decoding")}
            <span class="note">{t("{time} lost", { time: estimated(duration(lostMs), true) })}</span>
          </h3>
          <Shares blame={slowers} colour="decode" />
        </section>
      )}
    </>
  );
}

function Shares({ blame, colour }: { blame: Blamed[]; colour: string }): JSX.Element {
  return (
    <>
      {blame.map(({ tenant, share, requests, mean_prompt_tokens }) => (
        <div key={tenant} class="gauge">
          <Link to={{ view: "overview", tenant, key: null, class: null, outcome: null }} class="name">
            {tenant}
          </Link>
          <b>{percent(share)}</b>
          <Meter share={share} colour={colour} />
          <span class="note">
            {t("{count} in the engine, with about {tokens} prompt tokens each", {
              count: count(requests),
              tokens: count(mean_prompt_tokens),
            })}
          </span>
        </div>
      ))}
    </>
  );
}
