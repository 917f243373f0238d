import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Statement, UsedLine } from "../../api/accounts";
import { SELDOM_MS, useApi } from "../../api/poll";
import { Await, Empty, Narrow, Panel } from "../../parts/basics";
import { Choice } from "../../parts/choice";
import { MonthField, Totals, usedColumns } from "../../parts/spending";
import { Table } from "../../parts/table";
import { param } from "../../state/place";
import { sentences, t, term } from "../../words";

const MOST_LISTED = 50;

export function MonthStatement(): JSX.Element {
  const [by, setBy] = useState("tenant");
  const [month, setMonth] = useState("");
  const asked = Object.entries({ by, month, tenant: param("tenant"), key: param("key") });
  const query = new URLSearchParams(asked.filter((pair): pair is [string, string] => Boolean(pair[1])));
  const loaded = useApi<Statement>(`usage?${query}`, SELDOM_MS);
  // A key's name means something only within its tenant.
  const options: [string, string][] = [
    ["tenant", term("dimension", "tenant")],
    ["tenant,key", term("dimension", "key")],
    ["model", term("dimension", "model")],
  ];
  const controls = (
    <span class="fields">
      <MonthField shown={loaded.data?.month} choose={setMonth} />
      <Choice options={options} chosen={by} choose={setBy} />
    </span>
  );
  return (
    <Panel title={t("Statement")} note={controls} wide>
      <Await loaded={loaded}>{(statement) => <Lines statement={statement} />}</Await>
    </Panel>
  );
}

function Lines({ statement }: { statement: Statement }): JSX.Element {
  const { month, time_zone: zone, is_final, by, lines, total } = statement;
  if (lines.length === 0) return <Empty>{t("Nothing was used in {month}.", { month })}</Empty>;
  const tokens = (line: UsedLine) => line.prompt_tokens + line.output_tokens;
  const names = by.map((dimension) => ({
    label: term("dimension", dimension),
    cell: (line: UsedLine) => {
      const name = line[dimension];
      return name ? <Narrow by={dimension} name={name} /> : <span class="absent">{t("none")}</span>;
    },
  }));
  return (
    <>
      <Totals used={total} />
      <Table
        rows={[...lines].sort((a, b) => tokens(b) - tokens(a))}
        most={MOST_LISTED}
        id={(line) => JSON.stringify(by.map((dimension) => line[dimension]))}
        columns={[...names, ...usedColumns()]}
      />
      <p class="note basis">
        {sentences([
          t("{month}, in the time zone {zone}.", { month, zone }),
          !is_final && t("The month is not closed, so the figures may still grow."),
          t("~ marks an estimate."),
        ])}
      </p>
    </>
  );
}
