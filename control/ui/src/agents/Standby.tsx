import type { ReactNode } from "react";
import { api, named, reply } from "../api/client";
import type { Agent } from "../api/types";
import { Action } from "../components/Action";
import { SelectField, textOf } from "../components/Field";
import { FaultNotice, Notice } from "../components/Notice";
import { whyUnusable } from "../connection/agentChoices";

const SMALL = { isSmall: true };

export function LinkStandby({ primary, agents }: { primary: string; agents: Agent[] }): ReactNode {
  const others = agents.filter((agent) => !agent.broker && agent.name !== primary);
  const link = (form: FormData) =>
    reply(api.PUT("/v1/agents/{name}/standby", { ...named(textOf(form, "standby")), body: { primary } }));
  return (
    <Action
      label="Link a standby"
      title={`Link a standby to ${primary}`}
      button={SMALL}
      confirm="Link"
      act={link}
      result={({ standby, problems }) => (
        <>
          <Notice
            tone={problems.length > 0 ? "warn" : "good"}
            title={`${standby} is linked${problems.length > 0 ? ", but could not take over yet" : ", and can take over"}`}
          />
          {problems.map((fault, place) => (
            <FaultNotice key={place} fault={fault} />
          ))}
        </>
      )}
    >
      <p>A standby runs no work of its own. It takes over all that {primary} captures, when that falls silent.</p>
      <SelectField
        label="Standby agent"
        name="standby"
        required
        hint="It must reach the same databases and apply agents."
      >
        <option value="">Choose…</option>
        {others.map((agent) => {
          // Linking again tries again what did not work.
          const why = agent.standby_for === primary ? undefined : whyUnusable(agent);
          return (
            <option key={agent.name} value={agent.name} disabled={why !== undefined}>
              {why ? `${agent.name}: ${why}` : agent.name}
            </option>
          );
        })}
      </SelectField>
    </Action>
  );
}

export function UnlinkStandby({ standby, label }: { standby: string; label: string }): ReactNode {
  return (
    <Action
      label={label}
      title={`Unlink the standby ${standby}?`}
      button={SMALL}
      confirm="Unlink"
      act={() => reply(api.DELETE("/v1/agents/{name}/standby", named(standby)))}
      done={`${standby} is no longer a standby.`}
    >
      <p>All pipelines of its primary lose their standby. Those that it has taken over become its own.</p>
    </Action>
  );
}

export function HandBack({ standby }: { standby: string }): ReactNode {
  return (
    <Action
      label="Hand back"
      title={`Hand back from ${standby}?`}
      button={SMALL}
      confirm="Hand back"
      act={() => reply(api.POST("/v1/agents/{name}/standby/hand-back", named(standby)))}
      done="The primary captures again."
    >
      <p>All that it has taken over returns to its primary, with no reload.</p>
    </Action>
  );
}
