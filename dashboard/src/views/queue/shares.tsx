// Each tenant's part of the engines' work, against the part that its weight would give it.

import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { useApi } from "../../api/poll";
import type { Report } from "../../api/records";
import { Await, Empty, Meter, Narrow, Panel } from "../../parts/basics";
import { Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { param, passes, refreshMs, selected } from "../../state/place";
import { t, term } from "../../words";
import { amount, estimated, percent, sum } from "../../words/format";

const MOST_LISTED = 10;

export function Shares(): JSX.Element {
  const weights = new Map(Object.entries(useContext(Gateway).settings.data?.tenant_weights ?? {}));
  // A share means nothing without the other tenants, so the filters on who is calling only pick the row.
  const loaded = useApi<Report>(
    selected("report", { by: "tenant", tenant: null, key: null, user: null, session: null }),
    refreshMs(),
  );
  return (
    <Panel title={t("Share against weight")} note={t("of engine tokens in this range")}>
      <Await loaded={loaded}>
        {(report) => {
          const weightOf = (name: string) => weights.get(name) ?? 1;
          const allWeight =
            sum(report.groups.map((group) => weightOf(group.key.tenant ?? ""))) + report.omitted_groups;
          const tenants = report.groups.map((group) => {
            const name = group.key.tenant ?? "";
            const share =
              (group.engine_prompt_tokens + group.engine_output_tokens) /
              (report.engine_prompt_tokens + report.engine_output_tokens);
            return { name, share, due: weightOf(name) / allWeight };
          });
          const rows = tenants.filter(
            ({ name }, place) => place < MOST_LISTED || (param("tenant") !== null && passes("tenant", name)),
          );
          if (rows.length === 0)
            return (
              <Empty>{t("No request has ended in this range. Try a longer range or fewer filters.")}</Empty>
            );
          return (
            <>
              <Table
                rows={rows}
                id={({ name }) => name}
                chosen={({ name }) => name === param("tenant")}
                columns={[
                  {
                    label: term("dimension", "tenant"),
                    cell: ({ name }) => <Narrow by="tenant" name={name} />,
                  },
                  { label: t("Weight"), kind: "number", cell: ({ name }) => amount(weightOf(name)) },
                  {
                    label: t("Share"),
                    kind: "grow",
                    cell: ({ share, due }) => <Meter share={share} mark={due} />,
                  },
                  {
                    label: t("Used"),
                    kind: "number",
                    cell: ({ share }) => estimated(percent(share), report.sampled),
                  },
                  { label: t("By weight"), kind: "number", cell: ({ due }) => percent(due) },
                ]}
              />
              <p class="note basis">
                {t("Weights count only within a class, and only while tenants compete.")}
              </p>
            </>
          );
        }}
      </Await>
    </Panel>
  );
}
