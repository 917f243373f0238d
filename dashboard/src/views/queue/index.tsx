import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Line, Status } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import type { RequestList, RequestRecord } from "../../api/records";
import { Await, Empty, Link, Meter, Narrow, Panel } from "../../parts/basics";
import { tokens, valueIn } from "../../parts/record";
import { Shown, Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { filters, param, passes } from "../../state/place";
import { t, term } from "../../words";
import { amount, count, duration, estimated, sum, UNKNOWN } from "../../words/format";
import { BackendGates } from "./gates";
import { Holds } from "./holds";
import { Shares } from "./shares";

const ID_CHARACTERS = 13;
const MOST_LISTED = 10;
const MOST_LINES = 15;
const MOST_BACKENDS = 12;

export function Queue(): JSX.Element {
  return (
    <Await loaded={useContext(Gateway).status}>
      {(status) => (
        <>
          <Holds status={status} />
          <Lines status={status} />
          <Backends status={status} />
          <Shares />
          <Longest queued={status.queued} />
          {status.pools.length > 0 && (
            <Panel title={t("Pools")} note={t("now")}>
              <Table
                rows={status.pools}
                most={MOST_LINES}
                chosen={({ name }) => name === param("pool")}
                id={({ name }) => name}
                columns={[
                  { label: term("dimension", "pool"), cell: ({ name }) => <Narrow by="pool" name={name} /> },
                  { label: term("signal", "waiting"), kind: "number", cell: ({ queued }) => count(queued) },
                  {
                    label: term("signal", "running"),
                    kind: "number",
                    cell: ({ in_flight }) => count(in_flight),
                  },
                ]}
              />
            </Panel>
          )}
        </>
      )}
    </Await>
  );
}

function Backends({ status }: { status: Status }): JSX.Element {
  const backends = status.backends.filter(({ name }) => passes("backend", name));
  return (
    <div class="cards wide">
      {backends.slice(0, MOST_BACKENDS).map((gates) => (
        <BackendGates key={gates.name} gates={gates} />
      ))}
      <Shown most={MOST_BACKENDS} total={backends.length} />
    </div>
  );
}

function waitsFor({ held_by }: Line | RequestRecord): JSX.Element {
  return held_by ? (
    <span title={term("held", held_by)}>{term("gate", held_by)}</span>
  ) : (
    <span>{UNKNOWN}</span>
  );
}

function Lines({ status }: { status: Status }): JSX.Element {
  const isChosen = (line: Line) =>
    (param("tenant") ?? param("class")) !== null &&
    passes("tenant", line.tenant) &&
    passes("class", line.class);
  // The chosen wait behind the others, so a filter only brings them to the top.
  const lines = [...status.queues].sort((a, b) => Number(isChosen(b)) - Number(isChosen(a)));
  const unlisted = status.queued - sum(lines.map((line) => line.queued));
  const most = Math.max(...lines.map((line) => line.tokens));
  const note = t("now: {queued} waiting, {running} in the engines", {
    queued: count(status.queued),
    running: count(status.in_flight),
  });
  return (
    <Panel title={t("Who waits")} note={note} wide>
      {status.queued === 0 ? (
        <Empty>{t("Nobody is waiting in our queue.")}</Empty>
      ) : (
        <Table
          rows={lines}
          most={MOST_LINES}
          chosen={isChosen}
          id={(line) => JSON.stringify([line.class, line.tenant])}
          columns={[
            { label: term("dimension", "tenant"), cell: (line) => <Narrow by="tenant" name={line.tenant} /> },
            { label: term("dimension", "class"), cell: (line) => <Narrow by="class" name={line.class} /> },
            { label: t("Requests"), kind: "number", cell: (line) => count(line.queued) },
            {
              label: t("Tokens"),
              kind: "number minor",
              cell: (line) => estimated(amount(line.tokens), true),
            },
            {
              label: t("Share"),
              kind: "grow minor",
              cell: (line) => <Meter share={line.tokens / most} colour="queue" />,
            },
            { label: t("Next has waited"), kind: "number", cell: (line) => duration(line.waited_ms) },
            { label: t("Waits for"), cell: waitsFor },
          ]}
        />
      )}
      {unlisted > 0 && (
        <p class="note basis">{t("{count} more wait in smaller lines.", { count: count(unlisted) })}</p>
      )}
    </Panel>
  );
}

function matches(record: RequestRecord): boolean {
  return filters().every(([dimension, wanted]) => {
    const value = valueIn(record, dimension);
    if (dimension !== "prompt_length") return value === wanted || wanted.split(",").includes(value);
    const [least = 0, most = Number.POSITIVE_INFINITY] = wanted.match(/\d+/g)?.map(Number) ?? [];
    return record.prompt_tokens !== null && record.prompt_tokens >= least && record.prompt_tokens <= most;
  });
}

function Longest({ queued }: { queued: number }): JSX.Element {
  const isIdle = queued === 0;
  // Each open request takes the scheduler's lock for a moment, so this one is read at the pace of history.
  const open = useApi<RequestList>(isIdle ? null : "open", 2 * LIVE_MS);
  return (
    <Panel title={t("Waiting longest")} note={t("now")}>
      <Await loaded={isIdle ? { data: { requests: [] } } : open}>
        {({ requests }) => {
          const waiting = requests.filter((record) => record.place_in_line != null);
          const chosen = waiting.filter(matches);
          // The gateway lists only its oldest open requests, so an empty list does not mean an empty queue.
          const rows = chosen.length > 0 ? chosen : waiting;
          if (rows.length === 0)
            return (
              <Empty>
                {isIdle
                  ? t("Nobody is waiting in our queue.")
                  : t("{count} waiting, all newer than the open requests that were last read.", {
                      count: count(queued),
                    })}
              </Empty>
            );
          return (
            <>
              {chosen.length === 0 && (
                <p class="note">
                  {t("None of the oldest match the filters, so these are from all traffic.")}
                </p>
              )}
              <Table
                rows={rows.slice(0, MOST_LISTED)}
                id={(record) => record.uid}
                columns={[
                  {
                    label: t("Request"),
                    cell: (record) => (
                      <Link to={{ view: "requests", id: record.uid }} class="name id" title={record.id}>
                        {tail(record.id)}
                      </Link>
                    ),
                  },
                  {
                    label: term("dimension", "tenant"),
                    cell: (record) => <Narrow by="tenant" name={record.tenant} />,
                  },
                  {
                    label: t("Prompt"),
                    kind: "number minor",
                    cell: (record) => tokens(record, "prompt_tokens"),
                  },
                  { label: t("Ahead"), kind: "number minor", cell: (record) => count(record.place_in_line) },
                  { label: t("Waited"), kind: "number", cell: (record) => duration(record.queue_ms) },
                  { label: t("Waits for"), cell: waitsFor },
                ]}
              />
            </>
          );
        }}
      </Await>
    </Panel>
  );
}

/** Ids tend to start alike. */
function tail(id: string): string {
  return id.length > ID_CHARACTERS ? `…${id.slice(1 - ID_CHARACTERS)}` : id;
}
