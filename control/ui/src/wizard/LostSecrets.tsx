import { useState, type ReactNode } from "react";
import { TextField } from "../components/Field";
import { Notice } from "../components/Notice";
import { lostSecrets, type Connection } from "../connection/connection";
import { drafts, type Draft, type StepProps } from "./draft";
import { StepForm } from "./StepForm";

export function hasLostSecrets(draft: Draft): boolean {
  return [draft.source, draft.target.connection].some((connection) => lostSecrets(connection).length > 0);
}

/** Stands in for a step that connects to the databases, after a reload. */
export function LostSecrets({ draft, back }: StepProps): ReactNode {
  const [typed, setTyped] = useState(new Map<string, string>());
  const restored = (side: string, connection: Connection): Connection => {
    const entries = lostSecrets(connection).map((name) => [name, typed.get(`${side} ${name}`) ?? ""]);
    return { ...connection, secrets: { ...connection.secrets, ...Object.fromEntries(entries) } };
  };
  const restore = () => {
    const target = { ...draft.target, connection: restored("Target", draft.target.connection) };
    drafts.set({ ...draft, source: restored("Source", draft.source), target });
  };
  const labels = [
    ...lostSecrets(draft.source).map((name) => `Source ${name}`),
    ...lostSecrets(draft.target.connection).map((name) => `Target ${name}`),
  ];
  return (
    <StepForm back={back} onNext={restore} label="Continue">
      <Notice tone="info" title="Enter the passwords again">
        <p>This browser has kept everything else, but never stores those.</p>
      </Notice>
      <div className="fields">
        {labels.map((label) => (
          <TextField
            key={label}
            label={label}
            type="password"
            autoComplete="new-password"
            required
            value={typed.get(label) ?? ""}
            onText={(text) => setTyped(new Map(typed).set(label, text))}
          />
        ))}
      </div>
    </StepForm>
  );
}
