// Charts that share one time axis and one cursor. Choosing steps, by pointer or keys, lists their slowest requests.

import { createContext, type JSX } from "preact";
import { useContext, useState } from "preact/hooks";
import { type Children, Panel } from "../parts/basics";
import { between, go, href } from "../state/place";
import { t } from "../words";
import { clock, estimated } from "../words/format";
import { type Mark, MarkList, merged } from "./marks";
import { type Drawing, MARGIN, Plot } from "./plot";
import { stretches, type Timeline } from "./timeline";

/** Indexes of steps: where it is, and where a choice began. */
type Cursor = { at: number; anchor?: number } | null;
/** From `unfinished` on, requests that still wait are missing from the figures. */
type Axis = { line: Timeline; marks: Mark[]; sampled: boolean; unfinished?: number };
/** Marks closer than this share of the axis are drawn as one. */
const NEAR = 0.03;

const Shared = createContext<(Axis & { cursor: Cursor; move: (cursor: Cursor) => void }) | null>(null);

export function Charts({ marks, children, ...axis }: Axis & Children): JSX.Element {
  const { line } = axis;
  const [cursor, move] = useState<Cursor>(null);
  const shown = marks
    .filter((mark) => mark.from < line.to && (mark.to ?? mark.from) >= line.from)
    .sort((a, b) => a.from - b.from);
  return (
    <Shared.Provider value={{ ...axis, marks: merged(shown, NEAR * (line.to - line.from)), cursor, move }}>
      <p class="marks wide">
        <MarkList inOrder={shown} />
        <span class="note">{t("Drag across a spike to list its slowest requests.")}</span>
      </p>
      {children}
    </Shared.Provider>
  );
}

type Props = Drawing & { title: string; estimate?: boolean; gap?: string; order?: string; wide?: boolean };

/** `gap` labels the stretches in which no series has a value. */
export function Chart({
  title,
  estimate = false,
  gap,
  order = "slowest",
  wide,
  ...drawing
}: Props): JSX.Element | null {
  const shared = useContext(Shared);
  if (!shared) return null;
  const { line, marks, sampled, unfinished, cursor, move } = shared;
  const { series, format } = drawing;
  const last = line.starts.length - 1;
  const clamp = (index: number) => Math.min(last, Math.max(0, index));
  const place = (from: number, to: number) => {
    const part = (time: number) =>
      Math.min(100, Math.max(0, (100 * (time - line.from)) / (line.to - line.from)));
    return { left: `${part(from)}%`, width: `${part(to) - part(from)}%` };
  };
  const chosen = ({ at, anchor = at }: NonNullable<Cursor>): [number, number] => [
    line.from + Math.min(at, anchor) * line.step,
    line.from + (Math.max(at, anchor) + 1) * line.step,
  ];
  const list = (choice: NonNullable<Cursor>) => {
    move(null);
    go(href({ view: "requests", order, ...between(...chosen(choice)) }));
  };
  const under = (event: PointerEvent) => {
    const { left, width } = (event.currentTarget as HTMLElement).getBoundingClientRect();
    return clamp(Math.floor(((event.clientX - left) / width) * (last + 1)));
  };
  const onKey = (event: KeyboardEvent) => {
    const at = cursor?.at ?? last;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (event.key === "Enter") list(cursor ?? { at });
    if (event.key === "Escape") move(null);
    if (next === undefined) return;
    event.preventDefault();
    move({ at: clamp(next), anchor: event.shiftKey ? (cursor?.anchor ?? at) : undefined });
  };
  const figures = series.map(({ values }) => {
    const value = cursor ? values[cursor.at] : Math.max(...values.filter((each) => each !== null));
    return gap && !Number.isFinite(value) ? gap : estimated(format(value), estimate || sampled);
  });
  const gaps = gap ? stretches(line, (index) => series.every(({ values }) => values[index] === null)) : [];
  const when = cursor ? chosen(cursor).map(clock).join(" – ") : t("peak");
  return (
    <Panel title={title} note={when} wide={wide}>
      <div class="chart">
        <Plot line={line} {...drawing} />
        <div
          class="over"
          style={{ inset: `${MARGIN.top}px ${MARGIN.right}px ${MARGIN.bottom}px ${MARGIN.left}px` }}
          role="slider"
          tabIndex={0}
          aria-label={`${title}. ${t("Arrows move, Shift extends, and Enter lists the requests.")}`}
          aria-valuemin={0}
          aria-valuemax={last}
          aria-valuenow={cursor?.at ?? last}
          aria-valuetext={`${when}: ${series.map(({ label }, index) => `${label} ${figures[index]}`).join(", ")}`}
          onKeyDown={onKey}
          onBlur={() => cursor?.anchor === undefined && move(null)}
          onPointerDown={(event) => {
            if (event.button !== 0) return;
            event.currentTarget.setPointerCapture(event.pointerId);
            move({ at: under(event), anchor: under(event) });
          }}
          onPointerMove={(event) => under(event) !== cursor?.at && move({ ...cursor, at: under(event) })}
          onPointerUp={(event) => {
            const [at, anchor] = [under(event), cursor?.anchor];
            // A finger cannot hover, so its tap only reads the values.
            if (anchor === undefined || (anchor === at && event.pointerType === "touch")) move({ at });
            else list({ at, anchor });
          }}
          onPointerCancel={() => move(null)}
          onPointerLeave={(event) => event.pointerType !== "touch" && move(null)}
        >
          {gaps.map(({ from, to }) => (
            <span key={from} class="gap" style={place(from, to)}>
              <span>{gap}</span>
            </span>
          ))}
          {unfinished !== undefined && (
            <span class="gap unfinished" style={place(unfinished, line.to)}>
              <span>{t("some still wait")}</span>
            </span>
          )}
          {marks.map(({ kind, from, to, label }) => (
            <span key={kind + from} class={`mark ${kind}`} style={place(from, to ?? from)} title={label} />
          ))}
          {cursor && <span class="cursor" style={place(...chosen(cursor))} />}
        </div>
      </div>
      <ul class="legend">
        {series.map(({ label, colour, dashed }, index) => (
          <li key={label}>
            <i
              class={drawing.stacked ? "block" : dashed ? "dashed" : ""}
              style={{ color: `var(--${colour})` }}
            />
            <span class="name">{label}</span> <b>{figures[index]}</b>
          </li>
        ))}
      </ul>
    </Panel>
  );
}
