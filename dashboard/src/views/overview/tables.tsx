import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Loaded } from "../../api/poll";
import type { Group, Report } from "../../api/records";
import { Await, Link, Meter, Narrow, Panel } from "../../parts/basics";
import { Table } from "../../parts/table";
import { t, term } from "../../words";
import { amount, count, duration, estimated, money, percent, sum } from "../../words/format";

const MOST_TENANTS = 8;
const RANKINGS = { caused: "Waiting caused", tokens: "Tokens", cost: "Cost" } as const;

/** Under a filter, a tenant can have caused waiting and yet have no request among those chosen. */
type Tenant = {
  name: string;
  group?: Group;
  caused: number;
  slowed: number;
  tokens?: number;
  cost?: number | null;
};

function tenantsOf(report: Report): Tenant[] {
  const caused = new Map(report.waited_behind.map(({ tenant, waited_ms }) => [tenant, waited_ms]));
  const slowed = new Map(report.slowed_by?.map(({ tenant, waited_ms }) => [tenant, waited_ms]));
  const groups = new Map(report.groups.map((group) => [group.key.tenant ?? "", group]));
  return [...new Set([...groups.keys(), ...caused.keys(), ...slowed.keys()])].map((name) => {
    const group = groups.get(name);
    return {
      name,
      group,
      caused: caused.get(name) ?? 0,
      slowed: slowed.get(name) ?? 0,
      tokens: group && group.prompt_tokens + group.output_tokens,
      cost: group?.cost,
    };
  });
}

export function Tenants({ loaded }: { loaded: Loaded<Report> }): JSX.Element {
  const [by, setBy] = useState<keyof typeof RANKINGS>("caused");
  const choice = (
    <span class="choice">
      {(["caused", "tokens", "cost"] as const).map((name) => (
        <button key={name} type="button" aria-pressed={name === by} onClick={() => setBy(name)}>
          {t(RANKINGS[name])}
        </button>
      ))}
    </span>
  );
  return (
    <Panel title={t("Top tenants")} note={choice}>
      <Await loaded={loaded}>
        {(report) => {
          const tenants = tenantsOf(report).sort(
            (a, b) => (b[by] ?? 0) - (a[by] ?? 0) || b.slowed - a.slowed,
          );
          const total = sum(tenants.map((tenant) => tenant[by] ?? 0));
          const mark = (text: string, group?: Group) =>
            estimated(text, report.sampled || Boolean(group?.requests_with_estimated_tokens));
          return (
            <Table
              rows={tenants.slice(0, MOST_TENANTS)}
              id={(tenant) => tenant.name}
              columns={[
                {
                  label: term("dimension", "tenant"),
                  cell: ({ name }) => <Narrow by="tenant" name={name} />,
                },
                {
                  label: t("Share"),
                  kind: "grow minor",
                  cell: (tenant) => <Meter share={(tenant[by] ?? 0) / total} />,
                },
                {
                  label: t("Waiting caused"),
                  kind: "number",
                  cell: ({ caused }) => estimated(duration(caused), report.sampled),
                },
                ...(report.slowed_by?.length
                  ? [
                      {
                        label: t("Slowing caused"),
                        kind: "number" as const,
                        cell: ({ slowed }: Tenant) => estimated(duration(slowed), true),
                      },
                    ]
                  : []),
                {
                  label: t("Tokens"),
                  kind: "number",
                  cell: ({ tokens, group }) => mark(amount(tokens), group),
                },
                {
                  label: t("Cost"),
                  kind: "number",
                  cell: ({ cost, group }) =>
                    estimated(money(cost), report.sampled || group?.cost_source !== "reported"),
                },
                {
                  label: t("Requests"),
                  kind: "number minor",
                  cell: ({ group }) => estimated(count(group?.requests), report.sampled),
                },
                {
                  label: t("In objective"),
                  kind: "number minor",
                  cell: ({ group }) => percent(group?.rates?.within_objective),
                },
              ]}
            />
          );
        }}
      </Await>
    </Panel>
  );
}

export function ByLength({ report }: { report: Report }): JSX.Element {
  const groups = report.by_output_length.filter((group) => group.total_ms);
  const longest = Math.max(...groups.map((group) => group.total_ms?.p99 ?? 0));
  const length = (group: Group) => group.key.output_length ?? "";
  return (
    <Panel title={t("Latency by output length")} note={t("total time")}>
      <Table
        rows={groups}
        id={length}
        columns={[
          {
            label: term("dimension", "output_length"),
            cell: (group) => (
              <Link to={{ view: "requests", output_length: length(group) }}>{length(group)}</Link>
            ),
          },
          {
            label: "p50 – p99",
            kind: "grow minor",
            cell: ({ total_ms }) => (
              <Meter
                colour="p50"
                share={(total_ms?.p50 ?? 0) / longest}
                mark={(total_ms?.p99 ?? 0) / longest}
              />
            ),
          },
          ...(["p50", "p95", "p99"] as const).map((rank) => ({
            label: rank,
            kind: "number" as const,
            cell: (group: Group) => duration(group.total_ms?.[rank]),
          })),
          {
            label: t("Answers"),
            kind: "number",
            cell: (group) => estimated(count(group.total_ms?.count), report.sampled),
          },
        ]}
      />
    </Panel>
  );
}
