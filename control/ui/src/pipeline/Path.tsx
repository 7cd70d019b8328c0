import { Database, FileStack, Server, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import type { Agent, Pipeline, Target } from "../api/types";
import { Badge } from "../components/Badge";
import { engineOf } from "../connection/connection";
import { bytes } from "../lib/format";
import { isFlowing } from "./health";

export function applyAgentsOf({ targets }: Pipeline): string[] {
  return [...new Set(targets.flatMap((target) => target.apply_on ?? []))];
}

export function Path({ pipeline, agents }: { pipeline: Pipeline; agents: Agent[] }): ReactNode {
  const { source, broker, captured_by, targets } = pipeline;
  const isSilent = (name?: string | null) => agents.some((agent) => agent.name === name && agent.state !== "online");
  const isMoving = targets.some(isFlowing);
  return (
    <section className="card stack" aria-label="Path from source to targets">
      <div className="path">
        <div className="leg trunk">
          <Stop
            icon={Database}
            role="Source"
            name={engineOf(source)}
            detail={place(source)}
            isBottleneck={targets.some((it) => it.metrics.bottleneck === "source")}
          />
          <Way isMoving={isMoving} />
          {broker && (
            <>
              <Stop icon={FileStack} role="Log broker" name={broker} />
              <Way isMoving={isMoving} />
            </>
          )}
          <Stop
            icon={Server}
            role="Capture agent"
            name={captured_by}
            isSilent={isSilent(captured_by)}
            detail={`spool ${bytes(pipeline.metrics.capture_spool_bytes)}`}
          />
        </div>
        <div className="branches">
          {targets.map((target) => (
            <Branch
              key={target.name}
              target={target}
              isOnly={targets.length === 1}
              isSilent={isSilent(target.apply_on)}
            />
          ))}
        </div>
      </div>
      {agents.length > 0 &&
        applyAgentsOf(pipeline).map((apply) => {
          const silent = [
            isSilent(captured_by) && `capture (${captured_by})`,
            isSilent(apply) && `apply (${apply})`,
          ].filter(Boolean);
          return (
            <p key={apply} className="relay-line" role="status">
              <span className={`badge state ${silent.length > 0 ? "bad" : "good"}`}>Relay</span>
              {silent.length > 0
                ? `Not reporting: ${silent.join(" and ")}`
                : `Capture (${captured_by}) and apply (${apply}) are both reporting`}
            </p>
          );
        })}
    </section>
  );
}

/** A URL without its scheme and user. */
function place(url: string): string {
  return url.replace(/^[^:]*:(\/\/([^/]*@)?)?/, "");
}

function Branch({ target, isOnly, isSilent }: { target: Target; isOnly: boolean; isSilent: boolean }): ReactNode {
  const { metrics, apply_on, link_outage } = target;
  const isMoving = isFlowing(target);
  return (
    <div className="leg">
      {apply_on && (
        <>
          <Way
            isMoving={isMoving}
            isDown={Boolean(link_outage)}
            isBottleneck={metrics.bottleneck === "link" && !link_outage}
          >
            {link_outage ? "Relay down" : `Relay ${bytes(metrics.wire_bytes_per_second)}/s`}
          </Way>
          <Stop
            icon={Server}
            role="Apply agent"
            name={apply_on}
            isSilent={isSilent}
            detail={`spool ${bytes(metrics.apply_spool_bytes)}`}
          />
        </>
      )}
      <Way isMoving={isMoving} />
      <Stop
        icon={Database}
        role={isOnly || target.name === "target" ? "Target" : `Target ${target.name}`}
        name={engineOf(target.url)}
        detail={place(target.url)}
        isBottleneck={metrics.bottleneck === "target"}
      />
    </div>
  );
}

interface StopProps {
  icon: LucideIcon;
  role: string;
  name: string;
  detail?: string;
  isBottleneck?: boolean;
  isSilent?: boolean;
}

function Stop({ icon: Icon, role, name, detail, isBottleneck, isSilent }: StopProps): ReactNode {
  return (
    <div className={isBottleneck ? "stop bottleneck" : "stop"} role="group" aria-label={role}>
      <span className="hint">
        <Icon aria-hidden /> {role}
      </span>
      <strong title={name}>{name}</strong>
      <span className="hint" title={detail}>
        {detail}
      </span>
      {isBottleneck && <Badge tone="warn">Bottleneck</Badge>}
      {isSilent && <Badge tone="bad">Not reporting</Badge>}
    </div>
  );
}

function Way(props: { isMoving: boolean; isDown?: boolean; isBottleneck?: boolean; children?: string }): ReactNode {
  const { isMoving, isDown, isBottleneck, children } = props;
  const classes = ["way", children && "relay", isMoving && "moving", isDown && "down", isBottleneck && "bottleneck"];
  return (
    <div className={classes.filter(Boolean).join(" ")}>
      {children && <span className="hint">{children}</span>}
      {isBottleneck && <Badge tone="warn">Bottleneck</Badge>}
    </div>
  );
}
