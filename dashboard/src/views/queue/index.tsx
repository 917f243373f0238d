import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Line, Status } from "../../api/live";
import { LIVE_MS, useApi } from "../../api/poll";
import type { RequestList, RequestRecord } from "../../api/records";
import { Await, Empty, Link, Meter, Narrow, Panel } from "../../parts/basics";
import { tokens, valueIn } from "../../parts/record";
import { Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { filters, passes } from "../../state/place";
import { t, term } from "../../words";
import { amount, count, duration, estimated, UNKNOWN } from "../../words/format";
import { BackendGates } from "./gates";
import { Shares } from "./shares";

const ID_CHARACTERS = 13;
const MOST_LISTED = 10;

export function Queue(): JSX.Element {
  return (
    <Await loaded={useContext(Gateway).status}>
      {(status) => (
        <>
          <Lines status={status} />
          <div class="cards wide">
            {status.backends
              .filter(({ name }) => passes("backend", name))
              .map((gates) => (
                <BackendGates key={gates.name} gates={gates} />
              ))}
          </div>
          <Shares />
          <Longest isIdle={status.queued === 0} />
          {status.pools.length > 0 && (
            <Panel title={t("Pools")} note={t("now")}>
              <Table
                rows={status.pools.filter(({ name }) => passes("pool", name))}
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

function waitsFor({ held_by }: Line | RequestRecord): JSX.Element {
  return held_by ? (
    <span title={term("held", held_by)}>{term("gate", held_by)}</span>
  ) : (
    <span>{UNKNOWN}</span>
  );
}

function Lines({ status }: { status: Status }): JSX.Element {
  const lines = status.queues.filter((line) => passes("tenant", line.tenant) && passes("class", line.class));
  const most = Math.max(...lines.map((line) => line.tokens));
  const note = t("now: {queued} waiting, {running} in the engines", {
    queued: count(status.queued),
    running: count(status.in_flight),
  });
  return (
    <Panel title={t("Who waits")} note={note} wide>
      {lines.length === 0 ? (
        <Empty>
          {status.queued > 0 ? t("Nothing matches the filters.") : t("Nobody is waiting in our queue.")}
        </Empty>
      ) : (
        <Table
          rows={lines}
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

function Longest({ isIdle }: { isIdle: boolean }): JSX.Element {
  // Each open request takes the scheduler's lock for a moment, so this one is read at the pace of history.
  const open = useApi<RequestList>(isIdle ? null : "open", 2 * LIVE_MS);
  return (
    <Panel title={t("Waiting longest")} note={t("now")}>
      <Await loaded={isIdle ? { data: { requests: [] } } : open}>
        {({ requests }) => {
          const rows = requests.filter((record) => record.place_in_line !== undefined && matches(record));
          if (rows.length === 0)
            return (
              <Empty>
                {isIdle ? t("Nobody is waiting in our queue.") : t("Nothing matches the filters.")}
              </Empty>
            );
          return (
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
