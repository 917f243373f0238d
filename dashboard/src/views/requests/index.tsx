import type { JSX } from "preact";
import { useApi } from "../../api/poll";
import { type Blamed, PHASES, type RequestList, type RequestRecord } from "../../api/records";
import { HistoryCharts, LatencyChart, useHistory } from "../../chart/history";
import { useMarks } from "../../chart/marks";
import { Await, Empty, Link, Panel } from "../../parts/basics";
import { Outcome, PhaseBar, tokens, waited } from "../../parts/record";
import { Table } from "../../parts/table";
import { go, href, param, refreshMs, selected } from "../../state/place";
import { t, term } from "../../words";
import { clock, duration, percent, UNKNOWN } from "../../words/format";
import { Detail } from "./detail";

const ORDERS = {
  slowest: "Slowest",
  slowest_first_token: "Slowest first token",
  longest_wait: "Longest wait",
  newest: "Newest",
} as const;
const LIMIT = "50";

export function Requests(): JSX.Element {
  const [id, order] = [param("id"), param("order") ?? "slowest"];
  const list = useApi<RequestList>(selected("requests", { order, limit: LIMIT }), refreshMs());
  const isCut = list.data?.cut_by_retention === true;
  const choice = (
    <span class="choice">
      {Object.entries(ORDERS).map(([name, label]) => (
        <button
          key={name}
          type="button"
          aria-pressed={name === order}
          onClick={() => go(href({ order: name }))}
        >
          {t(label)}
        </button>
      ))}
    </span>
  );
  return (
    <>
      {id ? <Detail key={id} id={id} /> : <Spikes />}
      <Panel title={t("Requests")} note={choice} wide>
        {list.data?.partial && (
          <p class="note">
            {t("The search stopped early, so more requests may match. Try a shorter range.")}
          </p>
        )}
        {isCut && <p class="note">{t("Retention has removed the start of this range.")}</p>}
        <Await loaded={list}>
          {({ requests }) => (isCut && requests.length === 0 ? null : <List requests={requests} id={id} />)}
        </Await>
      </Panel>
    </>
  );
}

function Spikes(): JSX.Element {
  const [history, marks] = [useHistory(), useMarks()];
  return (
    <Await loaded={history}>
      {(report) =>
        report.total_ms && (
          <HistoryCharts report={report} marks={marks}>
            <LatencyChart report={report} of="ttft_ms" />
            <LatencyChart report={report} of="total_ms" />
          </HistoryCharts>
        )
      }
    </Await>
  );
}

function foremost([first]: Blamed[]): JSX.Element | string {
  return first ? (
    <>
      <span class="name">{first.tenant}</span> <span class="note">{percent(first.share)}</span>
    </>
  ) : (
    UNKNOWN
  );
}

function List({ requests, id }: { requests: RequestRecord[]; id: string | null }): JSX.Element {
  if (requests.length === 0)
    return <Empty>{t("No request has ended in this range. Try a longer range or fewer filters.")}</Empty>;
  const longestMs = Math.max(...requests.map((record) => record.total_ms));
  return (
    <>
      <Table
        rows={requests}
        id={(record) => record.uid}
        chosen={(record) => id !== null && [record.uid, record.id].includes(id)}
        columns={[
          {
            label: t("Arrived"),
            cell: (record) => (
              <Link to={{ id: record.uid }} class="whole-row" title={record.id}>
                {clock(record.arrived_at)}
              </Link>
            ),
          },
          { label: term("dimension", "tenant"), cell: (record) => <span class="name">{record.tenant}</span> },
          {
            label: term("dimension", "class"),
            kind: "minor",
            cell: (record) => <span class="name">{record.class}</span>,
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
          { label: "TTFT", kind: "number minor", cell: (record) => duration(record.ttft_ms) },
          {
            label: t("Waited"),
            kind: "number minor",
            cell: waited,
          },
          { label: t("Behind"), kind: "minor", cell: (record) => foremost(record.blame) },
          ...(requests.some((record) => record.decode_blame?.length)
            ? [
                {
                  label: t("Slowed by"),
                  kind: "minor" as const,
                  cell: (record: RequestRecord) => foremost(record.decode_blame ?? []),
                },
              ]
            : []),
          { label: t("Prompt"), kind: "number minor", cell: (record) => tokens(record, "prompt_tokens") },
          { label: t("Output"), kind: "number minor", cell: (record) => tokens(record, "output_tokens") },
          { label: term("dimension", "outcome"), cell: (record) => <Outcome record={record} /> },
        ]}
      />
      <ul class="legend minor">
        {PHASES.map((phase) => (
          <li key={phase}>
            <i class="block" style={{ color: `var(--${phase})` }} />
            {term("phase", phase)}
          </li>
        ))}
        {requests.some((record) => record.weight > 1) && (
          <li>{t("Under sampling, only some requests have a row.")}</li>
        )}
      </ul>
    </>
  );
}
