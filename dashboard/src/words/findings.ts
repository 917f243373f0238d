// The doctor and compare write English. Their Chinese is made here, from a finding's id, variant, numbers and sentences.

import type { Comparison, Diagnosis, Finding } from "../api/insight";
import { isChinese } from "../state/preferences";
import { term } from ".";
import { sentenceInChinese } from "./evidence";
import { fill } from "./fill";
import { count, duration } from "./format";
import { FINDINGS, REMEDIES, WARNINGS } from "./zh-findings";

function inChinese(finding: Finding): [string, string] | undefined {
  const texts = isChinese() ? FINDINGS[`${finding.id}.${finding.variant}`] : undefined;
  const { tenant, backend, numbers, next_step } = finding;
  const values = {
    tenant,
    backend,
    client_timeout_ms: duration(numbers.client_timeout_ms),
    running: count(Math.trunc(numbers.running ?? Number.NaN)),
  };
  // The advised changes come before the variant's own step, and their cost after it.
  const [changes, cost] = [false, true].map((isCost) =>
    split(next_step)
      .filter(
        (sentence) =>
          sentence.startsWith("The cost: ") === isCost && sentenceInChinese(sentence) !== sentence,
      )
      .map(sentenceInChinese)
      .join(""),
  );
  return texts && [fill(texts[0], values), `${changes}${texts[1]}${cost}`];
}

function split(text: string): string[] {
  return text.split(/(?<=\.) (?=[A-Z])/);
}

/** What a remedy says to do. */
export function steps(text: string): string {
  return isChinese() ? split(text).map(sentenceInChinese).join("") : text;
}

export function title(finding: Finding): string {
  return inChinese(finding)?.[0] ?? finding.title;
}

export function nextStep(finding: Finding): string {
  return inChinese(finding)?.[1] ?? finding.next_step;
}

export function evidence(finding: Finding): string[] {
  return isChinese() ? finding.evidence.map(sentenceInChinese) : finding.evidence;
}

export function verdict(diagnosis: Diagnosis): string {
  const [first] = diagnosis.findings;
  if (!isChinese()) return diagnosis.verdict;
  if (first)
    return `${title(first)}${first.hypothesis ? "（推测）" : ""}；${term("state", first.more_replicas)}。`;
  if (diagnosis.status === "no_data") return "没有数据：此范围内没有可供诊断的请求。";
  return `一切正常：${count(diagnosis.requests)} 个请求中未发现问题，无需队列管理。`;
}

export function remedy({ phase, remedy }: Diagnosis["phases"][number]): string {
  return isChinese() ? REMEDIES[phase] : remedy;
}

export function unchecked({ id, missing, backends, text }: Diagnosis["not_checked"][number]): string {
  if (!isChinese()) return text;
  const lack = missing === "streams" ? "没有流式请求" : "请求太少，无法区分前后";
  return `${term("finding", id)}：${backends.length > 0 ? `${backends.join("、")} 没有 ${missing} 信号` : lack}`;
}

export function warning({ id, text }: Comparison["warnings"][number]): string {
  return (isChinese() && WARNINGS[id]) || text;
}
