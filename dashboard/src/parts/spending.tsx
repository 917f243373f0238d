// Budgets and usage, as both the operator and the developer see them.

import type { JSX } from "preact";
import type { Budget, Used, UsedLine } from "../api/accounts";
import { t, term } from "../words";
import { cents, count, dated } from "../words/format";
import { Badge, Meter } from "./basics";
import type { Column } from "./table";

/** Where the gateway's alert fires. */
const NEARLY_SPENT = 0.8;

export function spentShare({ spent, tokens, cost }: Budget): number {
  return spent / (tokens ?? cost ?? Number.NaN);
}

export function BudgetGauge({ budget }: { budget: Budget }): JSX.Element {
  const { tokens, cost, spent, left, per, when_spent, renews_at } = budget;
  const format = tokens === undefined ? cents : count;
  const figures = { spent: format(spent), limit: format(tokens ?? cost), per: term("period", per) };
  const share = spentShare(budget);
  return (
    <div class="gauge budget">
      <span>
        {t(
          tokens === undefined ? "Cost {spent} of {limit} a {per}" : "{spent} of {limit} tokens a {per}",
          figures,
        )}
      </span>
      {left > 0 ? (
        <b>{t("{amount} left", { amount: format(left) })}</b>
      ) : (
        <Badge tone="critical">{t("Spent")}</Badge>
      )}
      <Meter share={share} colour={left <= 0 ? "critical" : share >= NEARLY_SPENT ? "queue" : "accent"} />
      <span class="note">
        {t("Renews {time}. Once spent: {action}.", {
          time: dated(renews_at),
          action: term("spent", when_spent),
        })}
      </span>
    </div>
  );
}

/** Even an estimate of 0 is marked, or it would pass for the engine's word. */
function figure(used: Used, name: Exclude<keyof Used, "estimated">): string {
  const value = used[name];
  const mark = value !== null && used.estimated.includes(name) ? "~" : "";
  return mark + (name === "cost" ? cents : count)(value);
}

export function usedFigures(): [label: string, of: (used: Used) => string][] {
  return [
    [t("Requests"), (used) => figure(used, "requests")],
    [term("dimension", "prompt_length"), (used) => figure(used, "prompt_tokens")],
    [t("Cached tokens"), (used) => figure(used, "cached_tokens")],
    [term("dimension", "output_length"), (used) => figure(used, "output_tokens")],
    [t("Cost"), (used) => figure(used, "cost")],
    [t("Requests with no price"), (used) => figure(used, "unpriced_requests")],
  ];
}

export function usedColumns(): Column<UsedLine>[] {
  return usedFigures().map(([label, cell]) => ({ label, cell, kind: "number" }));
}

export function Totals({ used }: { used: Used }): JSX.Element {
  return (
    <dl class="totals">
      {usedFigures().map(([label, of]) => (
        <div key={label}>
          <dt class="note">{label}</dt>
          <dd>{of(used)}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Text with a pattern, since Firefox and Safari have no month field. Empty is this month. */
export function MonthField({
  shown,
  choose,
}: {
  shown?: string;
  choose: (month: string) => void;
}): JSX.Element {
  return (
    <input
      size={8}
      aria-label={t("Month")}
      placeholder={shown ?? "YYYY-MM"}
      pattern="\d{4}-(0[1-9]|1[0-2])"
      onInput={({ currentTarget }) => currentTarget.validity.valid && choose(currentTarget.value)}
    />
  );
}
