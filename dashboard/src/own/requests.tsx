import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { OwnRequest, OwnRequests } from "../api/accounts";
import { SELDOM_MS, usePoll } from "../api/poll";
import { Await, Empty, Panel } from "../parts/basics";
import { Choice } from "../parts/choice";
import { Outcome, PhaseBar, tokens, waited } from "../parts/record";
import { Table } from "../parts/table";
import { t, term } from "../words";
import { clock, duration, UNKNOWN } from "../words/format";
import { OwnDetail } from "./detail";

export function OwnRequestList({ secret, revision }: { secret: string; revision: number }): JSX.Element {
  const [order, setOrder] = useState("newest");
  const [id, setId] = useState("");
  const loaded = usePoll<OwnRequests>(`requests?order=${order}`, SELDOM_MS, { key: secret, revision });
  const find = (event: Event) => {
    event.preventDefault();
    setId(String(new FormData(event.currentTarget as HTMLFormElement).get("id")).trim());
  };
  const controls = (
    <form class="fields" onSubmit={find}>
      <input
        type="search"
        name="id"
        aria-label={t("Request or trace id")}
        placeholder={t("Request or trace id")}
      />
      <Choice
        options={[
          ["newest", t("Newest")],
          ["slowest", t("Slowest")],
        ]}
        chosen={order}
        choose={setOrder}
      />
    </form>
  );
  return (
    <>
      {id && <OwnDetail key={id} id={id} secret={secret} close={() => setId("")} />}
      <Panel title={t("Your requests of the last week")} note={controls} wide>
        <Await loaded={loaded}>
          {({ open, requests }) => {
            // One that ends between the gateway's two reads is in both lists.
            const running = open.filter(({ uid }) => requests.every((ended) => ended.uid !== uid));
            return <List rows={[...running, ...requests]} id={id} choose={setId} />;
          }}
        </Await>
      </Panel>
    </>
  );
}

function List({
  rows,
  id,
  choose,
}: {
  rows: OwnRequest[];
  id: string;
  choose: (id: string) => void;
}): JSX.Element {
  if (rows.length === 0) return <Empty>{t("This key has made no request in the last week.")}</Empty>;
  const longestMs = Math.max(...rows.map((record) => record.total_ms));
  return (
    <Table
      rows={rows}
      id={({ uid }) => uid}
      chosen={(record) => [record.uid, record.id].includes(id)}
      columns={[
        {
          label: t("Arrived"),
          cell: (record) => (
            <button
              type="button"
              class="whole-row plain"
              title={record.id}
              onClick={() => choose(record.uid)}
            >
              {clock(record.arrived_at)}
            </button>
          ),
        },
        {
          label: term("dimension", "model"),
          kind: "minor",
          cell: (record) => <span class="name">{record.requested_model ?? record.model ?? UNKNOWN}</span>,
        },
        {
          label: term("measure", "total"),
          kind: "number",
          cell: (record) => <b>{duration(record.total_ms)}</b>,
        },
        {
          label: t("Phases"),
          kind: "grow minor",
          cell: (record) => <PhaseBar record={record} longestMs={longestMs} />,
        },
        { label: t("Waited"), kind: "number minor", cell: waited },
        { label: t("Prompt"), kind: "number minor", cell: (record) => tokens(record, "prompt_tokens") },
        { label: t("Output"), kind: "number minor", cell: (record) => tokens(record, "output_tokens") },
        { label: term("dimension", "outcome"), cell: (record) => <Outcome record={record} /> },
      ]}
    />
  );
}
