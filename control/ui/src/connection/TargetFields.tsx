import type { ReactNode } from "react";
import { InstallButton } from "../agents/Install";
import type { Agent, Connector, ExistingRows, TargetSpec } from "../api/types";
import { Choices, SelectField } from "../components/Field";
import { Notice } from "../components/Notice";
import { agentChoices, usable } from "./agentChoices";
import { blankConnection, withUrl, type Connection } from "./connection";
import { ConnectionForm, EngineChoice } from "./ConnectionForm";

export interface TargetDraft {
  connection: Connection;
  isRelayed: boolean;
  applyOn: string;
  existingRows: ExistingRows;
}

export function blankTarget(): TargetDraft {
  return { connection: blankConnection("postgres"), isRelayed: true, applyOn: "", existingRows: "refuse" };
}

export function targetSpec(target: TargetDraft): TargetSpec {
  return {
    ...withUrl(target.connection),
    ...(target.isRelayed && { apply_on: target.applyOn }),
    ...(target.existingRows === "replace" && { existing_rows: "replace" }),
  };
}

interface Setting {
  target: TargetDraft;
  /** The capture agent. */
  runsOn: string;
  agents: Agent[];
  connectors: Connector[];
}

function placesFor({ target, runsOn, agents, connectors }: Setting) {
  const choices = agentChoices(
    agents,
    connectors.find((it) => it.name === target.connection.connector),
  );
  return { capture: choices.find((it) => it.value === runsOn), others: choices.filter((it) => it.value !== runsOn) };
}

/** The agent that would write to the target. Empty while there is none that can. */
export function applyingAgent(setting: Setting): string {
  const { capture, others } = placesFor(setting);
  if (setting.target.isRelayed) return usable(others, setting.target.applyOn);
  return capture?.obstacle === undefined ? setting.runsOn : "";
}

export function TargetFields({
  onChange,
  ...setting
}: Setting & { onChange: (target: TargetDraft) => void }): ReactNode {
  const { target, runsOn } = setting;
  const { capture, others } = placesFor(setting);
  const form = {
    connectors: setting.connectors.filter((it) => it.is_target),
    connection: target.connection,
    onChange: (connection: Connection) => onChange({ ...target, connection }),
  };
  return (
    <>
      <EngineChoice {...form} />
      <Choices
        label="Applied"
        value={target.isRelayed ? "relay" : "capture"}
        onChoose={(way) => onChange({ ...target, isRelayed: way === "relay" })}
        choices={[
          {
            value: "relay",
            title: "On an apply agent, over the relay",
            hint: "For a long or thin link: compressed, spooled at both ends, and under mutual TLS.",
          },
          {
            value: "capture",
            title: "On the capture agent",
            hint: `For a target that is close to ${runsOn}.`,
            obstacle: capture?.obstacle,
          },
        ]}
      />
      {target.isRelayed && others.length > 0 && (
        <Choices
          label="Apply agent"
          choices={others}
          value={applyingAgent(setting)}
          onChoose={(applyOn) => onChange({ ...target, applyOn })}
        />
      )}
      {target.isRelayed && (
        <div className={usable(others, "") === "" ? undefined : "absent"}>
          <Notice tone="info" title="The relay needs a second agent, near the target">
            <InstallButton kind="agent" suggestedName="near-target" button={{ isSmall: true }} />
          </Notice>
        </div>
      )}
      <ConnectionForm {...form} />
      <div className="fields">
        <SelectField
          label="If a table there has rows"
          value={target.existingRows}
          onChange={(event) =>
            onChange({ ...target, existingRows: event.target.value === "replace" ? "replace" : "refuse" })
          }
        >
          <option value="refuse">Refuse to start</option>
          <option value="replace">Delete them, and load</option>
        </SelectField>
      </div>
    </>
  );
}
