import createClient from "openapi-fetch";
import type { paths } from "./schema";
import { endSession, token } from "./session";
import type { Fault } from "./types";

export const UNREACHABLE = "control-unreachable";

export const api = createClient<paths>();

api.use({
  onRequest({ request }) {
    if (token.get() !== null && !request.headers.has("Authorization")) {
      request.headers.set("Authorization", `Bearer ${token.get()}`);
    }
  },
});

class Refusal extends Error {
  constructor(readonly fault: Fault) {
    super(fault.message);
  }
}

/** For what the UI itself will not send. */
export function refuse(code: string, message: string): never {
  throw new Refusal({ class: "needs-operator", code, message });
}

export function faultOf(error: Error): Fault {
  if (error instanceof Refusal) return error.fault;
  return {
    class: "transient",
    code: UNREACHABLE,
    message: "the control plane does not answer",
    advice: "Check that it runs. If it has a new certificate, reload this page. Data flows without it.",
  };
}

/** Gives a reply's body, or throws its fault. */
export async function reply<T>(call: Promise<{ data?: T; error?: Fault; response: Response }>): Promise<T> {
  const sentWith = token.get();
  const { data, error, response } = await call;
  if (response.ok) return data as T;
  if (error?.code === "bad-token" && sentWith !== null && sentWith === token.get()) {
    endSession("Your session has ended. Sign in again.");
  }
  // A proxy's own error page has no code.
  throw error?.code ? new Refusal(error) : new Error(response.statusText);
}

/** The parameters of a path such as /v1/pipelines/{name}. */
export function named(name: string): { params: { path: { name: string } } } {
  return { params: { path: { name } } };
}
