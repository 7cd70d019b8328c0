import { Wrench } from "lucide-react";
import type { ReactNode } from "react";
import type { TableDifference, Verification } from "../api/types";
import { Action } from "../components/Action";
import { Notice } from "../components/Notice";
import { Disclosure } from "../components/Page";
import { Table } from "../components/Table";
import { count, counted, words } from "../lib/format";
import { tableLabel } from "../lib/names";

export function VerifyResult({
  verification,
  onRepair,
}: {
  verification: Verification;
  onRepair: () => void;
}): ReactNode {
  const { target, tables, rows, differences, unsettled, repaired } = verification;
  const [tone, verdict] =
    differences.length > 0
      ? (["bad", "differs from"] as const)
      : unsettled.length > 0
        ? (["warn", "is not shown to equal"] as const)
        : (["good", "equals"] as const);
  return (
    <div className="stack">
      <Notice tone={tone} title={`${target === "target" ? "The target" : `Target ${target}`} ${verdict} the source`}>
        <p>
          Compared {counted(tables, "table")} with {counted(rows, "row")}.
          {repaired.length > 0 && ` Repaired ${repaired.map(tableLabel).join(", ")}.`}
        </p>
        {unsettled.length > 0 && (
          <p>These have no snapshots, and can be compared only while nothing writes to them: {unsettled.join(", ")}.</p>
        )}
        {differences.length > 0 && (
          <Action
            label="Repair"
            title={`Repair ${target}?`}
            button={{ isSmall: true, icon: Wrench }}
            confirm="Repair"
            isDangerous
            act={async () => onRepair()}
          >
            <p>The target gets the source's rows where they differ. Rows that only the target has are deleted.</p>
            <p>Rows that are set aside come back too, and stop the pipeline again if the target still refuses them.</p>
          </Action>
        )}
      </Notice>
      {differences.map((table) => (
        <Difference key={tableLabel(table)} table={table} />
      ))}
    </div>
  );
}

function Difference({ table }: { table: TableDifference }): ReactNode {
  const counts = `${count(table.missing)} missing, ${count(table.extra)} extra, ${count(table.changed)} changed`;
  return (
    <Disclosure title={`${tableLabel(table)}: ${table.has_more ? "at least " : ""}${counts}`}>
      <Table
        label={`Differences in ${tableLabel(table)}`}
        rows={table.rows}
        pageRows={10}
        columns={[
          { title: "Row is", kind: "narrow", cell: (row) => words(row.kind) },
          { title: "Key", cell: (row) => <span className="mono">{row.key}</span> },
        ]}
      />
    </Disclosure>
  );
}
