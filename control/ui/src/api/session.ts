import { createStore } from "../lib/store";

const KEY = "sqlflow.token";

export const token = createStore(sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY));
/** Why the sign-in page is back. */
export const farewell = createStore<string | null>(null);

/** A user's session expires, and serves every tab. An API token may never expire, so it ends with its tab. */
export function beginSession(value: string, kind: "user" | "api-token"): void {
  (kind === "user" ? localStorage : sessionStorage).setItem(KEY, value);
  farewell.set(null);
  token.set(value);
}

export function endSession(why: string | null): void {
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(KEY) === token.get()) storage.removeItem(KEY);
  }
  farewell.set(why);
  token.set(null);
}

/** `sqlflow demo` prints such a link. Its token is in the fragment, which no request carries. */
export function takeTokenFromLink(): void {
  const linked = /^#\/sign-in\/(\w+)$/.exec(location.hash)?.[1];
  if (linked === undefined) return;
  location.replace("#/");
  beginSession(linked, "api-token");
}
