import type { ReactNode } from "react";
import type { Agent, Pairing, Pipeline } from "../api/types";
import { words } from "../lib/format";

export type Tone = "good" | "info" | "warn" | "bad" | "plain";
type State = Pipeline["state"] | Agent["state"] | Agent["approval"] | Pairing["state"];

const TONES: Record<State, Tone> = {
  starting: "info",
  loading: "info",
  streaming: "good",
  paused: "plain",
  restarting: "warn",
  failed: "bad",
  finished: "good",
  online: "good",
  stale: "warn",
  offline: "bad",
  pending: "warn",
  approved: "good",
  revoked: "plain",
  "not-paired": "plain",
  "awaiting-identity": "info",
  ready: "warn",
  verifying: "info",
  verified: "good",
};

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function StateBadge({ state }: { state: State }): ReactNode {
  return <span className={`badge state ${TONES[state]}`}>{words(state)}</span>;
}

export function Meter({ label, value, most }: { label: string; value: number; most: number }): ReactNode {
  // An estimate may be too low, and a full bar would say that it is done.
  return <progress aria-label={label} value={Math.min(value / Math.max(most, 1), 0.99)} />;
}
