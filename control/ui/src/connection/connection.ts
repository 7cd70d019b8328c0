import type { Connector } from "../api/types";
import { own } from "../lib/names";

/** No connector may have a setting of this name. */
export const PASSWORD = "password";

/** A connection form's values. */
export interface Connection {
  connector: string;
  scheme: string;
  host: string;
  port: string;
  user: string;
  /** The database, or the file or folder. */
  path: string;
  passwordSecret: string;
  settings: Record<string, string>;
  /** The password and the secret settings, which are never stored. Null is one that a reload has lost. */
  secrets: Record<string, string | null>;
}

export function blankConnection(connector: string, scheme = connector): Connection {
  return { connector, scheme, host: "", port: "", user: "", path: "", passwordSecret: "", settings: {}, secrets: {} };
}

const ENGINES = new Map([
  ["postgres", "PostgreSQL"],
  ["postgresql", "PostgreSQL"],
  ["mysql", "MySQL"],
  ["mariadb", "MariaDB"],
  ["sqlite", "SQLite"],
  ["parquet", "Parquet"],
  ["jsonl", "JSON Lines"],
]);

/** From a URL or a scheme. */
export function engineOf(url: string): string {
  const scheme = url.replace(/:.*/s, "");
  return ENGINES.get(scheme) ?? scheme;
}

export function hasServer({ capabilities }: Connector): boolean {
  return capabilities.includes("network");
}

/** A connector may take both kinds of URL. */
export function takesPath(connector: Connector): boolean {
  return !hasServer(connector) || connector.capabilities.some((it) => it === "folder" || it === "sqlite");
}

export function lostSecrets(connection: Connection): string[] {
  return Object.keys(connection.secrets).filter((name) => connection.secrets[name] === null);
}

export function withoutSecrets(connection: Connection): Connection {
  const given = Object.keys(connection.secrets).filter((name) => connection.secrets[name] !== "");
  return { ...connection, secrets: Object.fromEntries(given.map((name) => [name, null])) };
}

export function hostProblem(host: string): string | undefined {
  if (/[\s/@?,]/.test(host.trim())) return "Give one host name or address. A whole URL goes in the field above.";
  if (/^([^:]*|\[.*\]):[^:]*$/.test(host)) return "Give the port in its own field.";
  return undefined;
}

/** An IPv6 address is typed with or without its brackets. */
export function bareHost(host: string): string {
  return host.trim().replace(/^\[(.*)\]$/, "$1");
}

export function urlOf(connection: Connection): string {
  const { scheme, port, secrets } = connection;
  const encode = encodeURIComponent;
  const path = connection.path.trim().split("/").map(encode).join("/");
  const parameters = Object.entries({ ...connection.settings, ...secrets })
    .filter(([name, value]) => name !== PASSWORD && value)
    .map(([name, value]) => `${encode(name)}=${encode(value ?? "")}`);
  const query = parameters.length > 0 ? `?${parameters.join("&")}` : "";
  const host = bareHost(connection.host);
  if (host === "") return `${scheme}:${path}${query}`;

  const password = own(secrets, PASSWORD);
  const login = encode(connection.user.trim()) + (password ? `:${encode(password)}` : "");
  const address = (host.includes(":") ? `[${host}]` : host) + (port.trim() && `:${port.trim()}`);
  return `${scheme}://${login && `${login}@`}${address}${path && `/${path}`}${query}`;
}

export function withUrl(connection: Connection): { url: string; password_secret?: string } {
  const secret = connection.passwordSecret.trim();
  return { url: urlOf(connection), ...(secret && { password_secret: secret }) };
}
