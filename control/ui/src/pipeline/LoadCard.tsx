import { useState, type ReactNode } from "react";
import { api, reply } from "../api/client";
import { useLiveList } from "../api/queries";
import type { Pipeline, TableProgress, Target } from "../api/types";
import { Badge, Meter } from "../components/Badge";
import { SearchField } from "../components/Field";
import { Loaded } from "../components/Loaded";
import { Card } from "../components/Page";
import { Table, type Column } from "../components/Table";
import { count, counted, duration, roughly } from "../lib/format";
import { tableLabel } from "../lib/names";

const COLUMNS: Column<TableProgress>[] = [
  { title: "Table", cell: tableLabel },
  {
    title: "Progress",
    cell(table) {
      if (table.state === "loading")
        return <Meter label={tableLabel(table)} value={table.rows ?? 0} most={table.estimated_rows} />;
      return table.state === "loaded" ? <Badge tone="good">Loaded</Badge> : <Badge>Waiting</Badge>;
    },
  },
  {
    title: "Rows read",
    kind: "number",
    cell({ state, rows, estimated_rows }) {
      if (rows == null) return `about ${roughly(estimated_rows)}`;
      return state === "loaded" || rows >= estimated_rows
        ? count(rows)
        : `${roughly(rows)} of about ${roughly(estimated_rows)}`;
    },
  },
];

export function LoadCard({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const [chosen, setChosen] = useState<string>();
  const { targets } = pipeline;
  const target = targets.find((it) => it.name === chosen) ?? targets.find((it) => it.state === "loading") ?? targets[0];
  if (target === undefined) return null;
  const { tables_loaded, tables_total, rows_loaded, rows_estimated, load_seconds_left } = target.metrics;
  const left = load_seconds_left == null ? "" : `, about ${duration(Math.ceil(load_seconds_left))} left`;
  return (
    <Card
      title="Load"
      lead={
        tables_total > 0 &&
        `${count(tables_loaded)} of ${counted(tables_total, "table")}, ${counted(rows_loaded, "row")} written${left}`
      }
      actions={
        targets.length > 1 && (
          <select
            aria-label="Target whose load is shown"
            value={target.name}
            onChange={(event) => setChosen(event.target.value)}
          >
            {targets.map(({ name }) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        )
      }
    >
      {target.state === "loading" && <Meter label="Load" value={rows_loaded} most={rows_estimated} />}
      {target.loading_tables?.slice(0, 3).map((reason) => (
        <p key={reason} className="hint">
          Loading beside the stream: {reason}
        </p>
      ))}
      {["paused", "starting", "restarting"].includes(target.state) ? (
        <p className="muted">Each table's progress is shown while the pipeline runs.</p>
      ) : (
        <Tables key={target.name} name={pipeline.name} target={target} />
      )}
    </Card>
  );
}

function Tables({ name, target }: { name: string; target: Target }): ReactNode {
  const [search, setSearch] = useState("");
  const isLoading = target.state === "loading" || Boolean(target.loading_tables?.length);
  const params = { path: { name, target: target.name }, query: { search: search.trim() } };
  const read = () => reply(api.GET("/v1/pipelines/{name}/targets/{target}/tables", { params }));
  const query = useLiveList(["tables", params, isLoading], read, isLoading ? 1 : 15);
  return (
    <>
      {target.metrics.tables_total > 8 && <SearchField label="Search tables" value={search} onText={setSearch} />}
      <Loaded query={query}>
        {({ tables, matching }) =>
          tables.length === 0 ? (
            <p className="muted">{search ? "No table matches." : "No table has begun to load."}</p>
          ) : (
            <>
              <Table key={search} label="Load progress" rows={tables} columns={COLUMNS} pageRows={8} />
              {matching > tables.length && (
                <p className="hint">Search to find the other {count(matching - tables.length)}.</p>
              )}
            </>
          )
        }
      </Loaded>
    </>
  );
}
