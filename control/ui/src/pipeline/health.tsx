import type { ReactNode } from "react";
import type { Pipeline, Target } from "../api/types";
import { Badge, StateBadge } from "../components/Badge";

function isUnderWay(state: Pipeline["state"]): boolean {
  return state === "loading" || state === "streaming";
}

export function isFlowing({ state, link_outage }: Pipeline | Target): boolean {
  return isUnderWay(state) && !link_outage;
}

/** The first thing that needs an operator's eye. */
export function troubleOf({ fault, link_outage, waiting, warnings }: Pipeline | Target): string | undefined {
  const outage = link_outage ? `the link is down: ${link_outage}` : undefined;
  return (fault?.message ?? outage ?? waiting ?? warnings?.[0])?.replaceAll("`", "");
}

/** It is not known while any target's is not, however well the others do. */
export function lagOf({ targets, metrics }: Pipeline): number | undefined {
  return targets.every((target) => target.metrics.lag_seconds != null) ? (metrics.lag_seconds ?? undefined) : undefined;
}

/** An outage is no fault and keeps the state, but nothing arrives. */
export function HealthBadge({ of: { state, link_outage, is_cut_over } }: { of: Pipeline | Target }): ReactNode {
  if (isUnderWay(state) && link_outage) return <span className="badge state warn">Link down</span>;
  if (isUnderWay(state) && is_cut_over) return <Badge tone="info">Cut over</Badge>;
  return <StateBadge state={state} />;
}
