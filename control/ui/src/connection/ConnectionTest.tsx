import { useMutation } from "@tanstack/react-query";
import { PlugZap } from "lucide-react";
import { useEffect, useRef, type ReactNode } from "react";
import { api, named, reply } from "../api/client";
import type { Side } from "../api/types";
import { Button } from "../components/Button";
import { ErrorNotice, Notice } from "../components/Notice";
import { withUrl, type Connection } from "./connection";

export interface Test {
  agent: string;
  isPending: boolean;
  hasPassed: boolean;
  error: Error | null;
  run: () => void;
  /** Tests first, unless these very values have passed. */
  thenDo: (next: () => void) => void;
}

export function useConnectionTest(agent: string, side: Side, connection: Connection): Test {
  const body = { side, ...withUrl(connection) };
  const subject = JSON.stringify([agent, body]);
  const test = useMutation({
    mutationFn: () => reply(api.POST("/v1/agents/{name}/test-connection", { ...named(agent), body })),
  });
  // An edit voids the outcome, and also what was to follow a test that is under way.
  const { reset } = test;
  useEffect(() => reset(), [subject, reset]);
  return {
    agent,
    isPending: test.isPending,
    hasPassed: test.isSuccess,
    error: test.error,
    run: () => test.mutate(),
    thenDo: (next) => (test.isSuccess ? next() : test.mutate(undefined, { onSuccess: next })),
  };
}

export function ConnectionTest({ test }: { test: Test }): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (test.error) box.current?.scrollIntoView({ block: "center" });
  }, [test.error]);
  return (
    <div ref={box} className="stack">
      <div className="row">
        <Button
          icon={PlugZap}
          isBusy={test.isPending}
          disabled={test.agent === ""}
          onClick={(event) => event.currentTarget.form?.reportValidity() && test.run()}
        >
          Test connection
        </Button>
        {test.agent && <span className="muted">from {test.agent}</span>}
      </div>
      {test.hasPassed && <Notice tone="good" title={`Connected from ${test.agent}`} />}
      <ErrorNotice error={test.error} title={`No connection from ${test.agent}`} />
    </div>
  );
}
