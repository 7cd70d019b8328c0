// Reads a URL as the agents do, and as libpq does. The browser's own parser would cut a password at `#` or `?`.
// No message repeats any of the text, since in a malformed URL any part may be the password.

import type { Connector, Setting } from "../api/types";
import { blankConnection, hasServer, PASSWORD, takesPath, type Connection } from "./connection";

const STRAY_AT = "The URL has an @ in an unexpected place. Write / in a password as %2F, or use the fields below.";

export class BadUrl extends Error {}

export function readUrl(pasted: string, connectors: Connector[]): Connection {
  // As it is copied from a .env file, a pipeline file or a JDBC setting.
  const text = pasted
    .trim()
    .replace(/^(export +)?\w+ *= */, "")
    .replace(/^(["'])(.*)\1$/s, "$2")
    .replace(/^jdbc:/, "");
  const [, written, slashes, rest = ""] = /^([a-z][a-z0-9+.-]*):(\/\/)?(.*)$/is.exec(text) ?? [];
  const scheme = written?.toLowerCase() ?? "";
  const connector = connectors.find((it) => it.schemes.some(({ name }) => name === scheme));
  if (connector === undefined) {
    const known = connectors.flatMap((it) => it.schemes.map(({ name }) => `${name}:`));
    throw new BadUrl(`A URL here starts with one of ${known.join(" ")}`);
  }
  const connection = blankConnection(connector.name, scheme);
  const [path, query] = splitOnce(slashes ? readAuthority(rest, connection) : rest, "?");
  if (!(connection.host ? hasServer : takesPath)(connector))
    throw new BadUrl(`Write it as in ${connector.example_url}`);
  if (path.includes("password=")) throw new BadUrl("The first parameter follows a ?, and each later one an &.");
  connection.path = decode(connection.host ? path.slice(1) : path);
  for (const pair of query.split("&").filter((it) => it !== "")) readParameter(pair, connector, connection);
  return connection;
}

/** Returns what follows it. */
function readAuthority(text: string, connection: Connection): string {
  const [beforeSlash, afterSlash] = splitOnce(text, "/");
  const [path, query] = splitOnce(afterSlash, "?");
  const isStray = (pair: string) =>
    pair.includes("@") && !/^(user|password|application_name|options|ssl\w+)=/.test(pair);
  if (beforeSlash.includes(":") && (path.includes("@") || query.split("&").some(isStray))) throw new BadUrl(STRAY_AT);

  const at = beforeSlash.lastIndexOf("@");
  const login = beforeSlash.slice(0, Math.max(at, 0));
  const [user, password] = splitOnce(login, ":");
  if (user.includes("?") || login.includes("password=")) throw new BadUrl(STRAY_AT);
  connection.user = decode(user);
  connection.secrets[PASSWORD] = decode(password);

  const address = /^(?:\[([^\]]*)\]|([^:/?,]*))(?::(\d{0,5}))?(?=[/?]|$)/.exec(text.slice(at + 1));
  if (address === null) throw new BadUrl("Give one host, and perhaps a port number after a colon.");
  connection.host = decode(address[1] ?? address[2] ?? "");
  connection.port = address[3] ?? "";
  return text.slice(at + 1 + address[0].length);
}

function readParameter(pair: string, connector: Connector, connection: Connection): void {
  const [name = "", value = ""] = splitOnce(pair, "=").map(decode);
  const setting = connector.settings.find((it) => it.name === name);
  if (!pair.includes("=") || (setting === undefined && name !== PASSWORD)) {
    const known = connector.settings.map((it) => it.name).join(", ") || "none";
    throw new BadUrl(`The URL has a parameter that this engine does not know. It takes ${known}.`);
  }
  if (setting === undefined || setting.is_secret) connection.secrets[name] = value;
  else connection.settings[name] = asSchemaSpells(value, setting);
}

function asSchemaSpells(value: string, { name, kind }: Setting): string {
  const loosely = (text: string) => text.toLowerCase().replace(/[-_]/g, "");
  if (kind.type === "flag") {
    if (/^(true|yes|on|1)$/i.test(value)) return "true";
    if (/^(false|no|off|0)$/i.test(value)) return "false";
    throw new BadUrl(`In the URL, ${name} must be true or false.`);
  }
  if (kind.type === "number" && !Number.isFinite(Number(value)))
    throw new BadUrl(`In the URL, ${name} must be a number.`);
  if (kind.type !== "choice" || kind.choices.includes(value)) return value;
  const choice = kind.choices.find((it) => loosely(it) === loosely(value));
  if (choice === undefined) throw new BadUrl(`In the URL, ${name} must be one of ${kind.choices.join(", ")}.`);
  return choice;
}

function splitOnce(text: string, separator: string): [string, string] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ""] : [text.slice(0, at), text.slice(at + 1)];
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new BadUrl("The URL has a bad percent escape. Write % itself as %25, or use the fields below.");
  }
}
