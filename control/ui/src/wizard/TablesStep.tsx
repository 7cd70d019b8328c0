import { ChevronDown, ChevronRight, SearchX, Table2 } from "lucide-react";
import { useMemo, useState, type ReactNode } from "react";
import { api, named, reply } from "../api/client";
import { useProbe } from "../api/queries";
import { Badge } from "../components/Badge";
import { Button } from "../components/Button";
import { CheckField, SearchField } from "../components/Field";
import { Empty, Loaded } from "../components/Loaded";
import { Notice } from "../components/Notice";
import { Table, type Column } from "../components/Table";
import { count, counted, roughly } from "../lib/format";
import { matches } from "../lib/names";
import type { StepProps } from "./draft";
import { wholeSource } from "./spec";
import { StepForm } from "./StepForm";
import { TableColumns } from "./TableColumns";
import { byFamily, columnPattern, type SourceTable } from "./tables";

export function TablesStep(props: StepProps): ReactNode {
  const { draft } = props;
  const body = wholeSource(draft);
  const query = useProbe(["tables", draft.runsOn, body], async (signal) =>
    byFamily(await reply(api.POST("/v1/agents/{name}/list-tables", { ...named(draft.runsOn), body, signal }))),
  );
  return (
    <>
      <Loaded query={query} waiting="Reading the source's tables…">
        {(tables) => <TableChoice {...props} tables={tables} />}
      </Loaded>
      {!query.isSuccess && <StepForm back={props.back} onNext={props.next} obstacle="Next needs the list of tables." />}
    </>
  );
}

function TableChoice(props: StepProps & { tables: SourceTable[] }): ReactNode {
  const { draft, edit, next, back, tables } = props;
  const [search, setSearch] = useState("");
  const [onlyKeyless, setOnlyKeyless] = useState(false);
  const [isBySize, setBySize] = useState(false);
  const [open, setOpen] = useState<string>();
  const allColumns = useMemo(
    () => new Set(tables.flatMap((it) => it.columns.map(({ name }) => columnPattern(it, name)))),
    [tables],
  );

  const excluded = new Set(draft.excluded);
  const chosen = tables.filter((table) => !excluded.has(table.pattern));
  const keyless = chosen.filter((table) => table.key.length === 0).length;
  const found = tables.filter((table) => matches(table.label, search) && !(onlyKeyless && table.key.length > 0));
  if (isBySize) found.sort((one, other) => other.estimated_rows - one.estimated_rows);
  const rules = draft.rules.filter((rule) => allColumns.has(rule.column));

  const choose = (some: SourceTable[], isChosen: boolean) => {
    const changed = new Set(excluded);
    some.forEach(({ pattern }) => (isChosen ? changed.delete(pattern) : changed.add(pattern)));
    // Whoever clears them all means to name a few, and not all but thousands.
    const isAll = some.length === tables.length && tables.length > 1;
    edit({ excluded: [...changed], ...(isAll && { followsNewTables: isChosen }) });
  };
  // A pattern that matches nothing is an error, so those from another source go.
  const goOn = () =>
    next({
      rules,
      included: chosen.map((it) => it.pattern),
      excluded: tables.map((it) => it.pattern).filter((it) => excluded.has(it)),
    });

  const columns: Column<SourceTable>[] = [
    {
      title: "Table",
      cell: (table) => (
        <CheckField
          label={table.label}
          hint={table.partitions > 0 ? counted(table.partitions, "partition") : undefined}
          checked={!excluded.has(table.pattern)}
          onChange={(event) => choose([table], event.target.checked)}
        />
      ),
    },
    { title: "Rows, estimated", kind: "number", cell: (table) => roughly(table.estimated_rows) },
    {
      title: "Key",
      cell: ({ key }) =>
        key.length > 0 ? <span className="mono">{key.join(", ")}</span> : <Badge tone="warn">No key</Badge>,
    },
    {
      title: "Columns",
      kind: "actions",
      cell({ pattern, label, columns }) {
        const ruled = rules.filter((rule) => rule.table === pattern).length;
        return (
          <>
            {ruled > 0 && <Badge tone="info">{counted(ruled, "rule")}</Badge>}
            <Button
              isSmall
              tone="quiet"
              icon={open === pattern ? ChevronDown : ChevronRight}
              aria-label={`${counted(columns.length, "column")} of ${label}`}
              aria-expanded={open === pattern}
              onClick={() => setOpen(open === pattern ? undefined : pattern)}
            >
              {counted(columns.length, "column")}
            </Button>
          </>
        );
      },
    },
  ];
  return (
    <StepForm back={back} onNext={goOn} obstacle={chosen.length === 0 && "Choose at least one table."}>
      <div className="heading">
        <div className="row">
          <SearchField label="Search tables" value={search} onText={setSearch} />
          <CheckField label="Largest first" checked={isBySize} onChange={() => setBySize(!isBySize)} />
          <CheckField label="Only without a key" checked={onlyKeyless} onChange={() => setOnlyKeyless(!onlyKeyless)} />
        </div>
        <div className="row">
          <Button isSmall onClick={() => choose(found, true)}>
            Select {found.length < tables.length ? `${count(found.length)} found` : "all"}
          </Button>
          <Button isSmall onClick={() => choose(found, false)}>
            Clear {found.length < tables.length ? `${count(found.length)} found` : "all"}
          </Button>
        </div>
      </div>
      <p role="status">
        <strong>
          {count(chosen.length)} of {counted(tables.length, "table")}
        </strong>{" "}
        selected, with about {roughly(chosen.reduce((sum, table) => sum + table.estimated_rows, 0))} rows.
      </p>
      {keyless > 0 && (
        <Notice tone="warn" title={`${counted(keyless, "selected table")} ${keyless === 1 ? "has" : "have"} no key`}>
          <p>
            Such a table is replicated exactly, but each update or delete has to find its row by all its columns, which
            is slow in a large one.
          </p>
        </Notice>
      )}
      {rules.length < draft.rules.length && (
        <Notice
          tone="warn"
          title={`${counted(draft.rules.length - rules.length, "rule")} for columns that this source lacks will be dropped`}
        >
          <p>Check that what you have masked or dropped before is still covered.</p>
        </Notice>
      )}
      {found.length > 0 ? (
        <Table
          key={`${search} ${onlyKeyless} ${isBySize}`}
          label="Tables"
          rows={found}
          keyOf={(table) => table.pattern}
          columns={columns}
          pageRows={25}
          below={(table) => open === table.pattern && <TableColumns draft={draft} edit={edit} table={table} />}
        />
      ) : tables.length > 0 ? (
        <Empty icon={SearchX} title="No table matches" />
      ) : (
        <Empty icon={Table2} title="The source has no tables">
          Check the database's name, and what its user may see.
        </Empty>
      )}
      <CheckField
        label="Also replicate tables that are created later"
        hint="They are loaded beside the stream."
        checked={draft.followsNewTables}
        onChange={(event) => edit({ followsNewTables: event.target.checked })}
      />
    </StepForm>
  );
}
