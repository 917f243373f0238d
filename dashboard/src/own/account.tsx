// What a key has used, has left, and may ask for.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { OwnUsage } from "../api/accounts";
import { NO_TOKEN } from "../api/ask";
import { isStale, SELDOM_MS, usePoll } from "../api/poll";
import { Await, Empty, Panel } from "../parts/basics";
import { BudgetGauge, MonthField, Totals, usedColumns } from "../parts/spending";
import { Shown, Table } from "../parts/table";
import { sentences, t, term } from "../words";
import { clock, dated, UNKNOWN } from "../words/format";
import { OwnRequestList } from "./requests";
import { NoKeys } from "./sign-in";

const MOST_MODELS = 100;

export function Account({ secret, refused }: { secret: string; refused: () => void }): JSX.Element {
  const [month, setMonth] = useState("");
  const [revision, setRevision] = useState(0);
  // The gateway reads for one developer at a time, so an open tab asks seldom.
  const loaded = usePoll<OwnUsage>(month ? `usage?month=${month}` : "usage", SELDOM_MS, {
    key: secret,
    revision,
  });
  const { data, failure, readAt } = loaded;
  useEffect(() => {
    if (failure?.status === NO_TOKEN) refused();
  }, [failure]);
  if (failure?.code === "no_keys") return <NoKeys />;
  const controls = (
    <span class="fields">
      {readAt && t("as of {time}", { time: clock(readAt) })}
      <MonthField shown={data?.month} choose={setMonth} />
      <button type="button" onClick={() => setRevision(revision + 1)}>
        {t("Refresh")}
      </button>
    </span>
  );
  return (
    <>
      {data && isStale(loaded) && (
        <p class="banner critical wide" role="alert">
          {t("Disconnected from the gateway. These are the last figures that it gave; retrying.")}
        </p>
      )}
      <Panel title={t("Your usage")} note={controls} wide>
        <Await loaded={loaded}>{(usage) => <Month usage={usage} />}</Await>
      </Panel>
      {data && (
        <>
          <Budgets usage={data} />
          <Models models={data.models} />
          <OwnRequestList secret={secret} revision={revision} />
        </>
      )}
    </>
  );
}

function Month({ usage }: { usage: OwnUsage }): JSX.Element {
  const { tenant, key, expires_at, month, time_zone: zone, by_model } = usage;
  return (
    <>
      <p class="story">
        {key === null
          ? t("Tenant {name}", { name: tenant })
          : t("The key {name} of {tenant}", { name: key, tenant })}
      </p>
      <Totals used={usage} />
      {by_model.length > 0 && (
        <Table
          rows={by_model}
          id={({ model }) => model ?? ""}
          columns={[
            {
              label: term("dimension", "model"),
              cell: ({ model }) => <span class="name">{model ?? UNKNOWN}</span>,
            },
            ...usedColumns(),
          ]}
        />
      )}
      <p class="note basis">
        {sentences([
          t("{month}, in the time zone {zone}.", { month, zone }),
          t("~ marks an estimate."),
          expires_at && t("The key expires {time}.", { time: dated(expires_at) }),
        ])}
      </p>
    </>
  );
}

function Budgets({ usage }: { usage: OwnUsage }): JSX.Element {
  return (
    <Panel title={t("Budgets")}>
      {usage.budgets.length === 0 && <Empty>{t("No budget limits this key.")}</Empty>}
      {usage.budgets.map((budget) => (
        <div key={budget.key ?? ""}>
          <h3>
            {budget.key === null ? t("Shared by all of {tenant}", { tenant: budget.tenant }) : t("Your key")}
          </h3>
          <BudgetGauge budget={budget} />
        </div>
      ))}
    </Panel>
  );
}

function Models({ models }: { models: string[] }): JSX.Element {
  return (
    <Panel
      title={t("Model names that work")}
      note={models.some((name) => name.includes("*")) && t("* stands for any text")}
    >
      {models.length === 0 && <Empty>{t("No model is open to this key now.")}</Empty>}
      <ul class="points">
        {models.slice(0, MOST_MODELS).map((name) => (
          <li key={name}>
            <code>{name}</code>
          </li>
        ))}
      </ul>
      <Shown most={MOST_MODELS} total={models.length} />
    </Panel>
  );
}
