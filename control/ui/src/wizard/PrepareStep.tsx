import { RefreshCw } from "lucide-react";
import type { ReactNode } from "react";
import { useProbe } from "../api/queries";
import type { Checkup, ColumnMapping, Plan } from "../api/types";
import { Button } from "../components/Button";
import { CodeBlock } from "../components/Code";
import { Loaded } from "../components/Loaded";
import { Message, Messages, Notice } from "../components/Notice";
import { Disclosure } from "../components/Page";
import { Table } from "../components/Table";
import { bytes, counted, roughly } from "../lib/format";
import type { StepProps } from "./draft";
import { check, specOf } from "./spec";
import { StepForm } from "./StepForm";

export function PrepareStep({ draft, next, back }: StepProps): ReactNode {
  const spec = specOf(draft);
  const query = useProbe(["check", spec], (signal) => check(spec, signal));
  const plans = query.data ? [query.data.plan, ...query.data.targets.map((target) => target.plan)] : [];
  const isReady = query.isSuccess && plans.every((plan) => !plan?.problems.length);
  return (
    <StepForm back={back} onNext={() => next()} obstacle={!isReady && "Next needs every check to pass."}>
      <Loaded query={query} waiting="Checking both databases…">
        {(checkup) => (
          <>
            <div className="heading">
              <p className="muted">{sizeOf(checkup)}</p>
              <Button isSmall icon={RefreshCw} isBusy={query.isFetching} onClick={() => void query.refetch()}>
                Check again
              </Button>
            </div>
            <PlanView side="source" url={checkup.source} plan={checkup.plan} />
            {checkup.targets.map((target) => (
              <PlanView key={target.name} side="target" url={target.url} plan={target.plan}>
                <Risks columns={target.columns.filter((column) => column.risks.length > 0)} />
              </PlanView>
            ))}
          </>
        )}
      </Loaded>
    </StepForm>
  );
}

function sizeOf({ tables, estimate }: Checkup): string {
  const size =
    estimate &&
    ` with about ${roughly(estimate.rows)} rows: ${bytes(estimate.payload_bytes)}, or ${bytes(estimate.wire_bytes)} compressed`;
  return `The load has ${counted(tables ?? 0, "table")}${size ?? ""}.`;
}

function PlanView({
  side,
  url,
  plan,
  children,
}: {
  side: string;
  url: string;
  plan?: Plan | null;
  children?: ReactNode;
}): ReactNode {
  if (!plan) {
    return (
      <Notice tone="warn" title={`The ${side} already has a checkpoint of this pipeline`}>
        <p>{url} goes on from there, if it is of this source. Otherwise choose another name for the pipeline.</p>
      </Notice>
    );
  }
  const sql = plan.statements.map((statement) => (statement.endsWith(";") ? statement : `${statement};`)).join("\n");
  // A problem may end in the statement that mends it. With any other line break, part of a name could pass for one.
  const cures = plan.problems.flatMap((problem) => /^[^\n]*:\n([A-Z]{3,} [^\n]*;)$/.exec(problem)?.[1] ?? []);
  return (
    <div className="stack">
      <Notice
        tone={plan.problems.length > 0 ? "bad" : "good"}
        title={`The ${side} is ${plan.problems.length > 0 ? "not ready" : "ready"}`}
      >
        <p>{plan.problems.length > 0 ? url : `${url} has the settings and grants that are needed.`}</p>
        {plan.problems.map((problem, place) => (
          <Message key={place} text={problem} />
        ))}
        {plan.problems.some((problem) => problem.includes("existing_rows")) && (
          <p>Here that is “If a table there has rows”, in the Target step.</p>
        )}
      </Notice>
      {cures.length > 0 && <CodeBlock label={`For you to run on the ${side}`} text={cures.join("\n")} />}
      {plan.notes.length > 0 && (
        <Notice tone="info">
          <Messages texts={plan.notes} />
        </Notice>
      )}
      {children}
      {sql ? (
        <CodeBlock label={`SQL that will run on the ${side}`} text={sql} />
      ) : (
        <p className="hint">No SQL will run on the {side}.</p>
      )}
    </div>
  );
}

function Risks({ columns }: { columns: ColumnMapping[] }): ReactNode {
  if (columns.length === 0) return null;
  return (
    <Notice tone="warn" title={`${counted(columns.length, "column")} could have values that the target cannot hold`}>
      <p>Such a value stops the pipeline, unless its column has a rule. The Tables step offers those.</p>
      <Disclosure title="Show them">
        <Table
          label="Type mappings with risks"
          rows={columns}
          pageRows={20}
          columns={[
            { title: "Column", cell: (it) => it.column },
            { title: "Type", cell: (it) => <span className="mono">{`${it.source_type} → ${it.target_type}`}</span> },
            { title: "Would not fit", cell: (it) => it.risks.join("; ") },
            { title: "Then", cell: (it) => it.rule ?? "the pipeline stops" },
          ]}
        />
      </Disclosure>
    </Notice>
  );
}
