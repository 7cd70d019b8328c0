import type { Pipeline, Target } from "../api/types";

export function isFlowing({ state }: Pipeline | Target): boolean {
  return state === "loading" || state === "streaming";
}

/** The first thing that needs an operator's eye. */
export function troubleOf({ fault, link_outage, waiting, warnings }: Pipeline | Target): string | undefined {
  return fault?.message ?? (link_outage ? `the link is down: ${link_outage}` : undefined) ?? waiting ?? warnings?.[0];
}
