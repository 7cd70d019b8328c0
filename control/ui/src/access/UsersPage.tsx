import { Plus, UserRound } from "lucide-react";
import type { ReactNode } from "react";
import { api, named, refuse, reply } from "../api/client";
import { useLive } from "../api/queries";
import type { Role } from "../api/types";
import { Action } from "../components/Action";
import { Badge } from "../components/Badge";
import { TextField, textOf } from "../components/Field";
import { Empty, Loaded } from "../components/Loaded";
import { Card, Page } from "../components/Page";
import { Table } from "../components/Table";
import { NewPasswordField, RoleField, roleOf, roleTitle } from "./fields";
import { TokensCard } from "./TokensCard";

const listUsers = () => reply(api.GET("/v1/users"));

function setUser(name: string, form: FormData): Promise<unknown> {
  const body = { role: roleOf(form), password: textOf(form, "password") || null };
  return reply(api.PUT("/v1/users/{name}", { ...named(name), body }));
}

export function UsersPage(): ReactNode {
  return (
    <Page title="Users and tokens" lead="Who may see and change this installation.">
      <Card title="Users" actions={<AddUser />}>
        <Loaded query={useLive(["users"], listUsers, 5)}>
          {(users) =>
            users.length === 0 ? (
              <Empty icon={UserRound} title="No users yet">
                Give each person a login, so that the audit log says who did what.
              </Empty>
            ) : (
              <Table
                label="Users"
                rows={users}
                keyOf={(user) => user.name}
                columns={[
                  { title: "Name", cell: (user) => <strong>{user.name}</strong> },
                  { title: "Role", cell: (user) => <Badge>{roleTitle(user.role)}</Badge> },
                  { title: "Actions", kind: "actions", cell: (user) => <UserActions {...user} /> },
                ]}
              />
            )
          }
        </Loaded>
      </Card>
      <TokensCard />
    </Page>
  );
}

export function AddUser({ role }: { role?: Role }): ReactNode {
  const add = async (form: FormData) => {
    const name = textOf(form, "name").trim();
    // The same call would reset that user's password.
    if ((await listUsers()).some((user) => user.name === name))
      refuse("name-taken", `there is already a user named ${name}`);
    return setUser(name, form);
  };
  return (
    <Action label="Add user" button={{ icon: Plus }} confirm="Add user" act={add} done="The user is added.">
      <TextField
        label="Name"
        name="name"
        required
        pattern=" *[A-Za-z0-9][\w.@+\-]* *"
        hint="Letters and digits, or an e-mail address."
      />
      <NewPasswordField label="Password" />
      <RoleField present={role} />
    </Action>
  );
}

function UserActions({ name, role }: { name: string; role: Role }): ReactNode {
  return (
    <>
      <Action
        label="Edit"
        title={`Edit ${name}`}
        button={{ isSmall: true }}
        confirm="Save"
        act={(form) => setUser(name, form)}
        done={`${name} is changed.`}
      >
        <RoleField present={role} />
        <NewPasswordField label="New password" isOptional />
      </Action>
      <Action
        label="Remove"
        title={`Remove ${name}?`}
        button={{ isSmall: true }}
        confirm="Remove"
        isDangerous
        act={() => reply(api.DELETE("/v1/users/{name}", named(name)))}
        done={`${name} is removed.`}
      >
        <p>The user's sessions end at once. API tokens that they have made stay valid.</p>
      </Action>
    </>
  );
}
