import { useState, type ReactNode } from "react";
import type { Connector, Setting } from "../api/types";
import { Choices, SelectField, TextField } from "../components/Field";
import { Disclosure } from "../components/Page";
import { NAME_RULES, own } from "../lib/names";
import { blankConnection, engineOf, hasServer, hostProblem, PASSWORD, takesPath, type Connection } from "./connection";
import { BadUrl, readUrl } from "./pastedUrl";

interface Props {
  connection: Connection;
  onChange: (connection: Connection) => void;
}

export function EngineChoice({ connectors, connection, onChange }: Props & { connectors: Connector[] }): ReactNode {
  const choices = connectors.map((it) => ({
    value: it.name,
    title: it.name === "mysql" ? "MySQL, MariaDB" : engineOf(it.name),
  }));
  const choose = (name: string) =>
    onChange(blankConnection(name, connectors.find((it) => it.name === name)?.schemes[0]?.name));
  return <Choices label="Engine" choices={choices} value={connection.connector} onChoose={choose} />;
}

/** Its fields come from the connector's description of itself. A pasted URL may choose another of `connectors`. */
export function ConnectionForm({ connectors, ...props }: Props & { connectors: Connector[] }): ReactNode {
  const connector = connectors.find((it) => it.name === props.connection.connector);
  if (connector === undefined) return null;
  const { connection, onChange } = props;
  const field = (setting: Setting) => <SettingField key={setting.name} setting={setting} {...props} />;
  const isMain = (it: Setting) =>
    it.is_required || it.is_secret || /^ssl-?mode$/.test(it.name) || !hasServer(connector);
  const others = connector.settings.filter((it) => !isMain(it));
  const given = others.filter((it) => own(connection.settings, it.name)).length + (connection.passwordSecret ? 1 : 0);
  return (
    <>
      <UrlField example={connector.example_url} onUrl={(text) => onChange(readUrl(text, connectors))} />
      <div className="fields">
        {hasServer(connector) ? (
          <ServerFields connector={connector} {...props} />
        ) : (
          <TextField
            label={connector.capabilities.includes("sqlite") ? "File" : "Folder"}
            required
            value={connection.path}
            onText={(path) => onChange({ ...connection, path })}
            hint="Its whole path on the agent's machine, in a folder that the agent has in `--allow`."
          />
        )}
        {connector.settings.filter(isMain).map(field)}
      </div>
      {hasServer(connector) && (
        <Disclosure title={given > 0 ? `More settings (${given} set)` : "More settings"}>
          <div className="fields">
            <TextField
              label="Password secret"
              {...NAME_RULES}
              value={connection.passwordSecret}
              onText={(passwordSecret) => onChange({ ...connection, passwordSecret })}
              hint="In place of a password: the name of a file in the agent's secrets folder."
            />
            {others.map(field)}
          </div>
        </Disclosure>
      )}
    </>
  );
}

function UrlField({ example, onUrl }: { example: string; onUrl: (text: string) => void }): ReactNode {
  const [text, setText] = useState("");
  const [problem, setProblem] = useState<string>();
  const edit = (typed: string, found?: string) => {
    setText(typed);
    setProblem(found);
  };
  const take = (url: string) => {
    try {
      if (url.trim() !== "") onUrl(url);
      edit("");
    } catch (error) {
      if (!(error instanceof BadUrl)) throw error;
      edit(url, error.message);
    }
  };
  return (
    <TextField
      label="Paste a URL"
      placeholder={example}
      hint="It fills in the fields below."
      problem={problem}
      value={text}
      onText={edit}
      onBlur={() => take(text)}
      onPaste={(event) => {
        if (text !== "") return;
        event.preventDefault();
        take(event.clipboardData.getData("text"));
      }}
      onKeyDown={(event) => {
        if (event.key !== "Enter") return;
        event.preventDefault();
        take(text);
      }}
    />
  );
}

function ServerFields({ connector, connection, onChange }: Props & { connector: Connector }): ReactNode {
  const bind = (key: "host" | "port" | "user" | "path") => ({
    value: connection[key],
    onText: (text: string) => onChange({ ...connection, [key]: text }),
  });
  const port = connector.schemes.find((it) => it.name === connection.scheme)?.default_port;
  return (
    <>
      <TextField
        label="Host"
        required={!takesPath(connector)}
        problem={hostProblem(connection.host)}
        hint="As the agent sees it."
        {...bind("host")}
      />
      <TextField
        label="Port"
        type="number"
        min={1}
        max={65535}
        required={port == null && connection.host !== ""}
        placeholder={port?.toString()}
        {...bind("port")}
      />
      <TextField label="User" {...bind("user")} />
      <SecretField name={PASSWORD} label="Password" connection={connection} onChange={onChange} />
      <TextField label={takesPath(connector) ? "Database, or with no host a path" : "Database"} {...bind("path")} />
    </>
  );
}

function SecretField(props: Props & { name: string; label: string; hint?: string; required?: boolean }): ReactNode {
  const { name, connection, onChange, hint, ...rest } = props;
  const value = own(connection.secrets, name);
  return (
    <TextField
      {...rest}
      type="password"
      // Or a browser fills in the password of this site.
      autoComplete="new-password"
      hint={value === null ? "A reload does not keep it. Enter it again." : hint}
      value={value ?? ""}
      onText={(text) => onChange({ ...connection, secrets: { ...connection.secrets, [name]: text } })}
    />
  );
}

function SettingField({ setting, connection, onChange }: Props & { setting: Setting }): ReactNode {
  const { name, kind } = setting;
  const labelled = { label: name, hint: setting.description, required: setting.is_required };
  if (setting.is_secret) return <SecretField name={name} {...labelled} connection={connection} onChange={onChange} />;

  const value = own(connection.settings, name) ?? "";
  const set = (text: string) => onChange({ ...connection, settings: { ...connection.settings, [name]: text } });
  if (kind.type === "choice" || kind.type === "flag") {
    return (
      <SelectField {...labelled} value={value} onChange={(event) => set(event.target.value)}>
        <option value="">
          {setting.is_required ? "Choose…" : `Default${setting.default ? ` (${setting.default})` : ""}`}
        </option>
        {(kind.type === "choice" ? kind.choices : ["true", "false"]).map((choice) => (
          <option key={choice} value={choice}>
            {choice}
          </option>
        ))}
      </SelectField>
    );
  }
  const limits = kind.type === "number" && {
    type: "number",
    step: kind.is_whole ? 1 : "any",
    min: kind.least ?? undefined,
    max: kind.most ?? undefined,
  };
  return <TextField {...labelled} {...limits} placeholder={setting.default ?? undefined} value={value} onText={set} />;
}
