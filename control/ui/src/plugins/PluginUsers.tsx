import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import type { Pipeline, Plugin } from "../api/types";
import { Action } from "../components/Action";
import { StateBadge } from "../components/Badge";
import { SelectField, textOf } from "../components/Field";
import { Table } from "../components/Table";
import { PipelineLinks } from "../pipelines/PipelineLinks";

const SWAP = "The plugin is swapped between two commits, with no reload. A version that fails to start is rolled back.";

interface Use {
  pipeline: Pipeline;
  pin: Pipeline["plugins"][number];
}

export interface PluginProps {
  name: string;
  /** The latest first. */
  versions: Plugin[];
  pipelines: Pipeline[];
}

export function PluginUsers({ name, versions, pipelines }: PluginProps): ReactNode {
  const uses = pipelines.flatMap((pipeline) =>
    pipeline.plugins.filter((pin) => pin.name === name).map((pin) => ({ pipeline, pin })),
  );
  if (uses.length === 0) return null;
  return (
    <Table
      label={`Pipelines that run ${name}`}
      rows={uses}
      keyOf={(use) => use.pipeline.name}
      pageRows={10}
      columns={[
        { title: "Pipeline", cell: ({ pipeline }) => <PipelineLinks names={[pipeline.name]} /> },
        { title: "State", cell: ({ pipeline }) => <StateBadge state={pipeline.state} /> },
        {
          title: "Runs",
          cell: ({ pipeline, pin }) => (
            <>
              {pin.version}
              {pipeline.rolled_back && (
                <span className="hint caution brief">Rolled back: {pipeline.rolled_back.message}</span>
              )}
            </>
          ),
        },
        { title: "Actions", kind: "actions", cell: (use) => <Swaps {...use} versions={versions} /> },
      ]}
    />
  );
}

function Swaps({ pipeline, pin, versions }: Use & { versions: Plugin[] }): ReactNode {
  const params = { path: { name: pipeline.name, plugin: pin.name } };
  const others = versions.filter((it) => it.is_approved && it.digest !== pin.digest);
  return (
    <>
      <Action
        label="Upgrade"
        title={`Upgrade ${pin.name} in ${pipeline.name}`}
        button={{ isSmall: true, disabled: others.length === 0 }}
        confirm="Upgrade"
        act={(form) =>
          reply(api.PUT("/v1/pipelines/{name}/plugins/{plugin}", { params, body: { version: textOf(form, "digest") } }))
        }
        done={`${pipeline.name} is upgraded.`}
      >
        <SelectField label="Version" name="digest" hint={SWAP}>
          {others.map((it) => (
            <option key={it.digest} value={it.digest}>
              {it.version}
            </option>
          ))}
        </SelectField>
      </Action>
      <Action
        label="Roll back"
        title={`Roll ${pipeline.name} back to ${pin.previous_version}?`}
        button={{ isSmall: true, disabled: !pin.previous_version }}
        confirm="Roll back"
        act={() => reply(api.POST("/v1/pipelines/{name}/plugins/{plugin}/rollback", { params }))}
        done={`${pipeline.name} is rolled back.`}
      >
        <p>{SWAP}</p>
      </Action>
    </>
  );
}
