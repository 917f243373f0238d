import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Alert } from "../../api/insight";
import { isChosen, subjectOf } from "../../chart/marks";
import { Await, Badge, Empty, Link, Panel } from "../../parts/basics";
import { Table } from "../../parts/table";
import { Gateway } from "../../state/gateway";
import { between, type Change } from "../../state/place";
import { t, term } from "../../words";
import {
  amount,
  clock,
  duration,
  estimated,
  type Format,
  percent,
  seconds,
  UNKNOWN,
} from "../../words/format";

const UNITS: Record<string, Format> = {
  ms: duration,
  share: percent,
  tokens_per_second: (value) => `${amount(value)} tok/s`,
};

export function AlertsView(): JSX.Element {
  return (
    <Await loaded={useContext(Gateway).alerts}>
      {({ firing, held_back = [], recent, enabled, receivers }) => (
        <>
          {receivers.map(
            ({ origin, error }) =>
              error && (
                <p key={origin} class="banner warning wide">
                  {t("Alerts are not reaching {origin}: {error}", { origin, error })}
                </p>
              ),
          )}
          <Panel title={t("Firing")} wide>
            <AlertTable
              alerts={firing}
              none={enabled ? t("No alert is firing.") : t("Alerts are turned off in the config.")}
            />
          </Panel>
          {held_back.length > 0 && (
            <Panel title={t("Held back")} note={t("in breach, but not sent")} wide>
              <AlertTable alerts={held_back} none="" />
            </Panel>
          )}
          <Panel title={t("Ended in this range")} wide>
            <AlertTable alerts={recent} none={t("No alert ended in this range.")} />
          </Panel>
        </>
      )}
    </Await>
  );
}

function figures({ figures, detail }: Alert): JSX.Element {
  if (!figures) return <span class="wrap">{detail ?? UNKNOWN}</span>;
  const format = UNITS[figures.unit] ?? amount;
  return (
    <>
      <b>{estimated(format(figures.worst), figures.estimated)}</b>{" "}
      <span class="note">
        {term("state", figures.trigger)} {format(figures.limit)}
      </span>
      {detail && <span class="note below wrap">{detail}</span>}
    </>
  );
}

function remark({ rule, ending, held_back_by: cause }: Alert): string | null {
  if (cause)
    return cause === "quiet"
      ? t("Held back by a quiet period")
      : t("Held back by: {rule}", { rule: term("rule", cause) });
  // A backend is tried again after a pause, whether or not it has mended.
  if (rule === "backend_lost" && ending === "recovered") return term("event", "recovered");
  return ending && term("state", ending);
}

function period(alert: Alert): [number, number] {
  return [seconds(alert.started_at), alert.resolved_at ? seconds(alert.resolved_at) : Date.now() / 1e3];
}

/** Only the query of its link, since the reader may have reached the gateway by another address. */
function linked(alert: Alert): Change {
  return {
    since: null,
    to: null,
    view: "requests",
    ...Object.fromEntries(new URLSearchParams(alert.link.split("?")[1])),
    ...(alert.rule === "budget" ? { view: "keys" } : {}),
  };
}

function AlertTable({ alerts, none }: { alerts: Alert[]; none: string }): JSX.Element {
  const rows = alerts.filter(isChosen);
  if (rows.length === 0) return <Empty>{alerts.length > 0 ? t("Nothing matches the filters.") : none}</Empty>;
  return (
    <Table
      cards
      rows={rows}
      id={(alert) => alert.id}
      columns={[
        {
          label: t("Severity"),
          cell: ({ severity }) => <Badge tone={severity}>{term("state", severity)}</Badge>,
        },
        { label: t("Alert"), cell: (alert) => <Link to={linked(alert)}>{term("rule", alert.rule)}</Link> },
        { label: t("About"), cell: (alert) => <span class="name">{subjectOf(alert)}</span> },
        { label: t("Worst"), cell: figures },
        { label: t("Began"), cell: (alert) => clock(alert.started_at) },
        {
          label: t("Lasted"),
          cell: (alert) => {
            const [from, to] = period(alert);
            return (
              <>
                {duration(Math.round(to - from) * 1e3)} <span class="note">{remark(alert)}</span>
              </>
            );
          },
        },
        {
          label: t("Doctor"),
          kind: "grow",
          cell: (alert) =>
            alert.finding && (
              <Link to={{ view: "doctor", ...between(...period(alert)) }} title={alert.finding.summary}>
                {term("finding", alert.finding.id)}
              </Link>
            ),
        },
      ]}
    />
  );
}
