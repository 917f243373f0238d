// Turns the API's sparse steps into evenly spaced values. Times are seconds since 1970.

import type { Group, Range, Report } from "../api/records";
import { askedRange } from "../state/place";
import { seconds, sum } from "../words/format";

export type Values = (number | null)[];
export type Timeline = { from: number; to: number; step: number; starts: number[] };

const STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400, 604_800];
const MOST_STEPS = 100;
const SMOOTHED_REACH = 2;

/** The step for the part of the range in which the ledger has requests, or `null` to let the gateway choose. */
export function stepFor(firstRequestAt: string | null | undefined): string | null {
  const [from, to] = askedRange();
  const span = to - Math.max(from, firstRequestAt ? seconds(firstRequestAt) : Number.NaN);
  const step = STEPS.find((step) => span / step <= MOST_STEPS);
  return step ? `${Math.max(step, 2)}s` : null;
}

export function timeline(range: Range, step: number): Timeline {
  const [from, to] = [seconds(range.from), seconds(range.to)];
  const first = Math.floor(from / step) * step;
  const length = Math.max(1, Math.ceil((to - first) / step));
  return {
    from: first,
    to: first + length * step,
    step,
    starts: Array.from({ length }, (_, index) => first + index * step),
  };
}

/** A step that the report leaves out had no request: `idle` is 0 for a count and `null` for a latency. */
export function overTime(
  report: Report,
  line: Timeline,
): (of: (group: Group) => number | null | undefined, idle?: 0) => Values {
  const groups = new Map(report.groups.map((group) => [seconds(group.key.time ?? ""), group]));
  return (of, idle) =>
    line.starts.map((start) => {
      const group = groups.get(start);
      return (group ? of(group) : idle) ?? null;
    });
}

/** A moving mean that leaves gaps open. */
export function smoothed(values: Values): Values {
  return values.map((value, index) => {
    const near = values
      .slice(Math.max(0, index - SMOOTHED_REACH), index + SMOOTHED_REACH + 1)
      .filter((each) => each !== null);
    return value === null ? null : sum(near) / near.length;
  });
}

/** The stretches of time in which `holds` is true of every step. */
export function stretches(line: Timeline, holds: (index: number) => boolean): { from: number; to: number }[] {
  const found: { from: number; to: number }[] = [];
  line.starts.forEach((start, index) => {
    if (!holds(index)) return;
    const last = found.at(-1);
    if (last?.to === start) last.to += line.step;
    else found.push({ from: start, to: start + line.step });
  });
  return found;
}
