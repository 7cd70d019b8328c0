import { useState, type ReactNode } from "react";
import { api, reply } from "../api/client";
import { useLiveList } from "../api/queries";
import type { EventKind } from "../api/types";
import { Badge, type Tone } from "../components/Badge";
import { Button } from "../components/Button";
import { Loaded } from "../components/Loaded";
import { Message } from "../components/Notice";
import { Card } from "../components/Page";
import { Table } from "../components/Table";
import { time, words } from "../lib/format";

const [FEW, ALL] = [10, 1000];

const TONES: Partial<Record<EventKind, Tone>> = {
  failed: "bad",
  restarting: "warn",
  "link-down": "warn",
  warning: "warn",
  "row-set-aside": "warn",
  "plugin-rolled-back": "warn",
  takeover: "warn",
  streaming: "good",
  finished: "good",
  "link-up": "good",
  cutover: "good",
};

export function EventsCard({ name }: { name: string }): ReactNode {
  const [limit, setLimit] = useState(FEW);
  const params = { path: { name }, query: { limit } };
  const query = useLiveList(
    ["events", params],
    () => reply(api.GET("/v1/pipelines/{name}/events", { params })),
    limit === FEW ? 2 : 15,
  );
  const toggle = (
    <Button isSmall onClick={() => setLimit(limit === FEW ? ALL : FEW)}>
      {limit === FEW ? "Show all" : "Show the latest"}
    </Button>
  );
  return (
    <Card title="Events" actions={(query.data?.length ?? 0) >= FEW && toggle}>
      <Loaded query={query}>
        {(events) => (
          <Table
            label="Events"
            rows={events.toReversed()}
            keyOf={(event) => event.id}
            pageRows={25}
            columns={[
              { title: "Time", kind: "narrow", cell: (event) => time(event.at) },
              {
                title: "Event",
                kind: "narrow",
                cell: (event) => <Badge tone={TONES[event.kind]}>{words(event.kind)}</Badge>,
              },
              { title: "Target", kind: "narrow", cell: (event) => event.target },
              { title: "Message", cell: (event) => <Message text={event.message} /> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
