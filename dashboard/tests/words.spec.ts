// The API is written in Rust and worded here, so nothing but this test keeps the two in step.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { sentenceInChinese } from "../src/words/evidence";
import { TERMS } from "../src/words/terms";
import { ZH } from "../src/words/zh";
import { EVIDENCE } from "../src/words/zh-evidence";
import { FINDINGS } from "../src/words/zh-findings";
import { numbersIn, test } from "./fixtures";

const DOCTOR = join(import.meta.dirname, "../../crates/insight/src/doctor");

function found(files: string[], pattern: RegExp): string[] {
  const source = files.map((file) => readFileSync(join(DOCTOR, file), "utf8")).join("\n");
  const words = [...source.matchAll(pattern)].map(([, word]) => word ?? "");
  expect(words.length).toBeGreaterThan(10);
  return words;
}

test("each of the doctor's findings has its Chinese", () => {
  const ids = found(["diagnosis.rs"], /^ {8}\w+ = "(\w+)",$(?=[\s\S]*Worst first\.\n {4}Severity)/gm).filter(
    (id) => !/^(no_data|healthy|findings)$/.test(id),
  );
  expect(
    ids.filter((id) => !TERMS.finding[id] || !Object.keys(FINDINGS).some((key) => key.startsWith(`${id}.`))),
  ).toEqual([]);
});

/** The first string of each `.shows(`, which is a sentence of evidence with `{}` for its figures. */
function sentencesOfTheChecks(): string[] {
  const checks = readdirSync(join(DOCTOR, "checks")).map((file) => `checks/${file}`);
  return found([...checks, "draft.rs"], /(?:\.shows\(|let sentence =)\s*(?:format!\(\s*)?"([^"]+)"/g);
}

test("each sentence of the doctor's evidence has its Chinese", () => {
  const isWorded = (sentence: string) =>
    Object.keys(EVIDENCE).some((pattern) =>
      sentence.split(/\{[^}]*\}/).every((piece) => pattern.includes(piece)),
    );
  expect(sentencesOfTheChecks().filter((sentence) => !isWorded(sentence))).toEqual([]);
});

test("each change that the doctor advises has its Chinese", () => {
  const advice =
    readFileSync(join(DOCTOR, "change.rs"), "utf8").split("fn advice")[1]?.split("fn lines")[0] ?? "";
  const all = [...advice.matchAll(/"([A-Z][^"]+\.)"/g)].map(([, text]) =>
    (text ?? "").replace(/\{\w+\}/g, "7"),
  );
  expect(all.length).toBeGreaterThan(8);
  expect(all.filter((sentence) => sentenceInChinese(sentence) === sentence)).toEqual([]);
});

test("no number or name of the evidence is missing from its Chinese", () => {
  for (const pattern of Object.keys(EVIDENCE)) {
    const english = pattern.replace(/\{~?(\d)\}/g, "7$1.5");
    const chinese = sentenceInChinese(english);
    expect(chinese, english).toMatch(/\p{Script=Han}|，/u);
    expect(numbersIn(chinese), english).toEqual(numbersIn(english));
  }
  expect(
    sentenceInChinese(
      "Waiting took 91% of all their time, 100% of it in our queue, mostly because its pool was full.",
    ),
  ).toBe("等待占总耗时的 91%，其中 100% 发生在网关队列，主要原因是所在资源池已满。");
  expect(sentenceInChinese("At 10:00:01 UTC, gpu:8000: ejected: {1}")).toBe(
    "10:00:01 UTC，gpu:8000：ejected: {1}",
  );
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
    ["outcome.rs", "HeldBy", TERMS.opens],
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
