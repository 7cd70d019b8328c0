import { Check, FileStack, Server } from "lucide-react";
import { useState, type ReactNode } from "react";
import { api, named, reply } from "../api/client";
import { useAgents } from "../api/queries";
import type { Agent } from "../api/types";
import { Action, QuickAction } from "../components/Action";
import { Meter, StateBadge } from "../components/Badge";
import { DialogButton } from "../components/Dialog";
import { SearchField } from "../components/Field";
import { Empty, Loaded } from "../components/Loaded";
import { Card, Page } from "../components/Page";
import { Table, type Column } from "../components/Table";
import { bytes, duration, UNKNOWN } from "../lib/format";
import { matches } from "../lib/names";
import { AgentDetails } from "./AgentDetails";
import { approveAgent, InstallButton } from "./Install";
import { PairingsCard } from "./PairingsCard";

const NAME: Column<Agent> = {
  title: "Name",
  cell: (agent) => (
    <>
      <strong>{agent.name}</strong>
      <span className="hint">
        {agent.host_names[0] ?? agent.addresses[0]} · version {agent.version}
      </span>
    </>
  ),
};

const HEALTH: Column<Agent> = {
  title: "Health",
  cell: ({ approval, state, silent_seconds }) => (
    <>
      <StateBadge state={approval === "approved" ? state : approval} />
      {approval !== "revoked" && state !== "online" && silent_seconds != null && (
        <span className="hint">silent for {duration(silent_seconds)}</span>
      )}
    </>
  ),
};

export function AgentsPage(): ReactNode {
  const [search, setSearch] = useState("");
  return (
    <Page
      title="Agents"
      lead="The machines that capture, apply and serve log files."
      actions={<SearchField label="Filter by name" value={search} onText={setSearch} />}
    >
      <Loaded query={useAgents()}>
        {(all) => {
          const found = all.filter((agent) => matches(agent.name, search));
          const [agents, brokers] = [found.filter((it) => !it.broker), found.filter((it) => it.broker)];
          const actions: Column<Agent> = {
            title: "Actions",
            kind: "actions",
            cell: (it) => <Actions agent={it} all={all} />,
          };
          const memory: Column<Agent> = { title: "Memory reserved", cell: (agent) => <Memory agent={agent} /> };
          const standby: Column<Agent> = { title: "Standby link", cell: (agent) => standbyLink(agent, all) };
          const listen: Column<Agent> = {
            title: "Listens on",
            cell: (it) => <span className="mono">{it.broker?.listen}</span>,
          };
          const folders: Column<Agent> = {
            title: "Allows",
            cell: (it) => <span className="mono">{it.broker?.folders.join(", ")}</span>,
          };
          return (
            <>
              <Card
                title="Capture and apply agents"
                actions={<InstallButton kind="agent" button={{ tone: "primary" }} />}
              >
                {agents.length === 0 ? (
                  <Empty icon={Server} title={search ? "No agent matches" : "No agent has joined"}>
                    Install one near each database.
                  </Empty>
                ) : (
                  <Table
                    label="Agents"
                    rows={agents}
                    keyOf={(it) => it.name}
                    columns={[NAME, HEALTH, memory, standby, actions]}
                  />
                )}
              </Card>
              <Card title="Log brokers" actions={<InstallButton kind="broker" />}>
                {brokers.length === 0 ? (
                  <Empty icon={FileStack} title={search ? "No broker matches" : "No broker has joined"}>
                    Only a pipeline that reads log files on another machine needs one.
                  </Empty>
                ) : (
                  <Table
                    label="Brokers"
                    rows={brokers}
                    keyOf={(it) => it.name}
                    columns={[NAME, HEALTH, listen, folders, actions]}
                  />
                )}
              </Card>
              <PairingsCard search={search} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

function standbyLink(agent: Agent, all: Agent[]): string {
  const standby = all.find((other) => other.standby_for === agent.name);
  if (agent.standby_for) return `Stands by for ${agent.standby_for}`;
  return standby ? `Its standby is ${standby.name}` : UNKNOWN;
}

function Memory({ agent: { memory_free_bytes: free, memory_limit_bytes: limit } }: { agent: Agent }): ReactNode {
  if (free == null) return UNKNOWN;
  return (
    <>
      <Meter label="Memory reserved" value={limit - free} most={limit} />
      <span className="hint">
        {bytes(limit - free)} of {bytes(limit)}
      </span>
    </>
  );
}

function Actions({ agent, all }: { agent: Agent; all: Agent[] }): ReactNode {
  const { name, approval } = agent;
  return (
    <>
      {approval === "pending" && (
        <QuickAction isSmall tone="primary" icon={Check} act={() => approveAgent(name)} done={`${name} is approved.`}>
          Approve
        </QuickAction>
      )}
      <DialogButton label="Details" title={name} button={{ isSmall: true }} isWide>
        {() => <AgentDetails agent={agent} all={all} />}
      </DialogButton>
      {approval === "approved" ? (
        <Action
          key="revoke"
          label="Revoke"
          title={`Revoke ${name}?`}
          button={{ isSmall: true }}
          confirm="Revoke"
          isDangerous
          act={() => reply(api.POST("/v1/agents/{name}/revoke", named(name)))}
          done={`${name} is revoked.`}
        >
          <p>
            It is shut out for good, and its links are cut. What it captures passes to its standby or stops, and the
            targets that it applies fail. Change the database passwords that it knew.
          </p>
        </Action>
      ) : (
        <Action
          key="forget"
          label="Forget"
          title={`Forget ${name}?`}
          button={{ isSmall: true }}
          confirm="Forget"
          isDangerous
          act={() => reply(api.DELETE("/v1/agents/{name}", named(name)))}
          done={`${name} is forgotten.`}
        >
          <p>Its name is free again. The machine can join anew, with an empty state folder and a new token.</p>
        </Action>
      )}
    </>
  );
}
