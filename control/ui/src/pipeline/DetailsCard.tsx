import type { ReactNode } from "react";
import type { Pipeline } from "../api/types";
import { CodeBlock } from "../components/Code";
import { DialogButton } from "../components/Dialog";
import { Message, Notice } from "../components/Notice";
import { Card, Fact, Facts } from "../components/Page";
import { bytes, count, UNKNOWN } from "../lib/format";
import { RelayFacts } from "../pairing/PairingDetails";
import { PairingButton } from "../pairing/PairingPanel";
import { keptFile } from "./keptFile";
import { applyAgentsOf } from "./Path";

export function DetailsCard({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const { metrics, captured_by: capture, runs_on, plugins } = pipeline;
  const applyAgents = applyAgentsOf(pipeline);
  // With no rows on their way, the rates are only those of heartbeats.
  const ratio =
    metrics.rows_per_second > 0
      ? metrics.compression_ratio
      : metrics.wire_bytes && metrics.payload_bytes / metrics.wire_bytes;
  const file = keptFile(pipeline.name);
  const total = (sum: number) => <span className="muted"> · {bytes(sum)} since it started</span>;
  return (
    <Card
      title="Details"
      actions={
        file && (
          <DialogButton label="Pipeline file" button={{ isSmall: true }} isWide>
            {() => (
              <>
                <Notice tone="info">
                  <Message text="This is how this browser has created it. To change the pipeline, edit the file and run `sqlflow pipeline apply`. First add any later changes: a target that the file lacks is removed." />
                </Notice>
                <CodeBlock label={`${pipeline.name}.toml`} text={file} />
              </>
            )}
          </DialogButton>
        )
      }
    >
      <Facts>
        <Fact name="Source">
          <span className="mono">{pipeline.source}</span>
        </Fact>
        <Fact name="Changes applied">{count(metrics.changes_applied)}</Fact>
        {applyAgents.length > 0 && (
          <>
            <Fact name="Serialized payload">
              {bytes(metrics.payload_bytes_per_second)}/s{total(metrics.payload_bytes)}
            </Fact>
            <Fact name="Wire rate">
              {bytes(metrics.wire_bytes_per_second)}/s{total(metrics.wire_bytes)}
            </Fact>
            <Fact name="Compression ratio">
              {ratio ? `${ratio.toFixed(1)}×` : UNKNOWN}
              {metrics.compression_level != null && (
                <span className="muted"> · zstd level {metrics.compression_level}</span>
              )}
            </Fact>
          </>
        )}
        <Fact name="Spools">
          {bytes(metrics.capture_spool_bytes)} at capture, {bytes(metrics.apply_spool_bytes)} at apply
        </Fact>
        <Fact name="Source log held">{bytes(metrics.source_log_bytes)}</Fact>
        {plugins.length > 0 && (
          <Fact name="Plugins">{plugins.map((pin) => `${pin.name} ${pin.version}`).join(", ")}</Fact>
        )}
        <Fact name="Capture agent">{capture === runs_on ? capture : `${capture}, in place of ${runs_on}`}</Fact>
        {applyAgents.length === 0 && <Fact name="Apply agent">The capture agent, with no relay</Fact>}
        {applyAgents.map((apply) => (
          <RelayFacts
            key={apply}
            capture={capture}
            apply={apply}
            manage={<PairingButton label="Details" capture={capture} apply={apply} />}
          />
        ))}
      </Facts>
    </Card>
  );
}
