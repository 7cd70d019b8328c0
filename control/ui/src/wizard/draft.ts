import type { CaptureMode } from "../api/types";
import { blankConnection, withoutSecrets, type Connection } from "../connection/connection";
import { blankTarget, type TargetDraft } from "../connection/TargetFields";
import { createStore } from "../lib/store";
import type { RelayEdit } from "../pairing/useRelay";

const KEY = "sqlflow.draft";

export const STEPS = ["source", "target", "relay", "tables", "prepare", "review"] as const;
export type Step = (typeof STEPS)[number];

/** Tables and columns are named by their exact patterns. */
export interface ColumnRule {
  table: string;
  column: string;
  hiding: "" | "drop" | "hash" | "null" | "constant";
  constant: string;
  /** For values that the target's column cannot hold. */
  fitting: "" | "null" | "trim" | "text";
}

export interface Draft {
  /** The furthest step that may be shown. An edit takes it back, since later steps rest on earlier ones. */
  reached: Step;
  name: string;
  source: Connection;
  capture: CaptureMode | "";
  runsOn: string;
  brokers: string[];
  logFolder: string;
  target: TargetDraft;
  relay: RelayEdit | null;
  followsNewTables: boolean;
  excluded: string[];
  included: string[];
  rules: ColumnRule[];
  /** The pipeline that a failed start has left, which this draft may replace. */
  stored: string | null;
}

export interface StepProps {
  draft: Draft;
  edit: (change: Partial<Draft>) => void;
  /** Goes on, with what this step has settled by default. */
  next: (change?: Partial<Draft>) => void;
  back?: () => void;
}

function blankDraft(): Draft {
  return {
    reached: "source",
    name: "",
    source: blankConnection("postgres"),
    capture: "",
    runsOn: "",
    brokers: [],
    logFolder: "",
    target: blankTarget(),
    relay: null,
    followsNewTables: true,
    excluded: [],
    included: [],
    rules: [],
    stored: null,
  };
}

export function withoutDraftSecrets(draft: Draft): Draft {
  const target = { ...draft.target, connection: withoutSecrets(draft.target.connection) };
  return { ...draft, source: withoutSecrets(draft.source), target };
}

export const drafts = createStore<Draft>({
  ...blankDraft(),
  ...(JSON.parse(sessionStorage.getItem(KEY) ?? "{}") as Partial<Draft>),
});

drafts.subscribe(() => sessionStorage.setItem(KEY, JSON.stringify(withoutDraftSecrets(drafts.get()))));

export function forgetDraft(): void {
  drafts.set(blankDraft());
}
