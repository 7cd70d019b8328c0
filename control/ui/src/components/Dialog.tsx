import { X } from "lucide-react";
import { useEffect, useId, useRef, useState, type ReactNode } from "react";
import { createPortal } from "react-dom";
import { Button, type ButtonProps } from "./Button";

interface DialogButtonProps {
  label: string;
  title?: string;
  button?: ButtonProps;
  isWide?: boolean;
  /** It is mounted anew each time, and given the way to close the dialog. */
  children: (close: () => void) => ReactNode;
}

export function DialogButton({ label, title = label, button, isWide, children }: DialogButtonProps): ReactNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <Button {...button} onClick={() => setOpen(true)}>
        {label}
      </Button>
      {isOpen && (
        <Dialog title={title} isWide={isWide} onClosed={() => setOpen(false)}>
          {children}
        </Dialog>
      )}
    </>
  );
}

const SETTLING_MS = 700;

function rescueFocus(): void {
  if (document.activeElement === document.body) document.querySelector("h1")?.focus({ preventScroll: true });
}

type DialogProps = Pick<DialogButtonProps, "title" | "isWide" | "children"> & { onClosed: () => void };

function Dialog({ title, isWide, onClosed, children }: DialogProps): ReactNode {
  const id = useId();
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("input:not([type=radio], [type=checkbox]), select")?.focus();
  }, []);
  // What it has done may take its button away, and the keyboard's place with it.
  useEffect(() => () => void setTimeout(rescueFocus, SETTLING_MS), []);
  // Closed this way, the browser returns the focus to the button.
  const close = () => dialog.current?.close();
  return createPortal(
    <dialog
      ref={dialog}
      className={isWide ? "wide" : undefined}
      aria-labelledby={id}
      // React passes events up through a portal, to the dialog or the form that has the button.
      onClose={(event) => event.target === dialog.current && onClosed()}
      onSubmit={(event) => event.stopPropagation()}
    >
      <div className="stack">
        <header className="heading">
          <h2 id={id}>{title}</h2>
          <Button isSmall tone="quiet" icon={X} aria-label="Close" onClick={close} />
        </header>
        {children(close)}
      </div>
    </dialog>,
    document.body,
  );
}
