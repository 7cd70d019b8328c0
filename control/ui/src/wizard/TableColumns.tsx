import type { ReactNode } from "react";
import { useProbe } from "../api/queries";
import type { ColumnMapping } from "../api/types";
import { Badge } from "../components/Badge";
import { Spinner } from "../components/Button";
import { ErrorNotice } from "../components/Notice";
import { Table } from "../components/Table";
import { bytes, UNKNOWN } from "../lib/format";
import type { ColumnRule, StepProps } from "./draft";
import { check, specOf } from "./spec";
import { columnPattern, type SourceTable } from "./tables";

type Props = Pick<StepProps, "draft" | "edit"> & { table: SourceTable };

/** The target is asked about this table alone, which is as quick among thousands. */
export function TableColumns({ draft, edit, table }: Props): ReactNode {
  const rules = draft.rules.filter((rule) => rule.table === table.pattern);
  const spec = specOf({ ...draft, rules, followsNewTables: false, included: [table.pattern], excluded: [] });
  const preview = useProbe(["check", spec], (signal) => check(spec, signal));
  const mappings = preview.data?.targets[0]?.columns;

  const rows = table.columns.map((column) => {
    const pattern = columnPattern(table, column.name);
    const blank: ColumnRule = { table: table.pattern, column: pattern, hiding: "", constant: "", fitting: "" };
    const rule = rules.find((it) => it.column === pattern) ?? blank;
    const set = (change: Partial<ColumnRule>) => {
      const changed = [...draft.rules.filter((it) => it.column !== pattern), { ...rule, ...change }];
      edit({ rules: changed.filter((it) => it.hiding !== "" || it.fitting !== "") });
    };
    return {
      ...column,
      rule,
      set,
      isKey: table.key.includes(column.name),
      mapping: mappings?.find((it) => it.column === pattern),
    };
  });
  return (
    <div className="stack">
      <ErrorNotice error={preview.error} />
      <Table
        label={`Columns of ${table.label}`}
        rows={rows}
        keyOf={(row) => row.name}
        columns={[
          {
            title: "Column",
            cell: ({ name, isKey }) => (
              <>
                {name} {isKey && <Badge>key</Badge>}
              </>
            ),
          },
          { title: "On the source", cell: (row) => <span className="mono">{row.source_type}</span> },
          {
            title: "On the target",
            cell: (row) => <Mapping {...row} isPending={preview.isPending} isSame={mappings?.length === 0} />,
          },
          { title: "What leaves the source", cell: (row) => <Hiding {...row} /> },
        ]}
      />
      {preview.data?.estimate && (
        <p className="hint">
          About {bytes(preview.data.estimate.payload_bytes)}, or {bytes(preview.data.estimate.wire_bytes)} compressed.
        </p>
      )}
    </div>
  );
}

interface RuleProps {
  name: string;
  isKey: boolean;
  rule: ColumnRule;
  set: (change: Partial<ColumnRule>) => void;
}

function Mapping(props: RuleProps & { mapping?: ColumnMapping; isPending: boolean; isSame: boolean }): ReactNode {
  const { name, isKey, rule, set, mapping, isPending, isSame } = props;
  if (rule.hiding === "drop") return <span className="muted">Left out</span>;
  const risks = mapping?.risks ?? [];
  return (
    <>
      <div>
        {isPending ? (
          <Spinner />
        ) : isSame ? (
          <span className="muted">The same</span>
        ) : (
          <span className="mono">{mapping?.target_type ?? UNKNOWN}</span>
        )}
      </div>
      {risks.length > 0 && <span className="hint caution">Would not fit: {risks.join("; ")}</span>}
      {/* A rule that the target refuses leaves no mapping, and has to be undone here. */}
      {(risks.length > 0 || rule.fitting !== "") && (
        <select
          aria-label={`If a value of ${name} does not fit`}
          value={rule.fitting}
          onChange={(event) => set({ fitting: event.target.value as ColumnRule["fitting"] })}
        >
          <option value="">Stop at such a value</option>
          <option value="text">Store the column as text</option>
          <option value="null" disabled={isKey}>
            Make such a value NULL
          </option>
          <option value="trim" disabled={isKey}>
            Trim such a value
          </option>
        </select>
      )}
    </>
  );
}

function Hiding({ name, isKey, rule, set }: RuleProps): ReactNode {
  return (
    <div className="row">
      <select
        aria-label={`What leaves of ${name}`}
        value={rule.hiding}
        onChange={(event) => set({ hiding: event.target.value as ColumnRule["hiding"] })}
      >
        <option value="">Its values</option>
        <option value="hash">A hash</option>
        <option value="null" disabled={isKey}>
          NULL
        </option>
        <option value="constant" disabled={isKey}>
          A constant
        </option>
        <option value="drop" disabled={isKey}>
          Nothing: drop it
        </option>
      </select>
      {rule.hiding === "constant" && (
        <input
          aria-label={`Constant for ${name}`}
          defaultValue={rule.constant}
          // Each change asks the target again, so it waits for the whole text.
          onBlur={(event) => set({ constant: event.target.value })}
          onKeyDown={(event) => event.key === "Enter" && (event.preventDefault(), event.currentTarget.blur())}
        />
      )}
    </div>
  );
}
