import { X } from "lucide-react";
import type { ReactNode } from "react";
import { faultOf } from "../api/client";
import type { Fault } from "../api/types";
import { Button } from "../components/Button";
import { FaultNotice, Notice } from "../components/Notice";
import { createStore, useStore } from "../lib/store";

const SHOWN_MS = 5000;

interface Toast {
  id: number;
  content: string | Fault;
}

const toasts = createStore<Toast[]>([]);
let made = 0;

/** Good news goes by itself. A fault stays until it is dismissed. */
export function announce(content: string | Fault): void {
  const id = (made += 1);
  toasts.set([...toasts.get(), { id, content }]);
  if (typeof content === "string") setTimeout(() => dismiss(id), SHOWN_MS);
}

export function announceFault(error: Error): void {
  announce(faultOf(error));
}

function dismiss(id: number): void {
  toasts.set(toasts.get().filter((toast) => toast.id !== id));
}

export function Toasts(): ReactNode {
  return (
    <div className="toasts" aria-live="polite">
      {useStore(toasts).map(({ id, content }) => (
        <div key={id} className="toast">
          {typeof content === "string" ? <Notice tone="good" title={content} /> : <FaultNotice fault={content} />}
          <Button isSmall tone="quiet" icon={X} aria-label="Dismiss" onClick={() => dismiss(id)} />
        </div>
      ))}
    </div>
  );
}
