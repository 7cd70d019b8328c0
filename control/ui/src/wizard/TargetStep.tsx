import type { ReactNode } from "react";
import type { Agent, Connector } from "../api/types";
import { ConnectionTest, useConnectionTest } from "../connection/ConnectionTest";
import { applyingAgent, TargetFields } from "../connection/TargetFields";
import type { StepProps } from "./draft";
import { StepForm } from "./StepForm";

export function TargetStep(props: StepProps & { agents: Agent[]; connectors: Connector[] }): ReactNode {
  const { draft, edit, next, back, agents, connectors } = props;
  const setting = { target: draft.target, runsOn: draft.runsOn, agents, connectors };
  const agent = applyingAgent(setting);
  const test = useConnectionTest(agent, "target", draft.target.connection);
  const goOn = () =>
    test.thenDo(() => next({ target: { ...draft.target, applyOn: draft.target.isRelayed ? agent : "" } }));
  return (
    <StepForm
      back={back}
      onNext={goOn}
      isBusy={test.isPending}
      obstacle={agent === "" && "Choose an agent that can serve."}
    >
      <TargetFields {...setting} onChange={(target) => edit({ target })} />
      <ConnectionTest test={test} />
    </StepForm>
  );
}
