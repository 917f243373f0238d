// The page's words in the reader's language. The English is the key, so the compiler finds a missing translation.

import { isChinese } from "../state/preferences";
import { fill } from "./fill";
import { TERMS } from "./terms";
import { ZH } from "./zh";

export type Phrase = keyof typeof ZH;

export function t(phrase: Phrase, values: Record<string, string> = {}): string {
  return fill(isChinese() ? ZH[phrase] : phrase, values);
}

/** One of the API's fixed words. One that this page does not know is shown as it is spelled. */
export function term(kind: keyof typeof TERMS, word: string): string {
  const pair = Object.hasOwn(TERMS[kind], word) ? TERMS[kind][word] : undefined;
  return pair?.[isChinese() ? 1 : 0] ?? word;
}

/** A dimension's value: ours in the reader's words, and a caller's as it is. */
export function valueText(dimension: string, value: string): string {
  const kind = dimension === "held_by" ? "gate" : dimension;
  if (kind !== "outcome" && kind !== "reason" && kind !== "gate") return value;
  return value
    .split(",")
    .map((word) => term(kind, word))
    .join(", ");
}

/** Those that there are, in one paragraph. Chinese puts no space between them. */
export function sentences(all: (string | false | null | undefined)[]): string {
  return all.filter(Boolean).join(isChinese() ? "" : " ");
}
