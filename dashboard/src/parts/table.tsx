import type { ComponentChildren, JSX } from "preact";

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
};

export function Table<Row>({ rows, columns, id, chosen, cards }: Props<Row>): JSX.Element {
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
          {rows.map((row) => (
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
    </div>
  );
}
