import type { Agent, Connector } from "../api/types";
import type { Choice } from "../components/Field";
import { own } from "../lib/names";

export function whyUnusable(agent: Agent): string | undefined {
  if (agent.approval === "revoked") return "It is revoked.";
  if (agent.approval === "pending") return "It awaits approval, under Agents.";
  if (agent.standby_for) return `It is the standby of ${agent.standby_for}.`;
  if (agent.state !== "online") return `It is ${agent.state}.`;
  return undefined;
}

/** Every agent, with why it cannot serve this connector if it cannot. */
export function agentChoices(agents: Agent[], connector: Connector | undefined): Choice<string>[] {
  return agents
    .filter((agent) => !agent.broker)
    .map((agent) => ({
      value: agent.name,
      title: agent.name,
      hint: agent.host_names[0] ?? agent.addresses[0],
      obstacle: whyUnusable(agent) ?? own(connector?.obstacles ?? {}, agent.name),
    }));
}

/** What was chosen, or with no choice yet the first that can serve. Empty if there is none. */
export function usable(choices: Choice<string>[], chosen: string): string {
  const able = choices.filter((choice) => choice.obstacle === undefined);
  return able.find((choice) => chosen === "" || choice.value === chosen)?.value ?? "";
}
