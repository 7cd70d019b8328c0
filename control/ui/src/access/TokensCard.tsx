import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import { api, named, reply } from "../api/client";
import { useCaller, useLive } from "../api/queries";
import { Action } from "../components/Action";
import { Badge } from "../components/Badge";
import { CodeBlock } from "../components/Code";
import { SelectField, TextField, textOf } from "../components/Field";
import { Loaded } from "../components/Loaded";
import { Notice } from "../components/Notice";
import { Card } from "../components/Page";
import { Table } from "../components/Table";
import { time } from "../lib/format";
import { NAME_RULES } from "../lib/names";
import { RoleField, roleOf, roleTitle } from "./fields";

export function TokensCard(): ReactNode {
  return (
    <Card title="API tokens" lead="For scripts, Prometheus and the command line." actions={<CreateToken />}>
      <Loaded query={useLive(["tokens"], () => reply(api.GET("/v1/api-tokens")), 5)}>
        {(tokens) => (
          <Table
            label="API tokens"
            rows={tokens}
            keyOf={(token) => token.name}
            columns={[
              { title: "Name", cell: (token) => <strong>{token.name}</strong> },
              { title: "Role", cell: (token) => <Badge>{roleTitle(token.role)}</Badge> },
              { title: "Created", cell: (token) => time(token.created_at) },
              { title: "Expires", cell: (token) => (token.expires_at ? time(token.expires_at) : "Never") },
              { title: "Actions", kind: "actions", cell: (token) => <RevokeToken name={token.name} /> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function CreateToken(): ReactNode {
  const create = (form: FormData) => {
    const body = { role: roleOf(form), valid_seconds: Number(form.get("days")) * 24 * 3600 || null };
    return reply(api.PUT("/v1/api-tokens/{name}", { ...named(textOf(form, "name").trim()), body }));
  };
  return (
    <Action
      label="Create token"
      button={{ icon: Plus }}
      confirm="Create token"
      act={create}
      result={({ token }) => (
        <>
          <Notice tone="warn">Copy it now. It is not shown again.</Notice>
          <CodeBlock label="Token" text={token} />
        </>
      )}
    >
      <TextField label="Name" name="name" required {...NAME_RULES} />
      <RoleField />
      <SelectField label="Valid for" name="days" defaultValue="90">
        <option value="1">1 day</option>
        <option value="30">30 days</option>
        <option value="90">90 days</option>
        <option value="365">1 year</option>
        <option value="0">Until it is revoked</option>
      </SelectField>
    </Action>
  );
}

function RevokeToken({ name }: { name: string }): ReactNode {
  const caller = useCaller().data;
  return (
    <Action
      label="Revoke"
      title={`Revoke ${name}?`}
      button={{ isSmall: true }}
      confirm="Revoke"
      isDangerous
      act={() => reply(api.DELETE("/v1/api-tokens/{name}", named(name)))}
      done={`${name} is revoked.`}
    >
      <p>Whatever uses this token is refused from now on.</p>
      {caller?.is_user === false && caller.name === name && <Notice tone="warn">You are signed in with it.</Notice>}
    </Action>
  );
}
