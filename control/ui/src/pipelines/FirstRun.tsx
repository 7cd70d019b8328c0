import { ArrowRight, Check } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { AddUser } from "../access/UsersPage";
import { InstallButton } from "../agents/Install";
import { useAgents, useCaller } from "../api/queries";
import { Loaded } from "../components/Loaded";
import { Notice } from "../components/Notice";
import { Card, Page } from "../components/Page";

export function FirstRun(): ReactNode {
  const isToken = useCaller().data?.is_user === false;
  return (
    <Page title="Welcome to SQLFlow" lead="Three steps lead to a database that is loaded, and then kept in step.">
      <Loaded query={useAgents()}>
        {(all) => {
          const agents = all.filter((agent) => !agent.broker && agent.approval === "approved");
          const pending = all.filter((agent) => agent.approval === "pending").map((agent) => agent.name);
          const nearSource = agents.find((agent) => !agent.name.includes("target"))?.name;
          const nearTarget = agents.find((agent) => agent.name !== nearSource)?.name;
          const install = (name: string, isNext: boolean) => (
            <InstallButton kind="agent" suggestedName={name} button={{ tone: isNext ? "primary" : undefined }} />
          );
          return (
            <>
              <ol className="card first-steps">
                <Step title="Install an agent near the source" done={nearSource} action={install("near-source", true)}>
                  It reads the source's changes, and compresses them for the way.
                </Step>
                <Step
                  title="Install one near the target"
                  done={nearTarget}
                  action={install("near-target", nearSource !== undefined)}
                >
                  It applies what comes over the relay. If both databases are close together, one agent is enough.
                </Step>
                <Step
                  title="Create a pipeline"
                  action={
                    agents.length > 0 && (
                      <Link href="/new" className={agents.length > 1 ? "button primary" : "button"}>
                        New pipeline <ArrowRight aria-hidden />
                      </Link>
                    )
                  }
                >
                  Choose the databases and the tables, and see the SQL before any of it runs.
                </Step>
              </ol>
              {pending.length > 0 && (
                <Notice tone="warn" title={`Awaiting approval: ${pending.join(", ")}`}>
                  <Link href="/agents">Review under Agents</Link>
                </Notice>
              )}
            </>
          );
        }}
      </Loaded>
      {isToken && (
        <Card
          title="You are signed in with a token"
          lead="Add a user, to sign in with a password from now on."
          actions={<AddUser role="admin" />}
        />
      )}
    </Page>
  );
}

function Step(props: { title: string; done?: string; action: ReactNode; children: string }): ReactNode {
  return (
    <li className={props.done ? "done" : undefined}>
      <span className="step-mark">{props.done && <Check aria-label="Done" />}</span>
      <div>
        <h2>{props.title}</h2>
        <p className="muted">{props.done ? `${props.done} is approved.` : props.children}</p>
      </div>
      <div className={props.done ? "absent" : undefined}>{props.action}</div>
    </li>
  );
}
