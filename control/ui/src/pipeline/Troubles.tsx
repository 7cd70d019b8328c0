import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import type { Pipeline, Target } from "../api/types";
import { Action } from "../components/Action";
import { FaultNotice, Message, Notice } from "../components/Notice";
import { bytes, duration } from "../lib/format";

export function Troubles({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const held = pipeline.metrics.source_log_bytes;
  return (
    <>
      {pipeline.targets.map((target) => (
        <TargetTroubles key={target.name} pipeline={pipeline} target={target} />
      ))}
      {pipeline.rolled_back && (
        <FaultNotice tone="warn" title="A plugin's upgrade was rolled back" fault={pipeline.rolled_back} />
      )}
      {pipeline.state === "paused" && (
        <Notice tone="info" title="Paused">
          <p>
            The source keeps its changes for this pipeline until it is started or deleted
            {held != null && `: ${bytes(held)} so far`}.
          </p>
        </Notice>
      )}
    </>
  );
}

function TargetTroubles({ pipeline, target }: { pipeline: Pipeline; target: Target }): ReactNode {
  const { fault, state, link_outage, waiting, warnings = [] } = target;
  const about = (title: string) => (pipeline.targets.length > 1 ? `${title} (${target.name})` : title);
  return (
    <>
      {fault && (
        <FaultNotice
          fault={fault}
          tone={state === "failed" ? "bad" : "warn"}
          title={about(state === "failed" ? "Stopped by a fault" : "Interrupted by a fault")}
        >
          {target.next_restart_seconds != null && (
            <p aria-live="off">Next restart in {duration(target.next_restart_seconds)} at the latest.</p>
          )}
          {state === "failed" && fault.code !== "cut-over" && (
            <p>It does not restart by itself. Mend the cause, then choose Start.</p>
          )}
          {fault.message.includes(", row (") && <SetAside name={pipeline.name} target={target.name} />}
        </FaultNotice>
      )}
      {link_outage && (
        <Notice tone="warn" title={about("The link is down")}>
          <Message text={link_outage} />
          <p className="muted">Capture goes on into its spool, and dials again every few seconds. Nothing is lost.</p>
        </Notice>
      )}
      {[...(waiting ? [waiting] : []), ...warnings].map((warning, place) => (
        <Notice key={place} tone="warn" title={about("Warning")}>
          <Message text={warning} />
        </Notice>
      ))}
    </>
  );
}

function SetAside({ name, target }: { name: string; target: string }): ReactNode {
  return (
    <Action
      label="Set the row aside"
      button={{ isSmall: true }}
      confirm="Set it aside"
      isDangerous
      act={() => reply(api.POST("/v1/pipelines/{name}/skip", { params: { path: { name }, query: { target } } }))}
      done="The row is set aside."
    >
      <p>
        The pipeline goes on without this row's changes, on record. Once the target can take the row, a repair brings it
        back.
      </p>
    </Action>
  );
}
