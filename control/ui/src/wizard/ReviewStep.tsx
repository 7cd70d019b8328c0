import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";
import { api, named, refuse, reply } from "../api/client";
import { useAction, usePipelines } from "../api/queries";
import { CodeBlock } from "../components/Code";
import { ErrorNotice, Notice } from "../components/Notice";
import { Fact, Facts } from "../components/Page";
import { urlOf, withoutSecrets } from "../connection/connection";
import { counted } from "../lib/format";
import { RelayFacts } from "../pairing/PairingDetails";
import { keepFile } from "../pipeline/keptFile";
import { announce } from "../shell/Toasts";
import { drafts, forgetDraft, type StepProps } from "./draft";
import { CAPTURE_MODES } from "./SourceStep";
import { activeRules, specOf, tomlOf } from "./spec";
import { StepForm } from "./StepForm";

export function ReviewStep({ draft, back }: StepProps): ReactNode {
  const [, navigate] = useLocation();
  const { name, target } = draft;
  const stored = usePipelines().data?.find((it) => it.name === draft.stored)?.name;
  const create = useAction(async () => {
    // The same call would change that pipeline, and remove its targets.
    if (draft.stored !== name && (await reply(api.GET("/v1/pipelines"))).some((it) => it.name === name)) {
      refuse("name-taken", `there is already a pipeline named ${name}; give this one another name in the first step`);
    }
    drafts.set({ ...draft, stored: name });
    await reply(api.PUT("/v1/pipelines/{name}", { ...named(name), body: specOf(draft) }));
    keepFile(name, tomlOf(draft));
    announce(`${name} has started.`);
    // Before the draft is gone, or the wizard would return to its first step.
    if (location.hash === "#/new/review") navigate(`/pipelines/${name}`, { replace: true });
    forgetDraft();
  });
  const hidden = activeRules(draft).filter((rule) => rule.hiding !== "");
  const dropped = hidden.filter((rule) => rule.hiding === "drop").length;
  return (
    <StepForm back={back} onNext={() => create.mutate()} label="Create and start" isBusy={create.isPending}>
      <div className="columns">
        <Facts>
          <Fact name="Name">{name}</Fact>
          <Fact name="Source">
            <span className="mono">{urlOf(withoutSecrets(draft.source))}</span>
          </Fact>
          <Fact name="Capture mode">{draft.capture && CAPTURE_MODES[draft.capture].title}</Fact>
          {draft.capture === "log-files" && <Fact name="Log brokers">{draft.brokers.join(", ") || "None"}</Fact>}
          <Fact name="Capture agent">{draft.runsOn}</Fact>
          {target.isRelayed ? (
            <RelayFacts capture={draft.runsOn} apply={target.applyOn} />
          ) : (
            <Fact name="Apply agent">The capture agent</Fact>
          )}
          <Fact name="Target">
            <span className="mono">{urlOf(withoutSecrets(target.connection))}</span>
          </Fact>
          <Fact name="Tables">
            {counted(draft.included.length, "table")}
            {draft.followsNewTables && draft.capture !== "none" && ", and any that are created later"}
          </Fact>
          <Fact name="Hidden columns">
            {hidden.length > 0 ? `${hidden.length - dropped} masked, ${dropped} dropped` : "None"}
          </Fact>
        </Facts>
        <div>
          <CodeBlock label={`${name}.toml`} text={tomlOf(draft)} />
          <span className="hint">Keep this file: changing the tables or the rules later takes it.</span>
        </div>
      </div>
      {target.existingRows === "replace" && (
        <Notice tone="warn" title="Rows that these tables already have on the target will be deleted" />
      )}
      <ErrorNotice error={create.error} title="The pipeline has not started" />
      {stored && !create.isPending && (
        <Notice tone={stored === name ? "info" : "warn"} title={`An earlier try has left the pipeline ${stored}`}>
          <p>
            {stored === name ? "Trying again replaces it. " : "Under this new name, that one stays. "}
            You can delete it on <Link href={`/pipelines/${stored}`}>its page</Link>, and this draft is kept.
          </p>
        </Notice>
      )}
    </StepForm>
  );
}
