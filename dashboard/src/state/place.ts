// The view, the range of time and the filters, all of which live in the query string.

import { HISTORY_MS, SELDOM_MS } from "../api/poll";
import type { Range } from "../api/records";

/** `null` removes a parameter. */
export type Change = Record<string, string | null>;

export const DIMENSIONS = [
  ...["tenant", "key", "model", "user", "session", "class", "backend", "outcome"],
  ...["reason", "held_by", "pool", "route", "streamed", "status", "finish_reason", "cache", "degraded"],
  ...["gateway", "engine_version", "repeated", "attempt", "retry", "tokens_source"],
  ...["output_length", "prompt_length", "requested_model"],
];
const DEFAULT_SPAN = "15m";
const OF_ONE_VIEW = ["id", "order", "at", "before_from", "before_to"];
const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };
/** A request is counted at its arrival once it has ended, so a range goes on filling for a while. */
const SETTLED_MS = 600_000;

export function param(name: string): string | null {
  return new URLSearchParams(location.search).get(name);
}

/** A link to here with these changes. Naming a view drops what belonged to the last one. */
export function href(change: Change): string {
  const query = new URLSearchParams(location.search);
  if ("view" in change) for (const name of OF_ONE_VIEW) query.delete(name);
  for (const [name, value] of Object.entries(change)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return `?${query}`.replaceAll("%3A", ":");
}

export function go(link: string): void {
  const view = param("view");
  history.pushState(null, "", link);
  if (param("view") !== view) scrollTo(0, 0);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function filters(): [string, string][] {
  const all = [...new URLSearchParams(location.search)];
  return all.filter(([name]) => DIMENSIONS.includes(name) || name.startsWith("tag:"));
}

export function during(): Record<string, string> {
  const [from, to] = [param("from"), param("to")];
  return { ...(from ? { from } : { since: param("since") || DEFAULT_SPAN }), ...(to ? { to } : {}) };
}

export function endsNow(): boolean {
  return !param("to");
}

/** In seconds since 1970. What the gateway would refuse, or only it can parse, gives NaN. */
export function askedRange(): [number, number] {
  const { since, from, to } = during();
  const end = (to ? Date.parse(to) : Date.now()) / 1e3;
  const [, count, unit = ""] = /^(\d+)([smhd])$/.exec(since ?? "") ?? [];
  return [from ? Date.parse(from) / 1e3 : end - Number(count) * (UNIT_SECONDS[unit] ?? Number.NaN), end];
}

export function between(fromSeconds: number, toSeconds: number): Change {
  const text = (seconds: number) => new Date(seconds * 1e3).toISOString().replace(".000", "");
  return within({ from: text(Math.floor(fromSeconds)), to: text(Math.ceil(toSeconds)) });
}

export function within({ from, to }: Range): Change {
  return { since: null, from, to };
}

/** A route with the range only, for what is about engines and not requests. */
export function timed(route: string): string {
  return `${route}?${new URLSearchParams(during())}`;
}

/** A route with the range and the filters. */
export function selected(route: string, more: Change = {}): string {
  const all = Object.entries({ ...during(), ...Object.fromEntries(filters()), ...more });
  return `${route}?${new URLSearchParams(all.filter((pair): pair is [string, string] => pair[1] !== null))}`;
}

export function refreshMs(): number {
  return Date.now() - askedRange()[1] * 1e3 > SETTLED_MS ? SELDOM_MS : HISTORY_MS;
}

/** Whether something of this name passes the filter on its dimension, if there is one. */
export function passes(dimension: string, name: string | null): boolean {
  return [null, name ?? ""].includes(param(dimension));
}
