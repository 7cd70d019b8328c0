import { useState, type ReactNode } from "react";
import { BrokerChoice, MOST_BROKERS } from "../agents/BrokerChoice";
import { HandBack, LinkStandby, UnlinkStandby } from "../agents/Standby";
import { api, named, reply } from "../api/client";
import { useAction, useIsAdmin, useLive } from "../api/queries";
import type { Agent, Pipeline } from "../api/types";
import { Action } from "../components/Action";
import { Badge, StateBadge } from "../components/Badge";
import { Button } from "../components/Button";
import { DialogButton } from "../components/Dialog";
import { Loaded } from "../components/Loaded";
import { ErrorNotice } from "../components/Notice";
import { Card } from "../components/Page";
import { announce } from "../shell/Toasts";

const UNLINK = "Unlink from HA";

interface Props {
  pipeline: Pipeline;
  agents: Agent[];
}

export function AvailabilityCard(props: Props): ReactNode {
  return (
    <Card title="Availability">
      <StandbyAgent {...props} />
      <BrokerFailover {...props} />
    </Card>
  );
}

function StandbyAgent({ pipeline: { standby, runs_on, captured_by }, agents }: Props): ReactNode {
  const hasTakenOver = captured_by !== runs_on;
  return (
    <div className="entry" role="group" aria-label="Standby agent">
      <div className="heading">
        <h3>Standby agent</h3>
        <div className="row">
          {hasTakenOver && <HandBack standby={captured_by} />}
          <span className={standby && !standby.obstacle ? "absent" : undefined}>
            <LinkStandby primary={runs_on} agents={agents} />
          </span>
          {standby && <UnlinkStandby standby={hasTakenOver ? captured_by : standby.agent} label={UNLINK} />}
        </div>
      </div>
      {hasTakenOver && (
        <p>
          {captured_by} has taken over from {runs_on}.
        </p>
      )}
      {standby ? (
        <p>
          <strong>{standby.agent}</strong>{" "}
          <Badge tone={standby.obstacle ? "warn" : "good"}>
            {standby.obstacle ? "Cannot take over" : "Ready to take over"}
          </Badge>
          <span className="hint">{standby.obstacle}</span>
        </p>
      ) : (
        <p className="muted">None. If {captured_by} stops, the source keeps its changes until it is back.</p>
      )}
    </div>
  );
}

function BrokerFailover({ pipeline, agents }: Props): ReactNode {
  const { name, brokers } = pipeline;
  const choose = useIsAdmin() && pipeline.reads_log_files && (
    <DialogButton label="Choose brokers" title="Broker failover" button={{ isSmall: true }} isWide>
      {(close) => <StandbyBrokers pipeline={pipeline} close={close} />}
    </DialogButton>
  );
  return (
    <div className="entry" role="group" aria-label="Broker failover">
      <div className="heading">
        <h3>Broker failover</h3>
        {choose}
      </div>
      {brokers.length === 0 && (
        <p className="muted">
          {pipeline.reads_log_files
            ? "The capture agent reads the log files itself."
            : "Only the capture mode that reads log files uses brokers."}
        </p>
      )}
      {brokers.map((broker, place) => (
        <div key={broker} className="heading" role="group" aria-label={broker}>
          <span className="row">
            <strong>{broker}</strong>
            <StateBadge state={agents.find((agent) => agent.name === broker)?.state ?? "offline"} />
            <Badge>{place === 0 ? "Preferred" : "Standby"}</Badge>
            {broker === pipeline.broker && <Badge tone="info">In use</Badge>}
          </span>
          {brokers.length > 1 && (
            <Action
              label={UNLINK}
              title={`Unlink ${broker}?`}
              button={{ isSmall: true }}
              confirm="Unlink"
              act={() =>
                reply(api.DELETE("/v1/pipelines/{name}/brokers/{broker}", { params: { path: { name, broker } } }))
              }
              done={`${broker} is unlinked.`}
            >
              <p>It keeps its approval and its other pipelines. If it is in use, another takes over at once.</p>
            </Action>
          )}
        </div>
      ))}
    </div>
  );
}

function StandbyBrokers({ pipeline: { name, brokers }, close }: { pipeline: Pipeline; close: () => void }): ReactNode {
  const query = useLive(["brokers", name], () => reply(api.GET("/v1/pipelines/{name}/brokers", named(name))));
  const [preferred] = useState(brokers.slice(0, 1));
  const [chosen, setChosen] = useState(brokers.slice(1));
  const refresh = useAction(() => query.refetch());
  const save = useAction(async () => {
    const path = "/v1/pipelines/{name}/brokers/{broker}";
    // Those that go come first, to make room.
    for (const broker of brokers.filter((it) => ![...preferred, ...chosen].includes(it))) {
      await reply(api.DELETE(path, { params: { path: { name, broker } } }));
    }
    for (const broker of chosen.filter((it) => !brokers.includes(it))) {
      await reply(api.PUT(path, { params: { path: { name, broker } } }));
    }
    announce("The brokers are saved.");
    close();
  });
  return (
    <>
      <p className="muted">
        {preferred.length > 0 ? `${preferred.join()} is preferred. Choose` : "Choose the preferred broker, and then"} up
        to {MOST_BROKERS - 1} standbys that see the same files. If the one in use is lost, the next takes over with
        nothing lost or repeated.
      </p>
      <Loaded query={query}>
        {(list) => (
          <BrokerChoice
            list={list}
            fixed={preferred}
            chosen={chosen}
            onChange={setChosen}
            isRefreshing={refresh.isPending}
            onRefresh={refresh.mutate}
          />
        )}
      </Loaded>
      <ErrorNotice error={save.error} />
      <footer>
        <Button onClick={close}>Cancel</Button>
        <Button tone="primary" isBusy={save.isPending} onClick={() => save.mutate()}>
          Save
        </Button>
      </footer>
    </>
  );
}
