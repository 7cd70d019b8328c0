import { Check, Plus } from "lucide-react";
import { useState, type ReactNode } from "react";
import { api, named, reply } from "../api/client";
import { useAction, useAgents, useIsAdmin, useProbe } from "../api/queries";
import type { Agent } from "../api/types";
import { Button, type ButtonProps } from "../components/Button";
import { CodeBlock } from "../components/Code";
import { DialogButton } from "../components/Dialog";
import { CheckField, TextField } from "../components/Field";
import { Loaded, Waiting } from "../components/Loaded";
import { ErrorNotice, Notice } from "../components/Notice";
import { freeName, isName, NAME_RULES, shellCommand } from "../lib/names";

const TOKEN_SECONDS = 3600;

interface Props {
  kind: "agent" | "broker";
  suggestedName?: string;
  /** Those that a broker has to allow. */
  folders?: string[];
}

export function InstallButton({ button, ...props }: Props & { button?: ButtonProps }): ReactNode {
  const agents = useAgents();
  return (
    useIsAdmin() && (
      <DialogButton
        label={props.kind === "agent" ? "Install an agent" : "Install a broker"}
        button={{ icon: Plus, ...button }}
        isWide
      >
        {(close) => <Loaded query={agents}>{(all) => <Install {...props} agents={all} close={close} />}</Loaded>}
      </DialogButton>
    )
  );
}

function Install(props: Props & { agents: Agent[]; close: () => void }): ReactNode {
  const { kind, suggestedName = kind === "agent" ? "agent" : "logs", folders = [], agents, close } = props;
  const [earlier] = useState(agents.map((agent) => agent.name));
  const [name, setName] = useState(freeName(suggestedName, earlier));
  const [control, setControl] = useState(location.origin);
  const [folder, setFolder] = useState("");
  const [isService, setService] = useState(true);
  const [listen, setListen] = useState("0.0.0.0:7421");
  const token = useProbe(["join-token"], () =>
    reply(api.POST("/v1/join-tokens", { body: { valid_seconds: TOKEN_SECONDS } })),
  );

  const problem = !isName(name) ? NAME_RULES.title : earlier.includes(name.trim()) ? "That name is taken." : undefined;
  const allowed = [...folders, folder.trim()].filter((it) => it !== "");
  const lacksFolder = kind === "broker" && allowed.length === 0;
  const command = (join: string) =>
    shellCommand([
      ...(isService ? ["sudo", "sqlflow", "install"] : ["sqlflow"]),
      ...[kind, "--control", control.trim(), "--name", name.trim()],
      ...(isService ? [] : ["--state-dir", `sqlflow-${name.trim()}`]),
      ...(kind === "broker" ? ["--listen", listen.trim()] : []),
      ...allowed.flatMap((it) => ["--allow", it]),
      ...["--join", join],
    ]);
  const joined = agents.filter((agent) => !earlier.includes(agent.name));
  return (
    <>
      <p className="muted">
        {kind === "agent"
          ? "An agent runs near a database. It only dials out to the control plane, and rows never pass through that."
          : "A broker runs where a database's log files are, and gives capture agents read-only access to them."}
      </p>
      <div className="fields">
        <TextField label="Name" value={name} onText={setName} problem={problem} />
        <TextField label="Control plane" value={control} onText={setControl} hint="As that machine reaches it." />
        {folders.length === 0 && (
          <TextField
            label={kind === "broker" ? "Log folder" : "Allowed folder"}
            value={folder}
            onText={setFolder}
            hint={
              kind === "broker"
                ? "Where the database writes its log files."
                : "Only if it is to use SQLite, Parquet or log files."
            }
          />
        )}
        {kind === "broker" && (
          <TextField label="Listen on" value={listen} onText={setListen} hint="Capture agents dial this port." />
        )}
      </div>
      <CheckField
        label="Install it as a systemd service"
        hint={
          isService
            ? "It gets a user of its own, and starts with the machine."
            : "It runs in that terminal, with its state in a new folder there."
        }
        checked={isService}
        onChange={() => setService(!isService)}
      />
      <Loaded query={token} waiting="Making a join token…">
        {(issued) =>
          problem || lacksFolder ? (
            <Notice tone="info">The command appears once it has a {problem ? "name" : "log folder"}.</Notice>
          ) : (
            <div>
              <CodeBlock label="Run on that machine" text={command(issued.token)} />
              <span className="hint">The token serves one join, within an hour.</span>
            </div>
          )
        }
      </Loaded>
      {joined.length === 0 && <Waiting>Waiting for it to join…</Waiting>}
      {joined.map((agent) => (
        <Joined key={agent.name} agent={agent} />
      ))}
      <footer>
        <Button tone={joined.some((it) => it.approval === "approved") ? "primary" : undefined} onClick={close}>
          Done
        </Button>
      </footer>
    </>
  );
}

export function approveAgent(name: string): Promise<unknown> {
  return reply(api.POST("/v1/agents/{name}/approve", named(name)));
}

function Joined({ agent }: { agent: Agent }): ReactNode {
  const approve = useAction(() => approveAgent(agent.name));
  if (agent.approval === "approved")
    return <Notice tone="good" title={`${agent.name} is approved and ${agent.state}`} />;
  return (
    <>
      <Notice tone="info" title={`${agent.name} has joined`}>
        <p>
          It says that it is {[...agent.host_names, ...agent.addresses].join(", ")}. Until you approve it, it gets no
          work and no secrets.
        </p>
        <Button tone="primary" icon={Check} isBusy={approve.isPending} onClick={() => approve.mutate()}>
          Approve
        </Button>
      </Notice>
      <ErrorNotice error={approve.error} />
    </>
  );
}
