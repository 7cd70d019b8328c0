import { ArrowLeft } from "lucide-react";
import type { ReactNode } from "react";
import { Button } from "../components/Button";

interface Props {
  back?: () => void;
  onNext: () => void;
  label?: string;
  isBusy?: boolean;
  /** Why it cannot go on yet. */
  obstacle?: string | false;
  children?: ReactNode;
}

export function StepForm({ back, onNext, label = "Next", isBusy, obstacle, children }: Props): ReactNode {
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        if (!obstacle && !isBusy) onNext();
      }}
    >
      {children}
      <footer>
        {back && (
          <Button icon={ArrowLeft} onClick={back}>
            Back
          </Button>
        )}
        <span className="hint">{obstacle}</span>
        <Button type="submit" tone="primary" isBusy={isBusy} disabled={Boolean(obstacle)}>
          {label}
        </Button>
      </footer>
    </form>
  );
}
