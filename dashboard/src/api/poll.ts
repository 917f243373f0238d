// Reads a route, and keeps reading it without weighing on the gateway.

import { useEffect, useState } from "preact/hooks";
import { type Answer, ask, NO_ANSWER, NO_TOKEN } from "./ask";

export const LIVE_MS = 2000;
export const HISTORY_MS = 5000;
export const SELDOM_MS = 60_000;
/** A rest of this many times an answer's duration bounds the gateway's time that one route takes. */
const REST_FACTOR = 30;
const LONGEST_REST_MS = 120_000;
/** A frozen gateway keeps its connections open, so only silence shows it. With `LIVE_MS`, this is under 5 s. */
const OVERDUE_MS = 2000;

export type Loaded<T> = Answer<T> & {
  /** The data answers an earlier question, and is shown dimmed until the new answer comes. */
  outdated?: boolean;
  /** A live figure is late. The read goes on, since the link may only be slow. */
  overdue?: boolean;
  /** Of the data, in seconds since 1970. */
  readAt?: number;
};

/** A new `revision` reads again at once. `key` is a developer's, for the gateway port. */
type Options = { revision?: number; key?: string };

export function useApi<T>(path: string | null, everyMs: number, options?: Options): Loaded<T> {
  return usePoll(path === null ? null : `api/v1/${path}`, everyMs, options);
}

export function usePoll<T>(path: string | null, everyMs: number, { revision, key }: Options = {}): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { path?: string }>({});
  useEffect(() => {
    if (path === null) return;
    const leaving = new AbortController();
    const headers = key ? { authorization: `Bearer ${key}` } : undefined;
    let timer = 0;
    const poll = async (): Promise<void> => {
      if (document.hidden) {
        document.addEventListener("visibilitychange", poll, { once: true, signal: leaving.signal });
        return;
      }
      const start = performance.now();
      if (everyMs === LIVE_MS)
        timer = window.setTimeout(() => setState((old) => ({ ...old, overdue: true })), OVERDUE_MS);
      const answer = await ask<T>(path, { signal: leaving.signal, headers });
      if (leaving.signal.aborted) return;
      clearTimeout(timer);
      const isLost = answer.failure?.status === NO_ANSWER;
      setState((old) =>
        isLost && old.path === path ? { ...old, ...answer } : { ...answer, path, readAt: Date.now() / 1e3 },
      );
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
  }, [path, everyMs, revision, key]);
  return state.path === path ? state : { data: state.data, outdated: true, overdue: state.overdue };
}

/** Whether what it holds can no longer be taken for the present. */
export function isStale({ failure, overdue }: Loaded<unknown>): boolean {
  return overdue === true || failure?.status === NO_ANSWER;
}
