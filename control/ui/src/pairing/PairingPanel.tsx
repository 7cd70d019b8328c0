import { Link2, RefreshCw } from "lucide-react";
import { useState, type ReactNode } from "react";
import { useIsAdmin } from "../api/queries";
import type { Fault, Pairing } from "../api/types";
import { Button, Spinner } from "../components/Button";
import { DialogButton } from "../components/Dialog";
import { TextField } from "../components/Field";
import { Loaded } from "../components/Loaded";
import { Message, Notice } from "../components/Notice";
import { Disclosure } from "../components/Page";
import { endpoint } from "../lib/format";
import { PairingDetails } from "./PairingDetails";
import { useRelay, type Relay, type RelayEdit } from "./useRelay";

export function PairingPanel({ relay }: { relay: Relay }): ReactNode {
  const isAdmin = useIsAdmin();
  return (
    <Loaded query={relay.query}>
      {(pairing) => (
        <>
          <Status relay={relay} pairing={pairing} />
          {isAdmin && <Controls relay={relay} pairing={pairing} />}
          <Disclosure title="Details">
            <PairingDetails pairing={pairing} />
          </Disclosure>
        </>
      )}
    </Loaded>
  );
}

function Status({ relay, pairing }: { relay: Relay; pairing: Pairing }): ReactNode {
  const way = `${pairing.capture} → ${pairing.apply}`;
  if (relay.isBusy) {
    return (
      <div className="notice info" role="status">
        <Spinner />
        <div>
          <strong>{way}: Pair &amp; verify is under way…</strong>
          <p>A port that does not answer is tried for 30 seconds, so you can open it now. {pairing.firewall.text}</p>
        </div>
      </div>
    );
  }
  if (relay.failure) {
    return (
      <Notice tone="bad" title={`${way}: Failed at ${relay.failure.code}`}>
        <Message text={relay.failure.message.replace(/^pairing failed at step \w+:\s*/, "").replaceAll("\n  ", "\n")} />
        <Message text={advice(relay.failure, pairing)} />
      </Notice>
    );
  }
  if (pairing.state !== "verified") return <Notice tone="warn" title={`${way}: Not verified yet`} />;
  return (
    <Notice tone="good" title={`${way}: Verified`}>
      <p>{endpoint(pairing.endpoint ?? "", pairing.dial_port)} answers under mutual TLS, with both keys pinned.</p>
    </Notice>
  );
}

/** The server's own advice names commands, where this page has buttons. */
function advice(fault: Fault, { capture, apply, firewall }: Pairing): string {
  switch (fault.code) {
    case "dns":
      return `Give a relay host that the machine of ${capture} resolves, or an address. Then choose Re-pair & verify.`;
    case "tcp":
      return `${firewall.text} Then choose Verify dial. Behind a NAT, give its address and the forwarded port, and re-pair.`;
    case "tls":
      return `Check that the host and the port lead to ${apply}, with no proxy that ends TLS in between, and that both agents run the same version.`;
    case "identity":
      return "If that agent's key was replaced on purpose, choose Re-pair & verify. Otherwise the address leads to another agent.";
    case "listen":
      return `Free that port on the machine of ${apply} and choose Verify dial, or give another relay port and re-pair.`;
    default:
      return fault.advice ?? "";
  }
}

function Controls({ relay, pairing }: { relay: Relay; pairing: Pairing }): ReactNode {
  const { address, edit } = relay;
  const port = { type: "number", min: 1, max: 65535 };
  const isNew = pairing.state === "not-paired";
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        relay.pair();
      }}
    >
      <div className="fields three">
        <TextField
          label="Relay host"
          placeholder={pairing.endpoint ?? pairing.candidates[0]}
          hint="Dialed first, before the agent's own names and addresses."
          value={address.host}
          onText={(host) => edit({ host })}
        />
        <TextField
          label="Relay port"
          {...port}
          required
          hint={`${pairing.apply} listens on it.`}
          value={address.port}
          onText={(text) => edit({ port: text })}
        />
        <TextField
          label="Forwarded port"
          {...port}
          hint="Only behind a NAT or a tunnel: the port to dial."
          value={address.dialPort}
          onText={(dialPort) => edit({ dialPort })}
        />
      </div>
      <div className="row">
        <Button type="submit" icon={Link2} tone={relay.isEdited ? "primary" : undefined}>
          {isNew ? "Pair & verify" : "Re-pair & verify"}
        </Button>
        <Button icon={RefreshCw} disabled={isNew} onClick={relay.verify}>
          Verify dial
        </Button>
        {relay.isEdited && !relay.isBusy && <span className="muted">Your changes count once you pair with them.</span>}
      </div>
    </form>
  );
}

interface Agents {
  capture: string;
  apply: string;
}

export function PairingButton({ label, ...agents }: Agents & { label: string }): ReactNode {
  return (
    <DialogButton label={label} title="Relay pairing" button={{ isSmall: true }} isWide>
      {() => <StandingPairing {...agents} />}
    </DialogButton>
  );
}

function StandingPairing(agents: Agents): ReactNode {
  const [edit, onEdit] = useState<RelayEdit | null>(null);
  return <PairingPanel relay={useRelay({ ...agents, startsItself: false, edit, onEdit })} />;
}
