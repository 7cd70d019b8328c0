import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import { useAgents } from "../api/queries";
import type { Capability, Plugin } from "../api/types";
import { Action } from "../components/Action";
import { Badge, StateBadge } from "../components/Badge";
import { Card, Fact, Facts } from "../components/Page";
import { Table } from "../components/Table";
import { bytes, time } from "../lib/format";
import { PipelineLinks } from "../pipelines/PipelineLinks";
import { PluginUsers, type PluginProps } from "./PluginUsers";

const MEANINGS: Record<Capability, string> = {
  network: "Connect to the host and port in its URL",
  "log-files": "Read the log folders that a pipeline names",
  sqlite: "Read and write the SQLite file in its URL",
  folder: "Read the folder in its URL, and as a target write and delete there",
};

export function rolesOf({ capture_modes, is_target }: Pick<Plugin, "capture_modes" | "is_target">): string {
  return capture_modes.length === 0 ? "Target" : is_target ? "Source and target" : "Source";
}

export function Capabilities({ asked }: { asked: Capability[] }): ReactNode {
  return (
    <span className="row tight">
      {asked.length === 0 && "None"}
      {asked.map((capability) => (
        <span key={capability} title={MEANINGS[capability]}>
          <Badge>{capability}</Badge>
        </span>
      ))}
    </span>
  );
}

function Shortened({ text }: { text: string }): ReactNode {
  return (
    <span className="mono hint" title={text}>
      {text.slice(0, 20)}…
    </span>
  );
}

export function PluginCard({ name, versions, pipelines }: PluginProps): ReactNode {
  const [latest] = versions;
  return (
    <Card title={name} lead={latest && `${rolesOf(latest)}, for URLs such as ${latest.example_url}`}>
      <Table
        label={`Versions of ${name}`}
        rows={versions}
        keyOf={(plugin) => plugin.digest}
        pageRows={10}
        columns={[
          {
            title: "Version",
            cell: (plugin) => (
              <>
                <strong>{plugin.version}</strong>
                <Shortened text={plugin.digest} />
              </>
            ),
          },
          { title: "Signer", cell: (plugin) => plugin.signatures.map(({ key }) => <Shortened key={key} text={key} />) },
          { title: "Capabilities", cell: (plugin) => <Capabilities asked={plugin.capabilities} /> },
          { title: "Approval", cell: (plugin) => <StateBadge state={plugin.is_approved ? "approved" : "pending"} /> },
          { title: "Used by", cell: (plugin) => <PipelineLinks names={plugin.used_by} /> },
          { title: "Actions", kind: "actions", cell: (plugin) => <VersionActions plugin={plugin} /> },
        ]}
      />
      <PluginUsers name={name} versions={versions} pipelines={pipelines} />
    </Card>
  );
}

function VersionActions({ plugin }: { plugin: Plugin }): ReactNode {
  // By its digest, so that it is these very bytes that are approved.
  const params = { path: { name: plugin.name, version: plugin.digest } };
  const label = `${plugin.name} ${plugin.version}`;
  return (
    <>
      {!plugin.is_approved && (
        <Action
          label="Approve"
          title={`Approve ${label}?`}
          button={{ isSmall: true, tone: "primary" }}
          confirm="Approve"
          act={() => reply(api.POST("/v1/plugins/{name}/{version}/approve", { params }))}
          done={`${label} is approved.`}
        >
          <Release plugin={plugin} />
        </Action>
      )}
      {plugin.used_by.length === 0 && (
        <Action
          label="Remove"
          title={`Remove ${label}?`}
          button={{ isSmall: true }}
          confirm="Remove"
          isDangerous
          act={() => reply(api.DELETE("/v1/plugins/{name}/{version}", { params }))}
          done={`${label} is removed.`}
        >
          <p>No pipeline can then be upgraded or rolled back to it, unless it is published again.</p>
        </Action>
      )}
    </>
  );
}

function Release({ plugin }: { plugin: Plugin }): ReactNode {
  const agents = useAgents().data ?? [];
  return (
    <Facts>
      <Fact name="It may">
        <ul className="plain">
          {plugin.capabilities.length === 0 && <li>Reach nothing outside its sandbox</li>}
          {plugin.capabilities.map((capability) => (
            <li key={capability}>{MEANINGS[capability]}</li>
          ))}
        </ul>
      </Fact>
      {plugin.signatures.map(({ key }) => {
        const trusting = agents.filter((agent) => agent.trusted_keys?.includes(key)).map((agent) => agent.name);
        return (
          <Fact key={key} name="Signed by">
            <span className="mono">{key}</span>
            <span className="hint">
              {trusting.length > 0 ? `Trusted by ${trusting.join(", ")}` : "No agent has this in --trust-key"}
            </span>
          </Fact>
        );
      })}
      <Fact name="Digest">
        <span className="mono">{plugin.digest}</span>
      </Fact>
      <Fact name="Published">
        {time(plugin.published_at)}, {bytes(plugin.bytes)}
      </Fact>
    </Facts>
  );
}
