// Draws the lines and axes. The cursor, the marks and the legend are laid over it by `Chart`.

import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { param } from "../state/place";
import { preferences } from "../state/preferences";
import { type Format, localTime } from "../words/format";
import { smoothed, type Timeline, type Values } from "./timeline";

/** `colour` names a variable of the theme. */
export type Series = { label: string; colour: string; values: Values; dashed?: boolean };
export type Drawing = { series: Series[]; format: Format; stacked?: boolean; top?: number };

/** In pixels, around the area with the data. */
export const MARGIN = { top: 16, right: 14, bottom: 24, left: 56 };

const TICK_SECONDS = [
  ...[1, 2, 5, 10, 20, 30],
  ...[1, 2, 3, 5, 10, 15, 20, 30].map((minutes) => minutes * 60),
  ...[1, 2, 3, 6, 8, 12].map((hours) => hours * 3600),
  ...[1, 2, 3, 5, 7, 10, 15, 30, 60, 90, 180, 365].map((days) => days * 86_400),
];

function themed(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function bars(series: Series[]): [Values, uPlot.Series][] {
  let totals: Values = [];
  const paths = uPlot.paths.bars?.({ size: [0.86, 40] });
  const layers = series.map(({ values, colour }): [Values, uPlot.Series] => {
    totals = values.map((value, index) => (value === null ? null : value + (totals[index] ?? 0)));
    return [totals, { fill: themed(colour), width: 0, paths, points: { show: false } }];
  });
  return layers.reverse();
}

function lines(series: Series[], isSmooth: boolean): [Values, uPlot.Series][] {
  return series.flatMap(({ values, colour, dashed }): [Values, uPlot.Series][] => {
    const stroke = themed(colour);
    // A value between two gaps has no line to show it.
    const alone = values.flatMap((value, at) =>
      value !== null && values[at - 1] == null && values[at + 1] == null ? [at] : [],
    );
    const points = { show: false, filter: () => alone, size: 5, fill: stroke, stroke };
    const fill = dashed || series.length > 3 ? undefined : `${stroke}14`;
    const main = { stroke, fill, width: 1.75, dash: dashed ? [6, 4] : undefined, points };
    if (!isSmooth) return [[values, main]];
    return [
      [values, { stroke: `${stroke}80`, width: 1, points }],
      [smoothed(values), { ...main, width: 2.25 }],
    ];
  });
}

function axes(format: Format): uPlot.Axis[] {
  const shared = { stroke: themed("muted"), font: `11px ${themed("font")}`, ticks: { show: false }, gap: 6 };
  const grid = { stroke: themed("grid"), width: 1 };
  const tick = (at: number, every: number) => {
    const text = localTime(at);
    return every >= 86_400 || text.endsWith("00:00:00")
      ? text.slice(5, 10)
      : text.slice(11, every < 60 ? 19 : 16);
  };
  return [
    {
      ...shared,
      grid,
      size: MARGIN.bottom,
      space: 62,
      incrs: TICK_SECONDS,
      values: (_, ticks, _axis, _space, every) => ticks.map((at) => tick(at, every)),
    },
    {
      ...shared,
      grid,
      size: MARGIN.left,
      space: 30,
      values: (_, ticks) => ticks.map((value) => (value ? format(value) : "0")),
    },
  ];
}

export function Plot({ line, series, format, stacked, top }: Drawing & { line: Timeline }): JSX.Element {
  const box = useRef<HTMLDivElement>(null);
  const isSmooth = param("smooth") === "1";
  const content = JSON.stringify([line.from, line.step, series, isSmooth, preferences.theme]);
  useLayoutEffect(() => {
    const parent = box.current;
    if (!parent) return;
    const size = () => ({ width: parent.clientWidth, height: parent.clientHeight });
    const layers = stacked ? bars(series) : lines(series, isSmooth);
    const options: uPlot.Options = {
      ...size(),
      padding: [MARGIN.top, MARGIN.right, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { range: [line.from, line.to] },
        y: { range: (_, _min, max) => [0, Math.max(top ?? 0, max * 1.05 || 0) || 1] },
      },
      axes: axes(format),
      series: [{}, ...layers.map(([, style]) => style)],
    };
    const middles = line.starts.map((start) => start + line.step / 2);
    const plot = new uPlot(options, [middles, ...layers.map(([values]) => values)], parent);
    const resizing = new ResizeObserver(() => plot.setSize(size()));
    resizing.observe(parent);
    return () => {
      resizing.disconnect();
      plot.destroy();
    };
  }, [content]);
  return <div class="canvas" ref={box} />;
}
