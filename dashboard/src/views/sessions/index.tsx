// Which sessions hold the engines' caches, and which wait for room.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Gates, Session, Sessions } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import { Await, Empty, Meter, Narrow, Panel } from "../../parts/basics";
import { type Column, Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { param, passes } from "../../state/place";
import { t, term } from "../../words";
import { amount, count, duration, estimated, UNKNOWN } from "../../words/format";
import { Turns } from "./turns";

const MOST_LISTED = 50;

export function SessionsView(): JSX.Element {
  const backends = useContext(Gateway).status.data?.backends ?? [];
  const loaded = useApi<Sessions>("sessions", LIVE_MS);
  const chosen = param("session");
  return (
    <>
      {chosen && <Turns session={chosen} />}
      <Panel title={t("Caches")} note={t("now")} wide>
        <div class="gauges">
          {backends
            .filter(({ name }) => passes("backend", name))
            .map((gates) => (
              <Cache key={gates.name} gates={gates} />
            ))}
        </div>
      </Panel>
      <Await loaded={loaded}>
        {({ sessions, holding, waiting }) => {
          const rows = sessions.filter(({ tenant }) => passes("tenant", tenant));
          return (
            <>
              <List
                title={t("Who holds the cache")}
                total={holding}
                rows={rows.filter(({ backend }) => backend !== null && passes("backend", backend))}
                empty={t("No session has a place. One gets it by its second turn, if its prompt is long.")}
                last={[
                  { label: term("dimension", "backend"), kind: "minor", cell: (row) => row.backend },
                  { label: t("Has held"), kind: "number", cell: (row) => duration(row.since_ms) },
                  { label: t("Now"), cell: state },
                ]}
              />
              <List
                title={t("Who waits for room")}
                total={waiting}
                rows={rows.filter(({ backend }) => backend === null)}
                empty={t("No session is waiting for room.")}
                last={[{ label: t("Waited"), kind: "number", cell: (row) => duration(row.since_ms) }]}
              />
            </>
          );
        }}
      </Await>
    </>
  );
}

function state({ lease_left_ms }: Session): string {
  if (lease_left_ms === null) return term("signal", "running");
  return t("Idle, kept for {time}", { time: duration(lease_left_ms) });
}

function Cache({ gates }: { gates: Gates }): JSX.Element {
  const size = gates.learned.cache_tokens;
  return (
    <div class="gauge">
      <span>{gates.name}</span>
      <b>{`${estimated(amount(gates.session_tokens), true)} / ${size === null ? UNKNOWN : `~${amount(size)}`}`}</b>
      <Meter share={size ? gates.session_tokens / size : 0} />
      <span class="note">
        {size === null ? t("Its size is not learned yet.") : t("Tokens kept for sessions, and its size.")}
      </span>
    </div>
  );
}

type ListProps = { title: string; total: number; rows: Session[]; empty: string; last: Column<Session>[] };

function List({ title, total, rows, empty, last }: ListProps): JSX.Element {
  const shown = rows.slice(0, MOST_LISTED).map((row, place) => ({ ...row, place }));
  const most = Math.max(...shown.map((row) => row.tokens));
  const note = t("now: {shown} of {total}", { shown: count(shown.length), total: count(total) });
  return (
    <Panel title={title} note={note} wide>
      {shown.length === 0 ? (
        <Empty>{total > 0 ? t("Nothing matches the filters.") : empty}</Empty>
      ) : (
        <Table
          rows={shown}
          id={(row) => `${row.session} ${row.place}`}
          chosen={(row) => row.session === param("session")}
          columns={[
            {
              label: term("dimension", "session"),
              cell: (row) => <Narrow by="session" name={row.session} />,
            },
            {
              label: term("dimension", "tenant"),
              kind: "minor",
              cell: (row) => <Narrow by="tenant" name={row.tenant} />,
            },
            { label: t("Turn"), kind: "number minor", cell: (row) => count(row.turn) },
            { label: t("Tokens"), kind: "number minor", cell: (row) => estimated(amount(row.tokens), true) },
            { label: t("Share"), kind: "grow minor", cell: (row) => <Meter share={row.tokens / most} /> },
            ...last,
          ]}
        />
      )}
    </Panel>
  );
}
