// Keys, budgets and statements, as docs/keys.md describes them.

import type { Timed } from "./records";

/** It has either `tokens` or `cost`. */
export type Limit = { tokens?: number; cost?: number; per: string; when_spent: string };
export type Budget = Limit & {
  tenant: string;
  key: string | null;
  spent: number;
  left: number;
  renews_at: string;
};

export type Key = {
  tenant: string;
  name: string;
  state: "active" | "expired" | "revoked";
  created_at: string;
  expires_at: string | null;
  models: string[];
  budget: Budget | null;
};
export type Keys = { keys: Key[]; requires_keys: boolean };
export type ChangedKey = Key & { warning: string | null };
export type MadeKey = ChangedKey & { key: string; url: string };

export type Used = Record<"requests" | "prompt_tokens" | "cached_tokens" | "output_tokens", number> & {
  cost: number | null;
  estimated: string[];
  unpriced_requests: number;
};
export type Grouping = "tenant" | "key" | "model";
export type UsedLine = Used & Partial<Record<Grouping, string | null>>;
export type Statement = {
  month: string;
  time_zone: string;
  is_final: boolean;
  by: Grouping[];
  lines: UsedLine[];
  total: Used;
};

export type OwnUsage = Used & {
  tenant: string;
  key: string | null;
  expires_at: string | null;
  month: string;
  time_zone: string;
  budgets: Budget[];
  models: string[];
  by_model: UsedLine[];
};
export type OwnRequest = Timed & {
  own_tenant_share: number | null;
  ending: string | null;
  explanation: string[];
};
export type OwnRequests = { open: OwnRequest[]; requests: OwnRequest[] };

export function pathOf({ tenant, name }: Key): string {
  return `keys/${encodeURIComponent(tenant)}/${encodeURIComponent(name)}`;
}
