import { ChevronLeft, ChevronRight } from "lucide-react";
import { Fragment, useState, type ReactNode } from "react";
import { count } from "../lib/format";
import { Button } from "./Button";

export interface Column<T> {
  title: string;
  cell: (row: T) => ReactNode;
  kind?: "number" | "actions" | "narrow";
}

interface TableProps<T> {
  label: string;
  columns: Column<T>[];
  rows: T[];
  /** Left out, it is the row's place. */
  keyOf?: (row: T) => string;
  /** What is shown across the table, under that row. */
  below?: (row: T) => ReactNode;
  pageRows?: number;
}

/** It draws one page, so it is as quick with thousands of rows. A new `key` returns to the first. */
export function Table<T>({ label, columns, rows, keyOf, below, pageRows = 50 }: TableProps<T>): ReactNode {
  const [wanted, setWanted] = useState(0);
  const last = Math.max(Math.ceil(rows.length / pageRows) - 1, 0);
  const page = Math.min(wanted, last);
  const shown = rows.slice(page * pageRows, (page + 1) * pageRows);
  return (
    <div className="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th key={title} scope="col" className={kind}>
                <span className={kind === "actions" ? "unseen" : undefined}>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row, place) => {
            const more = below?.(row);
            return (
              <Fragment key={keyOf?.(row) ?? place}>
                <tr>
                  {columns.map(({ title, cell, kind }) => (
                    <td key={title} className={kind} data-title={title}>
                      <div>{cell(row)}</div>
                    </td>
                  ))}
                </tr>
                {more && (
                  <tr className="below">
                    <td colSpan={columns.length}>{more}</td>
                  </tr>
                )}
              </Fragment>
            );
          })}
        </tbody>
      </table>
      {last > 0 && (
        <div className="pager">
          <span className="muted">
            {count(page * pageRows + 1)}–{count(page * pageRows + shown.length)} of {count(rows.length)}
          </span>
          <Button
            isSmall
            icon={ChevronLeft}
            aria-label="Previous page"
            disabled={page === 0}
            onClick={() => setWanted(page - 1)}
          />
          <Button
            isSmall
            icon={ChevronRight}
            aria-label="Next page"
            disabled={page === last}
            onClick={() => setWanted(page + 1)}
          />
        </div>
      )}
    </div>
  );
}
