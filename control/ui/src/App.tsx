import { Compass, Lock } from "lucide-react";
import type { ReactNode } from "react";
import { Link, Route, Switch } from "wouter";
import { AuditPage } from "./access/AuditPage";
import { SignIn } from "./access/SignIn";
import { UsersPage } from "./access/UsersPage";
import { AgentsPage } from "./agents/AgentsPage";
import { useCaller } from "./api/queries";
import { token } from "./api/session";
import { Empty, Loaded } from "./components/Loaded";
import { Page } from "./components/Page";
import { useStore } from "./lib/store";
import { PipelinePage } from "./pipeline/PipelinePage";
import { PipelinesPage } from "./pipelines/PipelinesPage";
import { PluginsPage } from "./plugins/PluginsPage";
import { Shell } from "./shell/Shell";
import { Wizard } from "./wizard/Wizard";

export function App(): ReactNode {
  const current = useStore(token);
  return current === null ? <SignIn /> : <SignedIn key={current} />;
}

function SignedIn(): ReactNode {
  return (
    <Loaded query={useCaller()}>
      {(caller) => {
        const forAdmins = (page: ReactNode) => (caller.role === "admin" ? page : <AdminsOnly />);
        return (
          <Shell caller={caller}>
            <Switch>
              <Route path="/" component={PipelinesPage} />
              <Route path="/new/:step?">{({ step }) => forAdmins(<Wizard wanted={step} />)}</Route>
              <Route path="/pipelines/:name">{({ name }) => <PipelinePage key={name} name={name} />}</Route>
              <Route path="/agents" component={AgentsPage} />
              <Route path="/plugins" component={PluginsPage} />
              <Route path="/users">{forAdmins(<UsersPage />)}</Route>
              <Route path="/audit">{forAdmins(<AuditPage />)}</Route>
              <Route component={NotFound} />
            </Switch>
          </Shell>
        );
      }}
    </Loaded>
  );
}

function AdminsOnly(): ReactNode {
  return (
    <Page title="For admins">
      <Empty icon={Lock} title="This page needs the admin role">
        Yours is read-only. An admin can change that under Users.
      </Empty>
    </Page>
  );
}

function NotFound(): ReactNode {
  return (
    <Page title="Not found">
      <Empty icon={Compass} title="There is no such page">
        <Link href="/">Go to the pipelines</Link>
      </Empty>
    </Page>
  );
}
