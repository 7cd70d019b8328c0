import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import { useIsAdmin } from "../api/queries";
import type { Agent, Pipeline } from "../api/types";
import { Action } from "../components/Action";
import { DialogButton } from "../components/Dialog";
import { CheckField } from "../components/Field";
import { Card } from "../components/Page";
import { duration, rowRate } from "../lib/format";
import { AddTarget } from "./AddTarget";
import { HealthBadge, isFlowing } from "./health";

export function TargetsCard({ pipeline, agents }: { pipeline: Pipeline; agents: Agent[] }): ReactNode {
  const add = useIsAdmin() && (
    <DialogButton label="Add target" button={{ isSmall: true, icon: Plus }} isWide>
      {(close) => <AddTarget pipeline={pipeline} agents={agents} close={close} />}
    </DialogButton>
  );
  return (
    <Card title="Targets" actions={add}>
      {pipeline.targets.map((target) => (
        <div key={target.name} className="entry" role="group" aria-label={target.name}>
          <div className="heading">
            <span className="row">
              <strong>{target.name}</strong>
              <HealthBadge of={target} />
            </span>
            {pipeline.targets.length > 1 && <RemoveTarget name={pipeline.name} target={target.name} />}
          </div>
          <p className="mono">{target.url}</p>
          <p className="hint">
            {target.apply_on ? `Applied on ${target.apply_on}, over the relay` : "Applied on the capture agent"}
            {isFlowing(target) && ` · ${rowRate(target.metrics.rows_per_second)}`}
            {target.metrics.lag_seconds != null && ` · lag ${duration(target.metrics.lag_seconds)}`}
            {target.has_own_reader && " · reads the log by itself until it has caught up"}
          </p>
        </div>
      ))}
    </Card>
  );
}

function RemoveTarget(path: { name: string; target: string }): ReactNode {
  const remove = (form: FormData) =>
    reply(
      api.DELETE("/v1/pipelines/{name}/targets/{target}", { params: { path, query: { force: form.has("force") } } }),
    );
  return (
    <Action
      label="Remove"
      title={`Remove the target ${path.target}?`}
      button={{ isSmall: true }}
      confirm="Remove"
      isDangerous
      act={remove}
      done={`${path.target} is removed.`}
      afterRefusal={() => (
        <CheckField name="force" label="Remove it anyway" hint="Its checkpoint then stays in that database." />
      )}
    >
      <p>It keeps its tables and rows, but gets no more changes. Adding it again means loading it again.</p>
    </Action>
  );
}
