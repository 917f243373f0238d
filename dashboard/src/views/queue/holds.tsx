// Which limits hold the line now, how full each is, and what would open it.

import type { JSX } from "preact";
import type { Gates, Line, Status } from "../../api/live";
import { Panel, Prose } from "../../parts/basics";
import { t, term } from "../../words";
import { amount, count, sum } from "../../words/format";

const MOST_NAMED = 4;

function outOf(used: number, limit: number | null | undefined): string {
  return limit == null ? amount(used) : `${amount(used)} / ${amount(limit)}`;
}

const USE: Record<string, (gates: Gates) => string> = {
  prefill_window: (gates) =>
    `~${outOf(gates.unacknowledged_tokens, gates.prefill_window_tokens)} ${t("tokens")}`,
  pace: (gates) =>
    `${amount(gates.load.median_stream_tokens_per_second)} / ${amount(gates.speed_floor)} tok/s`,
  slots: (gates) => t("{count} running", { count: outOf(gates.load.in_flight, gates.learned.slots) }),
  kv_cache: (gates) => `~${outOf(gates.kv_tokens_used, gates.learned.kv_tokens)} ${t("tokens")}`,
  cache_room: (gates) => `~${outOf(gates.session_tokens, gates.learned.cache_tokens)} ${t("tokens")}`,
  max_concurrency: (gates) =>
    t("{count} running", { count: outOf(gates.load.in_flight, gates.max_concurrency) }),
};

/** The backends, pools or tenants that are at the limit. */
function subjects(limit: string, lines: Line[], { backends, pools }: Status): string[] {
  if (limit === "tenant_concurrency") return [...new Set(lines.map(({ tenant }) => tenant))];
  if (limit === "no_backend")
    return backends.filter((each) => !each.healthy || each.draining).map(({ name }) => name);
  if (limit === "pool")
    return pools
      .filter(({ queued }) => queued > 0)
      .map(
        (pool) => `${pool.name}: ${t("{count} running", { count: outOf(pool.in_flight, pool.concurrency) })}`,
      );
  const use = USE[limit];
  return use ? backends.filter(({ healthy }) => healthy).map((gates) => `${gates.name}: ${use(gates)}`) : [];
}

export function Holds({ status }: { status: Status }): JSX.Element | null {
  const limits = [...new Set(status.queues.flatMap(({ held_by }) => held_by ?? []))].map((limit) => {
    const lines = status.queues.filter(({ held_by }) => held_by === limit);
    return { limit, queued: sum(lines.map(({ queued }) => queued)), named: subjects(limit, lines, status) };
  });
  if (limits.length === 0) return null;
  return (
    <Panel title={t("What holds the line")} note={t("now")} wide>
      {limits
        .sort((a, b) => b.queued - a.queued)
        .map(({ limit, queued, named }) => (
          <div key={limit} class="hold">
            <p class="story">
              {t("{count} waiting, because {cause}.", { count: count(queued), cause: term("held", limit) })}
            </p>
            <p class="note">
              {[term("gate", limit), ...named.slice(0, MOST_NAMED)].join(" · ")}
              {named.length > MOST_NAMED && ` · +${count(named.length - MOST_NAMED)}`}
            </p>
            <p>
              <Prose text={term("opens", limit)} />
            </p>
          </div>
        ))}
    </Panel>
  );
}
