import type { FormEvent, ReactNode } from "react";
import { faultOf } from "../api/client";
import { useAction, useIsAdmin } from "../api/queries";
import type { Fault } from "../api/types";
import { announce, announceFault } from "../shell/Toasts";
import { Button, type ButtonProps } from "./Button";
import { DialogButton } from "./Dialog";
import { ErrorNotice } from "./Notice";

interface QuickActionProps extends ButtonProps {
  act: () => Promise<unknown>;
  done: string;
}

/** A button for admins that needs no question. Its outcome is announced, since its row may be gone by then. */
export function QuickAction({ act, done, ...button }: QuickActionProps): ReactNode {
  const action = useAction(() => act().then(() => announce(done), announceFault));
  return useIsAdmin() && <Button {...button} isBusy={action.isPending} onClick={() => action.mutate()} />;
}

interface ActionFormProps<T> {
  /** On the button that sends the form. */
  confirm: string;
  isDangerous?: boolean;
  act: (form: FormData) => Promise<T>;
  /** Announced when the dialog closes, which it does unless there is a `result` to show. */
  done?: string;
  result?: (outcome: T) => ReactNode;
  /** Fields that are offered once it has been refused. */
  afterRefusal?: (fault: Fault) => ReactNode;
  children: ReactNode;
}

type ActionProps<T> = ActionFormProps<T> & { label: string; title?: string; button?: ButtonProps };

/** A button for admins that asks first. */
export function Action<T>({ label, title, button, ...form }: ActionProps<T>): ReactNode {
  return (
    useIsAdmin() && (
      <DialogButton label={label} title={title} button={button}>
        {(close) => <ActionForm {...form} close={close} />}
      </DialogButton>
    )
  );
}

export function ActionForm<T>(props: ActionFormProps<T> & { close: () => void }): ReactNode {
  const { confirm, isDangerous, act, done, result, afterRefusal, close, children } = props;
  const action = useAction(async (form: FormData) => {
    const outcome = await act(form);
    if (done) announce(done);
    if (!result) close();
    return outcome;
  });
  const send = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    if (!action.isPending) action.mutate(new FormData(event.currentTarget));
  };
  if (action.isSuccess && result) {
    return (
      <>
        {result(action.data)}
        <footer>
          <Button tone="primary" autoFocus onClick={close}>
            Done
          </Button>
        </footer>
      </>
    );
  }
  return (
    <form className="stack" onSubmit={send}>
      {children}
      <ErrorNotice error={action.error} />
      {action.error && afterRefusal?.(faultOf(action.error))}
      <footer>
        <Button onClick={close}>{action.isPending ? "Close" : "Cancel"}</Button>
        <Button type="submit" tone={isDangerous ? "danger" : "primary"} isBusy={action.isPending}>
          {confirm}
        </Button>
      </footer>
    </form>
  );
}
