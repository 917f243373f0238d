import type { ComponentChildren, JSX } from "preact";
import { t } from "../words";
import { count } from "../words/format";

const MOST_ROWS = 100;

/** A `minor` column gives way where room is short. */
export type Column<Row> = {
  label: string;
  cell: (row: Row) => ComponentChildren;
  kind?: "number" | "minor" | "number minor" | "grow" | "grow minor";
};

type Props<Row> = {
  rows: readonly Row[];
  columns: Column<Row>[];
  id: (row: Row) => string;
  chosen?: (row: Row) => boolean;
  /** On a phone each row becomes a card, where no column could give way. */
  cards?: boolean;
  /** Further rows are only counted. */
  most?: number;
};

/** Says so if a list was cut. */
export function Shown({ most, total }: { most: number; total: number }): JSX.Element | null {
  if (total <= most) return null;
  return (
    <p class="note cut">
      {t("The first {shown} of {total}. Narrow the list to see others.", {
        shown: count(most),
        total: count(total),
      })}
    </p>
  );
}

export function Table<Row>({ rows, columns, id, chosen, cards, most = MOST_ROWS }: Props<Row>): JSX.Element {
  return (
    <div class={cards ? "table as-cards" : "table"}>
      <table>
        <thead>
          <tr>
            {columns.map(({ label, kind }) => (
              <th key={label} scope="col" class={kind}>
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, most).map((row) => (
            <tr key={id(row)} aria-current={chosen?.(row) || undefined}>
              {columns.map(({ label, kind, cell }) => (
                <td key={label} class={kind} data-label={label}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <Shown most={most} total={rows.length} />
    </div>
  );
}
