// A key's expiry, models and budget, as fields and as the API takes them.

import type { JSX } from "preact";
import type { Key, Limit } from "../../api/accounts";
import { t, term } from "../../words";
import { localTime, seconds } from "../../words/format";

export type Field = (name: string) => string;
type Terms = { expires_at?: string | null; models?: string[]; budget?: Limit | null };
type Texts = Record<"expires" | "models" | "amount" | "unit" | "per" | "when_spent", string>;

function textsOf(key?: Key): Texts {
  const budget = key?.budget;
  return {
    expires: key?.expires_at ? localTime(seconds(key.expires_at)).slice(0, 16) : "",
    models: key?.models.join(", ") ?? "",
    amount: String(budget?.tokens ?? budget?.cost ?? ""),
    unit: budget?.cost === undefined ? "tokens" : "cost",
    per: budget?.per ?? "month",
    when_spent: budget?.when_spent ?? "refuse",
  };
}

/** Only what was edited, so that an expiry in the past, or another operator's change, is left alone. */
export function changedTerms(field: Field, key?: Key): Terms {
  const old = textsOf(key);
  const differs = (...names: (keyof Texts)[]) => names.some((name) => field(name) !== old[name]);
  const terms: Terms = {};
  if (differs("expires"))
    terms.expires_at = field("expires") ? new Date(field("expires")).toISOString() : null;
  if (differs("models"))
    terms.models = field("models")
      .split(/[,，]/)
      .map((name) => name.trim())
      .filter(Boolean);
  if (differs("amount", "unit", "per", "when_spent"))
    terms.budget = field("amount")
      ? { [field("unit")]: Number(field("amount")), per: field("per"), when_spent: field("when_spent") }
      : null;
  return terms;
}

export function TermFields({ of }: { of?: Key }): JSX.Element {
  const texts = textsOf(of);
  const select = (name: keyof Texts, label: string, kind: "unit" | "period" | "spent", words: string[]) => (
    <label>
      {label}
      <select name={name}>
        {/* The first is the default, and a `selected` would be put back at each drawing. */}
        {[...new Set([texts[name], ...words])].map((word) => (
          <option key={word} value={word}>
            {term(kind, word)}
          </option>
        ))}
      </select>
    </label>
  );
  return (
    <>
      <label>
        {t("Expires (empty for never)")}
        <input type="datetime-local" name="expires" max="9999-01-01T00:00" defaultValue={texts.expires} />
      </label>
      <label>
        {t("Models (empty for all)")}
        <input name="models" placeholder="coder*, small" autocomplete="off" defaultValue={texts.models} />
      </label>
      <label>
        {t("Budget (empty for none)")}
        <input type="number" name="amount" min="0" step="any" defaultValue={texts.amount} />
      </label>
      {select("unit", t("Counted in"), "unit", ["tokens", "cost"])}
      {select("per", t("Renews each"), "period", ["day", "week", "month"])}
      {select("when_spent", t("Once spent"), "spent", ["refuse", "batch"])}
    </>
  );
}
