import type { ReactNode } from "react";
import { BrokerChoice } from "../agents/BrokerChoice";
import { InstallButton } from "../agents/Install";
import { api, named, reply } from "../api/client";
import { usePipelines, useProbe } from "../api/queries";
import type { Agent, CaptureMode, Connector } from "../api/types";
import { Choices, TextField } from "../components/Field";
import { Loaded } from "../components/Loaded";
import { Notice } from "../components/Notice";
import { Disclosure } from "../components/Page";
import { agentChoices, usable } from "../connection/agentChoices";
import type { Connection } from "../connection/connection";
import { ConnectionForm, EngineChoice } from "../connection/ConnectionForm";
import { ConnectionTest, useConnectionTest } from "../connection/ConnectionTest";
import { freeName, NAME_RULES } from "../lib/names";
import type { StepProps } from "./draft";
import { wholeSource } from "./spec";
import { StepForm } from "./StepForm";

export const CAPTURE_MODES: Record<CaptureMode, { title: string; hint: string }> = {
  log: { title: "Log", hint: "Follows the database's own log of changes." },
  "log-files": { title: "Log files", hint: "Reads the log's files, on the agent or through brokers." },
  trigger: { title: "Triggers", hint: "Triggers note each change in a table." },
  none: { title: "Copy once", hint: "Loads the tables, and follows no changes." },
};

/** From the database's or the file's name. */
function nameFor({ path }: Connection): string {
  const base = path.split("/").findLast((part) => part !== "") ?? "";
  return (
    base
      .replace(/\.\w+$/, "")
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[_.-]+/, "")
      .slice(0, 50) || "pipeline"
  );
}

export function SourceStep(props: StepProps & { agents: Agent[]; connectors: Connector[] }): ReactNode {
  const { draft, edit, next, agents } = props;
  const connectors = props.connectors.filter((it) => it.capture_modes.length > 0);
  const connector = connectors.find((it) => it.name === draft.source.connector);
  const modes = connector?.capture_modes ?? [];
  const capture = modes.find((mode) => mode === draft.capture) ?? modes[0] ?? "";
  const choices = agentChoices(agents, connector);
  const runsOn = usable(choices, draft.runsOn);
  const taken = (usePipelines().data ?? []).map((it) => it.name).filter((it) => it !== draft.stored);
  const name = draft.name.trim() || freeName(nameFor(draft.source), taken);
  const test = useConnectionTest(runsOn, "source", draft.source);
  const form = { connectors, connection: draft.source, onChange: (source: Connection) => edit({ source }) };

  // A target that has been described stays on its machine: `localhost` or a path would mean another database elsewhere.
  const moveCapture = (agent: string) => {
    const { isRelayed, applyOn, connection } = draft.target;
    const machine = isRelayed ? applyOn : runsOn;
    const isPlaced = machine !== "" && connection.host + connection.path !== "";
    const place = { isRelayed: machine !== agent, applyOn: machine === agent ? "" : machine };
    edit({ runsOn: agent, target: { ...draft.target, ...(isPlaced ? place : { applyOn: "" }) } });
  };
  const goOn = () => test.thenDo(() => next({ capture, runsOn, name }));
  return (
    <StepForm onNext={goOn} isBusy={test.isPending} obstacle={runsOn === "" && "Choose an agent that can serve."}>
      <EngineChoice {...form} />
      <Choices
        label="Capture mode"
        choices={modes.map((value) => ({ value, ...CAPTURE_MODES[value] }))}
        value={capture || undefined}
        onChoose={(mode) => edit({ capture: mode })}
      />
      {choices.length > 0 && <Choices label="Runs on" choices={choices} value={runsOn} onChoose={moveCapture} />}
      <div className={usable(choices, "") === "" ? undefined : "absent"}>
        <Notice tone="info" title="A pipeline needs an agent near its source">
          <InstallButton kind="agent" suggestedName="near-source" button={{ isSmall: true }} />
        </Notice>
      </div>
      <ConnectionForm {...form} />
      <ConnectionTest test={test} />
      {capture === "log-files" && (
        <fieldset className="stack">
          <legend>Log brokers</legend>
          <p className="muted">
            Choose the preferred one first, then up to two standbys. With none, the agent reads the files on its own
            machine.
          </p>
          {test.hasPassed ? (
            <SourceBrokers {...props} draft={{ ...draft, capture, runsOn }} />
          ) : (
            <Notice tone="info">
              {draft.brokers.length > 0 && `Chosen: ${draft.brokers.join(", ")}. `}Test the connection to see which
              brokers can serve this source.
            </Notice>
          )}
          <Disclosure title="Log folder">
            <TextField
              label="Log folder"
              defaultValue={draft.logFolder}
              onBlur={(event) => edit({ logFolder: event.target.value })}
              onKeyDown={(event) => event.key === "Enter" && edit({ logFolder: event.currentTarget.value })}
              hint="Only if the files' reader finds them at another path than the server names."
            />
          </Disclosure>
        </fieldset>
      )}
      <div className="fields">
        <TextField
          label="Pipeline name"
          {...NAME_RULES}
          placeholder={name}
          value={draft.name}
          onText={(text) => edit({ name: text })}
          problem={taken.includes(name) ? "There is already a pipeline of that name." : undefined}
        />
      </div>
    </StepForm>
  );
}

function SourceBrokers({ draft, edit }: StepProps): ReactNode {
  const body = wholeSource({ ...draft, brokers: [] });
  const query = useProbe(["brokers", draft.runsOn, body], (signal) =>
    reply(api.POST("/v1/agents/{name}/list-brokers", { ...named(draft.runsOn), body, signal })),
  );
  return (
    <Loaded query={query} waiting="Asking the source for its log folder…">
      {(list) => (
        <BrokerChoice
          list={list}
          chosen={draft.brokers.filter((name) => list.brokers.some((broker) => broker.name === name))}
          onChange={(brokers) => edit({ brokers })}
          isRefreshing={query.isFetching}
          onRefresh={() => void query.refetch()}
        />
      )}
    </Loaded>
  );
}
