import type { TableInfo } from "../api/types";
import { exactPattern, tableLabel } from "../lib/names";

/** A table as it is chosen: a partitioned one is one, with the rows of all its partitions. */
export interface SourceTable extends TableInfo {
  pattern: string;
  label: string;
  partitions: number;
}

export function byFamily(listed: TableInfo[]): SourceTable[] {
  const families = new Map<string, SourceTable>();
  for (const leaf of listed) {
    const head = leaf.partition_of ?? leaf;
    const pattern = exactPattern(head.schema, head.name);
    const known = families.get(pattern);
    families.set(pattern, {
      ...leaf,
      pattern,
      label: tableLabel(head),
      estimated_rows: leaf.estimated_rows + (known?.estimated_rows ?? 0),
      partitions: (known?.partitions ?? 0) + (leaf.partition_of ? 1 : 0),
    });
  }
  const order = new Intl.Collator(undefined, { numeric: true });
  return [...families.values()].sort((one, other) => order.compare(one.label, other.label));
}

export function columnPattern(table: SourceTable, column: string): string {
  return `${table.pattern}.${exactPattern(column)}`;
}
