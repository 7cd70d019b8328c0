import { Check, RotateCcw } from "lucide-react";
import { useEffect, useRef, type ReactNode } from "react";
import { Link, Redirect, useLocation } from "wouter";
import { useAgents, useConnectors } from "../api/queries";
import { Action } from "../components/Action";
import { Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { useStore } from "../lib/store";
import { drafts, forgetDraft, STEPS, type Draft, type Step, type StepProps } from "./draft";
import { hasLostSecrets, LostSecrets } from "./LostSecrets";
import { PrepareStep } from "./PrepareStep";
import { RelayStep } from "./RelayStep";
import { ReviewStep } from "./ReviewStep";
import { SourceStep } from "./SourceStep";
import { TablesStep } from "./TablesStep";
import { TargetStep } from "./TargetStep";

const TITLES: Record<Step, string> = {
  source: "Source",
  target: "Target",
  relay: "Pair the relay",
  tables: "Tables",
  prepare: "Prepare",
  review: "Review",
};

function stepsOf(draft: Draft): Step[] {
  return STEPS.filter((step) => step !== "relay" || draft.target.isRelayed);
}

export function Wizard({ wanted }: { wanted: string | undefined }): ReactNode {
  const draft = useStore(drafts);
  const [, navigate] = useLocation();
  const steps = stepsOf(draft);
  const isOpen = (it: Step) => STEPS.indexOf(it) <= STEPS.indexOf(draft.reached);
  const step = steps.filter(isOpen).find((it) => it === wanted);
  if (step === undefined) return <Redirect to={`/new/${draft.reached}`} replace />;

  const [previous, following = step] = [steps[steps.indexOf(step) - 1], steps[steps.indexOf(step) + 1]];
  const props: StepProps = {
    draft,
    edit: (change) => drafts.set({ ...drafts.get(), ...change, reached: step }),
    next(change) {
      const now = drafts.get();
      drafts.set({ ...now, ...change, reached: isOpen(following) ? now.reached : following });
      navigate(`/new/${following}`);
    },
    back: previous && (() => navigate(`/new/${previous}`)),
  };
  return (
    <Page
      title="New pipeline"
      lead="Nothing changes in a database before the last step."
      actions={
        <Action
          label="Start over"
          button={{ tone: "quiet", icon: RotateCcw }}
          confirm="Discard"
          isDangerous
          act={async () => forgetDraft()}
        >
          <p>All that you have entered for this pipeline is discarded.</p>
        </Action>
      }
    >
      <nav aria-label="Steps">
        <ol className="stepper">
          {steps.map((it, place) => {
            const isDone = isOpen(it) && it !== draft.reached && it !== step;
            const content = (
              <>
                <span className="step-mark">{isDone ? <Check aria-hidden /> : place + 1}</span>
                <span className="step-title">{TITLES[it]}</span>
              </>
            );
            return (
              <li key={it} className={isDone ? "done" : undefined} aria-current={it === step && "step"}>
                {isOpen(it) ? <Link href={`/new/${it}`}>{content}</Link> : <span>{content}</span>}
              </li>
            );
          })}
        </ol>
      </nav>
      <StepCard key={step} step={step} {...props} />
    </Page>
  );
}

function StepCard({ step, ...props }: StepProps & { step: Step }): ReactNode {
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => {
    heading.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, []);
  return (
    <section className="card stack wizard">
      <h2 ref={heading} tabIndex={-1}>
        {TITLES[step]}
      </h2>
      <StepBody step={step} {...props} />
    </section>
  );
}

function StepBody({ step, ...props }: StepProps & { step: Step }): ReactNode {
  const [agents, connectors] = [useAgents(), useConnectors()];
  if (step === "source" || step === "target") {
    const Form = step === "source" ? SourceStep : TargetStep;
    return (
      <Loaded query={agents}>
        {(all) => <Loaded query={connectors}>{(known) => <Form {...props} agents={all} connectors={known} />}</Loaded>}
      </Loaded>
    );
  }
  if (step === "relay") return <RelayStep {...props} />;
  if (hasLostSecrets(props.draft)) return <LostSecrets {...props} />;
  if (step === "tables") return <TablesStep {...props} />;
  return step === "prepare" ? <PrepareStep {...props} /> : <ReviewStep {...props} />;
}
