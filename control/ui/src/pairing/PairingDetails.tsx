import type { ReactNode } from "react";
import { usePairing } from "../api/queries";
import type { Pairing } from "../api/types";
import { Badge, StateBadge } from "../components/Badge";
import { Fact, Facts } from "../components/Page";
import { endpoint, UNKNOWN } from "../lib/format";

export function PairingDetails({ pairing }: { pairing: Pairing }): ReactNode {
  const identity = (key: string | undefined) => (key ? <span className="mono">{key}</span> : "Not pinned yet");
  return (
    <Facts>
      <Fact name="Pairing state">
        <StateBadge state={pairing.state} />
      </Fact>
      <Fact name="Firewall rule">{pairing.firewall.text}</Fact>
      <Fact name="Addresses tried">
        <ul className="plain">
          {pairing.candidates.map((host) => {
            const dial = pairing.dials.find((it) => it.host === host);
            return (
              <li key={host}>
                <span className="mono">{endpoint(host, pairing.dial_port)}</span>{" "}
                {dial?.has_answered ? (
                  <Badge tone="good">answered</Badge>
                ) : (
                  <Badge tone={dial?.failure ? "bad" : "plain"}>
                    {dial?.failure?.code ?? (dial ? "not needed" : "not tried")}
                  </Badge>
                )}
                <span className="hint">{dial?.failure?.message}</span>
              </li>
            );
          })}
        </ul>
      </Fact>
      <Fact name={`Identity of ${pairing.capture}`}>{identity(pairing.pins?.capture)}</Fact>
      <Fact name={`Identity of ${pairing.apply}`}>{identity(pairing.pins?.apply)}</Fact>
    </Facts>
  );
}

export function endpointOf(pairing: Pairing | undefined): string {
  return pairing?.endpoint ? endpoint(pairing.endpoint, pairing.dial_port) : UNKNOWN;
}

/** The relay's rows in a list of facts. */
export function RelayFacts({
  capture,
  apply,
  manage,
}: {
  capture: string;
  apply: string;
  manage?: ReactNode;
}): ReactNode {
  const pairing = usePairing(capture, apply).data;
  return (
    <>
      <Fact name="Apply agent">{apply}</Fact>
      <Fact name="Relay endpoint">
        <span className="mono">{endpointOf(pairing)}</span>
        {pairing?.bandwidth && `, capped at ${pairing.bandwidth}`}
      </Fact>
      <Fact name="Pairing">
        <span className="row">
          {pairing && <StateBadge state={pairing.state} />}
          {manage}
        </span>
      </Fact>
      <Fact name="Security">{pairing?.pins ? "Mutual TLS, with both keys pinned" : "No keys are pinned"}</Fact>
    </>
  );
}
