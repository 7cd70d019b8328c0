import type { ReactNode } from "react";
import { PairingPanel } from "../pairing/PairingPanel";
import { useRelay } from "../pairing/useRelay";
import type { StepProps } from "./draft";
import { StepForm } from "./StepForm";

export function RelayStep({ draft, edit, next, back }: StepProps): ReactNode {
  const [capture, apply] = [draft.runsOn, draft.target.applyOn];
  const relay = useRelay({
    capture,
    apply,
    startsItself: true,
    edit: draft.relay,
    onEdit: (it) => edit({ relay: it }),
  });
  return (
    <>
      <p className="muted">
        Each agent pins the other's key, and {capture} proves the way to {apply} with a real dial.
      </p>
      <PairingPanel relay={relay} />
      <StepForm back={back} onNext={() => next()} obstacle={!relay.isVerified && "Next needs a verified pairing."} />
    </>
  );
}
