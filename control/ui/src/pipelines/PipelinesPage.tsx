import { Plus, SearchX, Workflow } from "lucide-react";
import { useState, type ReactNode } from "react";
import { Link } from "wouter";
import { useIsAdmin, usePipelines } from "../api/queries";
import type { Pipeline } from "../api/types";
import { Meter } from "../components/Badge";
import { SearchField } from "../components/Field";
import { Empty, Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { Table, type Column } from "../components/Table";
import { engineOf } from "../connection/connection";
import { count, counted, duration, rowRate, UNKNOWN } from "../lib/format";
import { matches } from "../lib/names";
import { HealthBadge, isFlowing, lagOf, troubleOf } from "../pipeline/health";
import { FirstRun } from "./FirstRun";

const COLUMNS: Column<Pipeline>[] = [
  {
    title: "Pipeline",
    cell: ({ name, source, targets }) => (
      <>
        <Link href={`/pipelines/${name}`} className="strong">
          {name}
        </Link>
        <span className="hint">
          {engineOf(source)} →{" "}
          {targets.length > 3 ? counted(targets.length, "target") : targets.map((it) => engineOf(it.url)).join(", ")}
          {targets.some((it) => it.apply_on) && ", over the relay"}
        </span>
      </>
    ),
  },
  {
    title: "State",
    cell: (pipeline) => (
      <>
        <HealthBadge of={pipeline} />
        {pipeline.state === "loading" && (
          <Meter label="Load" value={pipeline.metrics.rows_loaded} most={pipeline.metrics.rows_estimated} />
        )}
        <span className="hint brief">{troubleOf(pipeline)}</span>
      </>
    ),
  },
  { title: "Lag", kind: "number", cell: (it) => duration(lagOf(it)) },
  {
    title: "Throughput",
    kind: "number",
    cell: (it) => (isFlowing(it) ? rowRate(it.metrics.rows_per_second) : UNKNOWN),
  },
  { title: "Changes applied", kind: "number", cell: ({ metrics }) => count(metrics.changes_applied) },
];

export function PipelinesPage(): ReactNode {
  const [query, isAdmin] = [usePipelines(), useIsAdmin()];
  const [search, setSearch] = useState("");
  if (query.data?.length === 0 && isAdmin) return <FirstRun />;
  return (
    <Page
      title="Pipelines"
      actions={
        <>
          <SearchField label="Filter pipelines" value={search} onText={setSearch} />
          {isAdmin && (
            <Link href="/new" className="button primary">
              <Plus aria-hidden /> New pipeline
            </Link>
          )}
        </>
      }
    >
      <Loaded query={query}>{(pipelines) => <Overview pipelines={pipelines} search={search} />}</Loaded>
    </Page>
  );
}

function Overview({ pipelines, search }: { pipelines: Pipeline[]; search: string }): ReactNode {
  if (pipelines.length === 0) {
    return (
      <Empty icon={Workflow} title="No pipelines yet">
        They appear here as soon as an admin creates one.
      </Empty>
    );
  }
  const troubled = pipelines.filter((it) => troubleOf(it) !== undefined);
  const lags = pipelines.flatMap((it) => lagOf(it) ?? []);
  // Those in trouble come first, or they might be on a later page.
  const rows = [...new Set([...troubled, ...pipelines])].filter((it) =>
    matches(`${it.name} ${it.state} ${it.source}`, search),
  );
  return (
    <>
      <dl className="tiles">
        <Tile name="Running" value={`${count(pipelines.filter(isFlowing).length)} of ${count(pipelines.length)}`} />
        <Tile name="Need attention" value={count(troubled.length)} />
        <Tile name="Throughput" value={rowRate(pipelines.reduce((sum, it) => sum + it.metrics.rows_per_second, 0))} />
        <Tile name="Largest lag" value={duration(lags.length > 0 ? Math.max(...lags) : null)} />
      </dl>
      <div className="card">
        {rows.length === 0 ? (
          <Empty icon={SearchX} title="No pipeline matches" />
        ) : (
          <Table key={search} label="Pipelines" rows={rows} keyOf={(it) => it.name} columns={COLUMNS} />
        )}
      </div>
    </>
  );
}

function Tile({ name, value }: { name: string; value: string }): ReactNode {
  return (
    <div className="card">
      <dt className="muted">{name}</dt>
      <dd className="figure">{value}</dd>
    </div>
  );
}
