import type { UseQueryResult } from "@tanstack/react-query";
import { RefreshCw, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { faultOf, UNREACHABLE } from "../api/client";
import { Button, Spinner } from "./Button";
import { ErrorNotice } from "./Notice";

interface LoadedProps<T> {
  query: UseQueryResult<T>;
  waiting?: string;
  children: (data: T) => ReactNode;
}

/** While the control plane is away, what was last read stays in view, under the shell's warning. */
export function Loaded<T>({ query, waiting = "Loading…", children }: LoadedProps<T>): ReactNode {
  const { data, error } = query;
  const isOutage = error !== null && [UNREACHABLE, "control-unavailable"].includes(faultOf(error).code);
  if (data !== undefined && (error === null || isOutage)) return children(data);
  if (error === null) return <Waiting>{waiting}</Waiting>;
  return (
    <ErrorNotice error={error}>
      <Button isSmall icon={RefreshCw} isBusy={query.isFetching} onClick={() => void query.refetch()}>
        Try again
      </Button>
    </ErrorNotice>
  );
}

export function Waiting({ children }: { children: ReactNode }): ReactNode {
  return (
    <p className="waiting" role="status">
      <Spinner />
      {children}
    </p>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, children }: EmptyProps): ReactNode {
  return (
    <div className="empty">
      <Icon aria-hidden />
      <strong>{title}</strong>
      <div className="muted">{children}</div>
    </div>
  );
}
