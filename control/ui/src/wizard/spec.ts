import { stringify } from "smol-toml";
import { api, named, reply } from "../api/client";
import type { Checkup, PipelineSpec, SourceSpec } from "../api/types";
import { lostSecrets, withUrl } from "../connection/connection";
import { targetSpec } from "../connection/TargetFields";
import { withoutDraftSecrets, type ColumnRule, type Draft } from "./draft";

/** With every table, and no rules. */
export function wholeSource(draft: Draft): SourceSpec {
  const readsFiles = draft.capture === "log-files";
  return {
    ...withUrl(draft.source),
    ...(draft.capture && { capture: draft.capture }),
    ...(readsFiles && draft.brokers.length > 0 && { brokers: draft.brokers }),
    ...(readsFiles && draft.logFolder.trim() && { log_folder: draft.logFolder.trim() }),
  };
}

export function activeRules(draft: Draft): ColumnRule[] {
  const excluded = new Set(draft.excluded);
  return draft.rules.filter((rule) => !excluded.has(rule.table));
}

export function specOf(draft: Draft): PipelineSpec {
  const rules = activeRules(draft);
  const kept = rules.filter((rule) => rule.hiding !== "drop");
  const byColumn = <T>(chosen: ColumnRule[], value: (rule: ColumnRule) => T | false) =>
    Object.fromEntries(chosen.flatMap((rule) => (value(rule) ? [[rule.column, value(rule) as T]] : [])));
  const source = {
    ...(draft.followsNewTables ? { exclude_tables: draft.excluded } : { tables: draft.included }),
    drop_columns: rules.filter((rule) => rule.hiding === "drop").map((rule) => rule.column),
    mask: byColumn(kept, ({ hiding, constant }) =>
      hiding === "constant" ? { constant } : (hiding === "hash" || hiding === "null") && hiding,
    ),
  };
  const target = {
    unfit: byColumn(kept, ({ fitting }) => (fitting === "null" || fitting === "trim") && fitting),
    types: byColumn(kept, ({ fitting }) => fitting === "text" && fitting),
  };
  return {
    name: draft.name,
    runs_on: draft.runsOn,
    source: { ...wholeSource(draft), ...withoutEmpty(source) },
    targets: [{ ...targetSpec(draft.target), ...withoutEmpty(target) }],
  };
}

function withoutEmpty<T extends object>(keys: T): Partial<T> {
  return Object.fromEntries(Object.entries(keys).filter(([, value]) => Object.keys(value).length > 0)) as Partial<T>;
}

/** The pipeline file, which has no password. */
export function tomlOf(draft: Draft): string {
  const shown = withoutDraftSecrets(draft);
  const { targets, ...rest } = specOf(shown);
  const lacksSecrets = lostSecrets(shown.source).length + lostSecrets(shown.target.connection).length > 0;
  const note = "# Passwords are left out. Put them in the URLs, or name a file on the agent with password_secret.\n";
  return `${lacksSecrets ? note : ""}${stringify({ ...rest, target: targets }).trim()}\n`;
}

export function check(spec: PipelineSpec, signal: AbortSignal): Promise<Checkup> {
  return reply(api.POST("/v1/pipelines/{name}/check", { ...named(spec.name), body: spec, signal }));
}
