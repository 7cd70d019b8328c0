import type { ReactNode } from "react";
import type { Pipeline } from "../api/types";
import { Card, Fact, Facts } from "../components/Page";
import { bytes, count, UNKNOWN } from "../lib/format";
import { RelayFacts } from "../pairing/PairingDetails";
import { PairingButton } from "../pairing/PairingPanel";

export function DetailsCard({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const { metrics, captured_by: capture, runs_on, plugins } = pipeline;
  const applyAgents = [...new Set(pipeline.targets.flatMap((target) => target.apply_on ?? []))];
  const total = (sum: number) => <span className="muted"> · {bytes(sum)} since it started</span>;
  return (
    <Card title="Details">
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
              {metrics.compression_ratio == null ? UNKNOWN : `${metrics.compression_ratio.toFixed(1)}×`}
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
