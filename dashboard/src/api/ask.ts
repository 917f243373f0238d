// One call to the port that served the page. It never throws.

export const NO_ANSWER = 0;
export const NO_TOKEN = 401;
const PATIENCE_MS = 60_000;

/** `status` is HTTP's, or `NO_ANSWER`. */
export type Failure = { status: number; message: string; code?: string };
export type Answer<T> = { data?: T; failure?: Failure };

/** Without the credentials that the page's own address may hold, which `fetch` refuses and a link must not carry. */
export function address(relative: string): string {
  return new URL(relative, location.origin + location.pathname).href;
}

export async function ask<T>(relative: string, init: RequestInit): Promise<Answer<T>> {
  try {
    const signal = AbortSignal.any([...(init.signal ? [init.signal] : []), AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(address(relative), { ...init, signal, cache: "no-store" });
    const { status } = response;
    // A proxy in front may be the one that asks, and not in JSON.
    if (status === NO_TOKEN && !response.headers.get("content-type")?.includes("json"))
      return { failure: { status, message: response.statusText } };
    const body = await response.json();
    return response.ok
      ? { data: body }
      : { failure: { status, message: body.error.message, code: body.error.code } };
  } catch (error) {
    return { failure: { status: NO_ANSWER, message: String(error) } };
  }
}

export function write<T>(
  method: "POST" | "PATCH" | "DELETE",
  path: string,
  body?: object,
): Promise<Answer<T>> {
  const headers = { "content-type": "application/json" };
  return ask(`api/v1/${path}`, { method, headers, body: JSON.stringify(body) });
}
