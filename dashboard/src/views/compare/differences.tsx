// The figures of a comparison, each with its interval drawn against "no change".

import type { JSX } from "preact";
import type { Comparison, Difference, Length } from "../../api/insight";
import { Badge, Link, Panel, type Tone } from "../../parts/basics";
import { type Column, Table } from "../../parts/table";
import { within } from "../../state/place";
import { t, term } from "../../words";
import { change, count, duration, percent } from "../../words/format";

type Row = Difference & { label: string; was: string; is: string; isShare?: boolean };
type Bucket = Comparison["buckets"][number];

export function toneOf(verdict: string): Tone {
  return verdict === "better"
    ? "good"
    : verdict === "worse"
      ? "critical"
      : verdict === "mixed"
        ? "warning"
        : "quiet";
}

/** Half lies as far to the left as double does to the right, and no change is too large to fit. */
function position(share: number): number {
  return 50 + (50 * share) / (2 + share);
}

function Interval({ row }: { row: Row }): JSX.Element | null {
  const { change, change_low: low, change_high: high } = row;
  if (change === null || low === null || high === null) return null;
  const place = row.isShare ? (points: number) => 50 + 50 * points : position;
  return (
    <span class={`interval ${toneOf(row.verdict)}`} aria-hidden="true">
      <i style={{ left: `${place(low)}%`, right: `${100 - place(high)}%` }} />
      <b style={{ left: `${place(change)}%` }} />
    </span>
  );
}

export function Differences({ comparison }: { comparison: Comparison }): JSX.Element {
  const rows: Row[] = [
    ...comparison.latency.map((each) => ({
      ...each,
      label: `${term("measure", each.measure)} p${each.percentile}`,
      was: duration(each.before_ms),
      is: duration(each.after_ms),
    })),
    ...comparison.shares.map((each) => ({
      ...each,
      label: term("measure", each.share),
      was: percent(each.before),
      is: percent(each.after),
      isShare: true,
    })),
  ];
  const text = (row: Row, value: number | null) =>
    row.isShare ? change(value).replace("%", t(" pt")) : change(value);
  return (
    <Panel
      title={t("Like for like")}
      note={t("matched by length, with {confidence} intervals", {
        confidence: percent(comparison.confidence),
      })}
      wide
    >
      <Table
        cards
        rows={rows}
        id={({ label }) => label}
        columns={[
          { label: t("Measure"), cell: ({ label }) => label },
          { label: t("Before"), kind: "number", cell: ({ was }) => was },
          { label: t("After"), kind: "number", cell: ({ is }) => is },
          { label: t("Change"), kind: "number", cell: (row) => <b>{text(row, row.change)}</b> },
          { label: t("better ← → worse"), kind: "grow minor", cell: (row) => <Interval row={row} /> },
          {
            label: t("Interval"),
            kind: "number",
            cell: (row) =>
              row.change !== null && (
                <span class="note">
                  {text(row, row.change_low)} … {text(row, row.change_high)}
                </span>
              ),
          },
          {
            label: t("Verdict"),
            cell: ({ verdict }) => <Badge tone={toneOf(verdict)}>{term("state", verdict)}</Badge>,
          },
        ]}
      />
    </Panel>
  );
}

function spelled({ min, max }: Length): string {
  return max === null ? `${min}+` : `${min}-${max}`;
}

export function Buckets({ comparison }: { comparison: Comparison }): JSX.Element {
  const lengths = (bucket: Bucket) => ({
    prompt_length: spelled(bucket.prompt_length),
    output_length: spelled(bucket.output_length),
  });
  const requests = (side: "before" | "after"): Column<Bucket> => ({
    label: side === "before" ? t("Before") : t("After"),
    kind: "number",
    cell: (bucket) => (
      <Link to={{ view: "requests", ...lengths(bucket), ...within(comparison[side].range) }}>
        {count(bucket[`${side}_requests`])}
      </Link>
    ),
  });
  const median = (measure: string): Column<Bucket> => ({
    label: `${term("measure", measure)} p50`,
    cell: ({ latency }) => {
      const figure = latency.find((each) => each.measure === measure && each.percentile === 50);
      return (
        figure && (
          <>
            {duration(figure.before_ms)} → {duration(figure.after_ms)}{" "}
            {figure.change !== null && <Badge tone={toneOf(figure.verdict)}>{change(figure.change)}</Badge>}
          </>
        )
      );
    },
  });
  return (
    <Panel title={t("By length")} wide>
      <Table
        rows={comparison.buckets}
        id={(bucket) => JSON.stringify(lengths(bucket))}
        columns={[
          { label: term("dimension", "prompt_length"), cell: (bucket) => spelled(bucket.prompt_length) },
          { label: term("dimension", "output_length"), cell: (bucket) => spelled(bucket.output_length) },
          requests("before"),
          requests("after"),
          ...["ttft", "tpot", "total"].map(median),
        ]}
      />
    </Panel>
  );
}
