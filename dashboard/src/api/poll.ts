// Reads a route of the admin API, and keeps reading it without weighing on the gateway.

import { useEffect, useState } from "preact/hooks";

export const LIVE_MS = 2000;
export const HISTORY_MS = 5000;
export const SELDOM_MS = 60_000;
/** A rest of this many times an answer's duration bounds the gateway's time that one route takes. */
const REST_FACTOR = 30;
const LONGEST_REST_MS = 120_000;
const PATIENCE_MS = 60_000;

export const NO_ANSWER = 0;
export const NO_TOKEN = 401;

/** `status` is HTTP's, or `NO_ANSWER`. */
export type Failure = { status: number; message: string };
/** `outdated` marks data that answers an earlier question, and is shown dimmed until the new answer comes. */
export type Loaded<T> = { data?: T; failure?: Failure; outdated?: boolean };

/** Without the credentials that the page's own address may hold, which `fetch` refuses and a link must not carry. */
export function address(relative: string): string {
  return new URL(relative, location.origin + location.pathname).href;
}

async function read<T>(path: string, signal: AbortSignal): Promise<Loaded<T>> {
  try {
    const limit = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(address(`api/v1/${path}`), { signal: limit, cache: "no-store" });
    // A proxy in front may be the one that asks, and not in JSON.
    if (response.status === NO_TOKEN && !response.headers.get("content-type")?.includes("json"))
      return { failure: { status: NO_TOKEN, message: response.statusText } };
    const body = await response.json();
    return response.ok
      ? { data: body }
      : { failure: { status: response.status, message: body.error.message } };
  } catch (error) {
    return { failure: { status: NO_ANSWER, message: String(error) } };
  }
}

export function useApi<T>(path: string | null, everyMs: number): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { path?: string }>({});
  useEffect(() => {
    if (path === null) return;
    const leaving = new AbortController();
    let timer = 0;
    const poll = async (): Promise<void> => {
      if (document.hidden) {
        document.addEventListener("visibilitychange", poll, { once: true, signal: leaving.signal });
        return;
      }
      const start = performance.now();
      const answer = await read<T>(path, leaving.signal);
      if (leaving.signal.aborted) return;
      const isLost = answer.failure?.status === NO_ANSWER;
      setState((old) => ({ data: isLost && old.path === path ? old.data : undefined, ...answer, path }));
      // Each further try would bring up the browser's prompt again.
      if (answer.failure?.status === NO_TOKEN) return;
      const restMs = Math.min(REST_FACTOR * (performance.now() - start), LONGEST_REST_MS);
      // A live figure comes from memory, so a slow answer there means a slow link and not a busy gateway.
      timer = window.setTimeout(poll, isLost || everyMs === LIVE_MS ? LIVE_MS : Math.max(everyMs, restMs));
    };
    void poll();
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [path, everyMs]);
  return state.path === path ? state : { data: state.data, outdated: true };
}
