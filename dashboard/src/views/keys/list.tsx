import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Key, Keys } from "../../api/accounts";
import { Badge, Empty, Link, Narrow } from "../../parts/basics";
import { BudgetGauge } from "../../parts/spending";
import { Table } from "../../parts/table";
import { param } from "../../state/place";
import { t, term } from "../../words";
import { dated } from "../../words/format";

const MOST_LISTED = 25;
const TONES = { active: "good", expired: "warning", revoked: "quiet" } as const;

type Props = { list: Keys; isLocked: boolean; begin: (task: "change" | "revoke", of: Key) => void };

export function KeyList({ list, isLocked, begin }: Props): JSX.Element {
  const [search, setSearch] = useState("");
  const [withRevoked, setWithRevoked] = useState(false);
  const [tenant, name] = [param("tenant"), param("key")];
  // The view is drawn again with each live read, and the list can be long.
  const rows = useMemo(() => {
    const words = search.toLowerCase().split(/\s+/);
    return list.keys
      .filter(
        (key) =>
          (withRevoked || key.state !== "revoked") &&
          (tenant ?? key.tenant) === key.tenant &&
          (name ?? key.name) === key.name,
      )
      .filter((key) => words.every((word) => `${key.tenant} ${key.name}`.toLowerCase().includes(word)))
      .sort((a, b) => (a.created_at < b.created_at ? 1 : -1));
  }, [list, search, withRevoked, tenant, name]);
  if (list.keys.length === 0)
    return (
      <Empty>
        {list.requires_keys
          ? t("There are no named keys. Keys in the config are not listed here.")
          : t("There are no keys, so anyone who can reach the gateway may use it.")}
      </Empty>
    );
  const actions = (key: Key) =>
    key.state !== "revoked" && (
      <span class="actions">
        <button type="button" disabled={isLocked} onClick={() => begin("change", key)}>
          {t("Edit")}
        </button>
        <button type="button" disabled={isLocked} onClick={() => begin("revoke", key)}>
          {t("Revoke")}
        </button>
      </span>
    );
  return (
    <>
      <p class="fields">
        <input
          type="search"
          aria-label={t("Find a key or tenant")}
          placeholder={t("Find a key or tenant")}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
        <label class="switch">
          <input type="checkbox" onChange={(event) => setWithRevoked(event.currentTarget.checked)} />
          {t("Show revoked")}
        </label>
      </p>
      {rows.length === 0 ? (
        <Empty>{t("Nothing matches the filters.")}</Empty>
      ) : (
        <Table
          cards
          rows={rows}
          most={MOST_LISTED}
          id={(key) => JSON.stringify([key.tenant, key.name, key.created_at])}
          columns={[
            {
              label: term("dimension", "key"),
              cell: (key) => (
                <Link
                  to={{ view: "requests", tenant: key.tenant, key: key.name }}
                  class="name"
                  title={key.name}
                >
                  {key.name}
                </Link>
              ),
            },
            { label: term("dimension", "tenant"), cell: (key) => <Narrow by="tenant" name={key.tenant} /> },
            {
              label: t("State"),
              cell: ({ state }) => <Badge tone={TONES[state]}>{term("state", state)}</Badge>,
            },
            { label: t("Expires"), cell: (key) => (key.expires_at ? dated(key.expires_at) : t("never")) },
            {
              label: t("Models"),
              cell: ({ models }) => (
                <span class="name" title={models.join(", ")}>
                  {models.join(", ") || t("all")}
                </span>
              ),
            },
            {
              label: t("Budget"),
              kind: "grow",
              cell: ({ budget }) => (budget ? <BudgetGauge budget={budget} /> : t("none")),
            },
            { label: t("Actions"), cell: actions },
          ]}
        />
      )}
    </>
  );
}
