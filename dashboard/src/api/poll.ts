// Reads a route of the admin API, and keeps reading it without weighing on the gateway.

import { useEffect, useState } from "preact/hooks";

export const LIVE_MS = 2000;
export const HISTORY_MS = 5000;
export const SELDOM_MS = 60_000;
/** A rest of this many times an answer's duration bounds the gateway's time that one route takes. */
const REST_FACTOR = 30;
const LONGEST_REST_MS = 120_000;
const PATIENCE_MS = 60_000;

/** `status` is 0 when the gateway did not answer. */
export type Failure = { status: number; message: string };
/** `outdated` marks data that answers an earlier question, and is shown dimmed until the new answer comes. */
export type Loaded<T> = { data?: T; failure?: Failure; outdated?: boolean };

async function read<T>(path: string, signal: AbortSignal): Promise<Loaded<T>> {
  try {
    const limit = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(`api/v1/${path}`, { signal: limit, cache: "no-store" });
    const body = await response.json();
    return response.ok
      ? { data: body }
      : { failure: { status: response.status, message: body.error.message } };
  } catch (error) {
    return { failure: { status: 0, message: String(error) } };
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
      const isLost = answer.failure?.status === 0;
      setState((old) => ({ data: isLost && old.path === path ? old.data : undefined, ...answer, path }));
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
