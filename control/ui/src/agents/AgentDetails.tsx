import type { ReactNode } from "react";
import { usePipelines } from "../api/queries";
import type { Agent } from "../api/types";
import { StateBadge } from "../components/Badge";
import { Fact, Facts } from "../components/Page";
import { bytes, time } from "../lib/format";
import { PipelineLinks } from "../pipelines/PipelineLinks";
import { HandBack, LinkStandby, UnlinkStandby } from "./Standby";

export function AgentDetails({ agent, all }: { agent: Agent; all: Agent[] }): ReactNode {
  const { name, broker } = agent;
  const pipelines = usePipelines().data ?? [];
  const work = pipelines.filter((it) =>
    [it.captured_by, ...it.brokers, ...it.targets.map((target) => target.apply_on)].includes(name),
  );
  const standby = agent.standby_for ? name : all.find((other) => other.standby_for === name)?.name;
  const hasTakenOver = pipelines.some((it) => it.captured_by === standby && it.runs_on !== standby);
  return (
    <Facts>
      <Fact name="Health">
        <StateBadge state={agent.approval} /> <StateBadge state={agent.state} />
      </Fact>
      <Fact name="Pipelines">
        <PipelineLinks names={work.map((it) => it.name)} />
      </Fact>
      {!broker && agent.approval === "approved" && (
        <Fact name="Standby link">
          <span className="row">
            {standby ? `${standby} stands by for ${agent.standby_for ?? name}` : "None"}
            {!agent.standby_for && <LinkStandby primary={name} agents={all} />}
            {standby && hasTakenOver && <HandBack standby={standby} />}
            {standby && <UnlinkStandby standby={standby} label="Unlink" />}
          </span>
        </Fact>
      )}
      <Fact name="Version">{agent.version}</Fact>
      <Fact name="Names and addresses">{[...agent.host_names, ...agent.addresses].join(", ")}</Fact>
      {broker ? (
        <Fact name="Allowed folders">{broker.folders.join(", ")}</Fact>
      ) : (
        <>
          <Fact name="Memory limit">{bytes(agent.memory_limit_bytes)}</Fact>
          <Fact name="Load workers">{agent.load_workers}</Fact>
          <Fact name="Own connectors">{agent.plugins.map((plugin) => plugin.name).join(", ")}</Fact>
          <Fact name="Trusted signers">
            <span className="mono">{agent.trusted_keys?.join(" ")}</span>
            {!agent.trusted_keys?.length && "None"}
          </Fact>
        </>
      )}
      <Fact name="Relay key">
        {agent.relay_key ? <span className="mono">{agent.relay_key}</span> : "Made at its first pairing"}
      </Fact>
      <Fact name="Certificate">Valid until {time(agent.certificate_expires_at)}, and renewed by itself</Fact>
    </Facts>
  );
}
