import { ArrowRightLeft, RotateCw, ShieldCheck } from "lucide-react";
import type { ReactNode } from "react";
import { api, named, reply } from "../api/client";
import { useAction, useIsAdmin } from "../api/queries";
import type { Pipeline, Target } from "../api/types";
import { Action } from "../components/Action";
import { Badge } from "../components/Badge";
import { Button } from "../components/Button";
import { CheckField, SelectField, TextField, textOf } from "../components/Field";
import { Waiting } from "../components/Loaded";
import { ErrorNotice, Messages, Notice } from "../components/Notice";
import { Card } from "../components/Page";
import { counted, time } from "../lib/format";
import { VerifyResult } from "./VerifyResult";

export function UpkeepCard({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const { name, targets } = pipeline;
  const isAdmin = useIsAdmin();
  const verify = useAction((body: { repair: boolean; target?: string }) =>
    reply(api.POST("/v1/pipelines/{name}/verify", { ...named(name), body })),
  );
  return (
    <Card title="Verify, reload and cut over">
      {targets.map((target) => (
        <LastVerify key={target.name} target={target} isOnly={targets.length === 1} />
      ))}
      {isAdmin && (
        <div className="row">
          <Button icon={ShieldCheck} isBusy={verify.isPending} onClick={() => verify.mutate({ repair: false })}>
            Verify
          </Button>
          <Reload pipeline={pipeline} />
          <Cutover pipeline={pipeline} />
        </div>
      )}
      {verify.isPending && <Waiting>{verify.variables.repair ? "Repairing" : "Comparing"} while writes go on…</Waiting>}
      <ErrorNotice
        error={verify.error}
        title={`At ${new Date(verify.submittedAt).toLocaleTimeString()}, it did not finish`}
      />
      {verify.data?.targets.map((it) => (
        <VerifyResult
          key={it.target}
          verification={it}
          onRepair={() => verify.mutate({ repair: true, target: it.target })}
        />
      ))}
    </Card>
  );
}

function LastVerify({ target: { name, last_verify: last }, isOnly }: { target: Target; isOnly: boolean }): ReactNode {
  return (
    <p className="row">
      {isOnly ? "Last verify" : `Last verify of ${name}`}
      {last ? (
        <>
          <Badge tone={last.differing_rows > 0 ? "bad" : "good"}>
            {last.differing_rows > 0 ? `${counted(last.differing_rows, "row")} differed` : "Equal"}
          </Badge>
          <span className="muted">{time(last.at)}</span>
        </>
      ) : (
        <Badge>Never</Badge>
      )}
    </p>
  );
}

function TargetField({ targets }: { targets: Target[] }): ReactNode {
  if (targets.length === 1) return null;
  return (
    <SelectField label="Target" name="target">
      <option value="">All targets</option>
      {targets.map(({ name }) => (
        <option key={name}>{name}</option>
      ))}
    </SelectField>
  );
}

function Reload({ pipeline: { name, targets } }: { pipeline: Pipeline }): ReactNode {
  const reload = (form: FormData) => {
    // A comma inside double quotes is part of a name.
    const tables = (textOf(form, "tables").match(/("[^"]*"|[^,])+/g) ?? []).map((it) => it.trim()).filter(Boolean);
    return reply(
      api.POST("/v1/pipelines/{name}/reload", {
        ...named(name),
        body: { tables, target: textOf(form, "target") || null },
      }),
    );
  };
  return (
    <Action
      label="Reload tables"
      button={{ icon: RotateCw }}
      confirm="Reload"
      act={reload}
      done="The tables are loaded again, and streaming."
    >
      <p>
        The other tables keep streaming, and the old rows stay readable until the new ones replace them. Columns that
        only the target has lose their values. You can close this while it runs.
      </p>
      <TextField
        label="Tables"
        name="tables"
        required
        pattern=".*[^,\s].*"
        hint="As `table` or `schema.table`, with commas between. `*` is a wildcard."
      />
      <TargetField targets={targets} />
    </Action>
  );
}

function Cutover({ pipeline: { name, targets } }: { pipeline: Pipeline }): ReactNode {
  const cutOver = (form: FormData) => {
    const query = { force: form.has("force"), target: textOf(form, "target") || undefined };
    return reply(api.POST("/v1/pipelines/{name}/cutover", { params: { path: { name }, query } }));
  };
  return (
    <Action
      label="Cut over"
      button={{ icon: ArrowRightLeft }}
      confirm="Cut over"
      act={cutOver}
      afterRefusal={({ code }) =>
        code === "not-safe" && (
          <CheckField
            name="force"
            label="Go ahead as things are"
            hint="The target may then lack what the source has."
          />
        )
      }
      result={({ notes }) => (
        <Notice tone="good" title="The target has all that the source had committed, and is ready for writes">
          <Messages texts={notes} />
        </Notice>
      )}
    >
      <p>
        Stop all writes to the source first. The target then catches up, and its sequences are advanced. A change that
        the source makes afterwards is held back.
      </p>
      <TargetField targets={targets} />
    </Action>
  );
}
