// Puts a sentence of the doctor's into Chinese. It works from the sentence and not from the finding's
// `numbers`, which lack its names, times and causes. One that it does not know stays English, so no fact is lost.

import { fill } from "./fill";
import { TERMS } from "./terms";
import { EVIDENCE, PARTS } from "./zh-evidence";

const SLOT = /\{(~?)(\d)\}/g;

function through(patterns: Record<string, string>, text: string): string | undefined {
  for (const [english, chinese] of Object.entries(patterns)) {
    const source = english.replace(/[.()]/g, "\\$&").replace(SLOT, "(.+?)");
    const found = new RegExp(`^${source}$`, "s").exec(text);
    if (!found) continue;
    const values = [...english.matchAll(SLOT)].map(([, isOurs, name], index) => {
      const value = found[index + 1] ?? "";
      return [name, isOurs ? part(value) : value];
    });
    return fill(chinese, Object.fromEntries(values));
  }
  return undefined;
}

function part(text: string): string {
  const held = Object.values(TERMS.held).find(([english]) => english === text)?.[1];
  const reason = Object.hasOwn(TERMS.reason, text) ? `${TERMS.reason[text]?.[1]}（${text}）` : undefined;
  return held ?? reason ?? through(PARTS, text) ?? text;
}

export function sentenceInChinese(english: string): string {
  return through(EVIDENCE, english) ?? english;
}
