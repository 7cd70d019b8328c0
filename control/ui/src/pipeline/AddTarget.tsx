import { useId, useState, type ReactNode } from "react";
import { api, named, refuse, reply } from "../api/client";
import { useAction, useConnectors } from "../api/queries";
import type { Agent, Pipeline } from "../api/types";
import { Button } from "../components/Button";
import { TextField } from "../components/Field";
import { ErrorNotice } from "../components/Notice";
import { ConnectionTest, useConnectionTest } from "../connection/ConnectionTest";
import { applyingAgent, blankTarget, TargetFields, targetSpec } from "../connection/TargetFields";
import { freeName, NAME_RULES } from "../lib/names";
import { PairingPanel } from "../pairing/PairingPanel";
import { useRelay, type RelayEdit } from "../pairing/useRelay";
import { announce } from "../shell/Toasts";

export function AddTarget({
  pipeline,
  agents,
  close,
}: {
  pipeline: Pipeline;
  agents: Agent[];
  close: () => void;
}): ReactNode {
  const form = useId();
  const [name, setName] = useState(
    freeName(
      "target",
      pipeline.targets.map((it) => it.name),
    ),
  );
  // It begins with an agent that is paired already, so that merely opening this pairs with no other.
  const paired = pipeline.targets.find((it) => it.apply_on)?.apply_on;
  const [target, setTarget] = useState({ ...blankTarget(), isRelayed: Boolean(paired), applyOn: paired ?? "" });
  /** A failed start leaves the target in place, and another try may then replace it. */
  const [tried, setTried] = useState<string>();
  const setting = { target, runsOn: pipeline.captured_by, agents, connectors: useConnectors().data ?? [] };
  const agent = applyingAgent(setting);
  const test = useConnectionTest(agent, "target", target.connection);

  const add = useAction(async () => {
    const path = { name: pipeline.name, target: name.trim() };
    const { targets } = await reply(api.GET("/v1/pipelines/{name}", named(pipeline.name)));
    // The same call would change that target.
    if (path.target !== tried && targets.some((it) => it.name === path.target)) {
      refuse("name-taken", `there is already a target named ${path.target}`);
    }
    setTried(path.target);
    const body = targetSpec({ ...target, applyOn: agent });
    await reply(api.PUT("/v1/pipelines/{name}/targets/{target}", { params: { path }, body }));
    announce(`${path.target} is added, and loads while the others go on.`);
    close();
  });
  const ending = (isReady: boolean) => (
    <>
      <ErrorNotice error={add.error} />
      <footer>
        <Button onClick={close}>Cancel</Button>
        <Button type="submit" form={form} tone="primary" disabled={!isReady} isBusy={add.isPending || test.isPending}>
          Add target
        </Button>
      </footer>
    </>
  );
  return (
    <>
      <form
        id={form}
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          test.thenDo(() => add.mutate());
        }}
      >
        <div className="fields">
          <TextField label="Target name" required {...NAME_RULES} value={name} onText={setName} />
        </div>
        <TargetFields {...setting} onChange={setTarget} />
        <ConnectionTest test={test} />
      </form>
      {target.isRelayed && agent !== "" ? (
        <Paired key={agent} capture={pipeline.captured_by} apply={agent}>
          {ending}
        </Paired>
      ) : (
        ending(agent !== "")
      )}
    </>
  );
}

function Paired(props: { capture: string; apply: string; children: (isVerified: boolean) => ReactNode }): ReactNode {
  const [edit, onEdit] = useState<RelayEdit | null>(null);
  const relay = useRelay({ capture: props.capture, apply: props.apply, startsItself: true, edit, onEdit });
  return (
    <>
      <h3>Pair the relay</h3>
      <PairingPanel relay={relay} />
      {props.children(relay.isVerified)}
    </>
  );
}
