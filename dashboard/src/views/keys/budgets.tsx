import type { JSX } from "preact";
import type { Budget } from "../../api/accounts";
import { SELDOM_MS, useApi } from "../../api/poll";
import { Await, Empty, Narrow, Panel, Prose } from "../../parts/basics";
import { BudgetGauge, spentShare } from "../../parts/spending";
import { Table } from "../../parts/table";
import { passes } from "../../state/place";
import { t, term } from "../../words";

const MOST_LISTED = 20;

export function Budgets(): JSX.Element {
  const loaded = useApi<{ budgets: Budget[] }>("budgets", SELDOM_MS);
  return (
    <Panel title={t("Tenants' budgets")} note={t("the most spent first")} wide>
      <Await loaded={loaded}>
        {({ budgets }) => {
          const all = budgets.filter(({ key }) => key === null);
          const rows = all
            .filter(({ tenant }) => passes("tenant", tenant))
            .sort((a, b) => spentShare(b) - spentShare(a));
          if (all.length === 0)
            return (
              <Empty>
                <Prose
                  text={t("No tenant has a budget. Set one under `[tenants.NAME.budget]` in the config.")}
                />
              </Empty>
            );
          if (rows.length === 0) return <Empty>{t("Nothing matches the filters.")}</Empty>;
          return (
            <Table
              cards
              rows={rows}
              most={MOST_LISTED}
              id={({ tenant }) => tenant}
              columns={[
                {
                  label: term("dimension", "tenant"),
                  cell: ({ tenant }) => <Narrow by="tenant" name={tenant} />,
                },
                { label: t("Budget"), cell: (budget) => <BudgetGauge budget={budget} /> },
              ]}
            />
          );
        }}
      </Await>
    </Panel>
  );
}
