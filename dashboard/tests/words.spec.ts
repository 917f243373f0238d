// The API is written in Rust and worded here, so nothing but this test keeps the two in step.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { TERMS } from "../src/words/terms";
import { ZH } from "../src/words/zh";
import { FINDINGS, NUMBERS } from "../src/words/zh-findings";
import { test } from "./fixtures";

const DOCTOR = join(import.meta.dirname, "../../crates/insight/src/doctor");

function found(files: string[], pattern: RegExp): string[] {
  const source = files.map((file) => readFileSync(join(DOCTOR, file), "utf8")).join("\n");
  const words = [...source.matchAll(pattern)].map(([, word]) => word ?? "");
  expect(words.length).toBeGreaterThan(10);
  return words;
}

test("each of the doctor's findings and numbers has its Chinese", () => {
  const ids = found(["diagnosis.rs"], /^ {8}\w+ = "(\w+)",$(?=[\s\S]*Worst first\.\n {4}Severity)/gm).filter(
    (id) => !/^(no_data|healthy|findings)$/.test(id),
  );
  expect(
    ids.filter((id) => !TERMS.finding[id] || !Object.keys(FINDINGS).some((key) => key.startsWith(`${id}.`))),
  ).toEqual([]);
  const checks = readdirSync(join(DOCTOR, "checks")).map((file) => `checks/${file}`);
  const numbers = found(
    [...checks, "draft.rs"],
    /(?:&\[|\), |\[\n +|\),\n +)\("(\w+_(?:ms|share|second|before|requests))",/g,
  );
  expect(numbers.filter((name) => !NUMBERS[name])).toEqual([]);
});

test("a translation has the placeholders of its English", () => {
  const names = (text: string) => text.match(/\{\w+\}/g)?.sort();
  for (const [english, chinese] of Object.entries(ZH))
    expect(names(chinese), english).toEqual(names(english));
});

test("each of the API's fixed words has its English and Chinese", () => {
  const kinds = [
    ["outcome.rs", "Outcome", TERMS.outcome],
    ["outcome.rs", "Reason", TERMS.reason],
    ["outcome.rs", "HeldBy", TERMS.held],
    ["outcome.rs", "HeldBy", TERMS.gate],
    ["signals.rs", "ServiceEventKind", TERMS.event],
    ["alert.rs", "AlertRule", TERMS.rule],
  ] as const;
  for (const [file, kind, terms] of kinds) {
    const source = readFileSync(join(import.meta.dirname, "../../crates/types/src", file), "utf8");
    const list = source.split(`\n    ${kind} {\n`)[1]?.split("\n    }")[0] ?? "";
    const words = [...list.matchAll(/ = "(\w+)",/g)].map(([, word]) => word);
    expect(Object.keys(terms).sort(), kind).toEqual(words.sort());
  }
});
