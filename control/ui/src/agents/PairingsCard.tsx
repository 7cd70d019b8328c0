import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import { useLive } from "../api/queries";
import type { Pairing } from "../api/types";
import { Action } from "../components/Action";
import { StateBadge } from "../components/Badge";
import { Card } from "../components/Page";
import { Table } from "../components/Table";
import { matches } from "../lib/names";
import { endpointOf } from "../pairing/PairingDetails";
import { PairingButton } from "../pairing/PairingPanel";
import { PipelineLinks } from "../pipelines/PipelineLinks";

function way({ capture, apply }: Pairing): string {
  return `${capture} → ${apply}`;
}

export function PairingsCard({ search }: { search: string }): ReactNode {
  const all = useLive(["pairings"], () => reply(api.GET("/v1/pairings"))).data ?? [];
  const pairings = all.filter((pairing) => matches(way(pairing), search));
  if (pairings.length === 0) return null;
  return (
    <Card title="Relay pairings">
      <Table
        label="Pairings"
        rows={pairings}
        keyOf={way}
        columns={[
          { title: "Agents", cell: (pairing) => <strong>{way(pairing)}</strong> },
          { title: "State", cell: (pairing) => <StateBadge state={pairing.state} /> },
          { title: "Endpoint", cell: (pairing) => <span className="mono">{endpointOf(pairing)}</span> },
          { title: "Pipelines", cell: (pairing) => <PipelineLinks names={pairing.pipelines} /> },
          { title: "Actions", kind: "actions", cell: (pairing) => <Actions pairing={pairing} /> },
        ]}
      />
    </Card>
  );
}

function Actions({ pairing }: { pairing: Pairing }): ReactNode {
  const path = { capture: pairing.capture, apply: pairing.apply };
  return (
    <>
      <PairingButton label="Details" {...path} />
      {pairing.pipelines.length === 0 && (
        <Action
          label="Unpair"
          title={`Unpair ${way(pairing)}?`}
          button={{ isSmall: true }}
          confirm="Unpair"
          act={() => reply(api.DELETE("/v1/pairings/{capture}/{apply}", { params: { path } }))}
          done="They are unpaired."
        >
          <p>No pipeline uses this pairing. Each agent stops trusting the other's key.</p>
        </Action>
      )}
    </>
  );
}
