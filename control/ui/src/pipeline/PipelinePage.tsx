import type { ReactNode } from "react";
import { Link } from "wouter";
import { useAgents, usePipeline } from "../api/queries";
import { Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { AvailabilityCard } from "./AvailabilityCard";
import { Charts } from "./Charts";
import { Controls } from "./Controls";
import { DetailsCard } from "./DetailsCard";
import { EventsCard } from "./EventsCard";
import { HealthBadge } from "./health";
import { LoadCard } from "./LoadCard";
import { Path } from "./Path";
import { TargetsCard } from "./TargetsCard";
import { Troubles } from "./Troubles";
import { UpkeepCard } from "./UpkeepCard";

export function PipelinePage({ name }: { name: string }): ReactNode {
  const query = usePipeline(name);
  const agents = useAgents().data ?? [];
  return (
    <Page
      title={name}
      badge={query.data && <HealthBadge of={query.data} />}
      actions={query.data && <Controls pipeline={query.data} />}
    >
      <Loaded query={query}>
        {(pipeline) => (
          <>
            <Troubles pipeline={pipeline} />
            <Path pipeline={pipeline} agents={agents} />
            <Charts pipeline={pipeline} />
            <div className="columns">
              <div className="stack">
                <LoadCard pipeline={pipeline} />
                <TargetsCard pipeline={pipeline} agents={agents} />
                <UpkeepCard pipeline={pipeline} />
              </div>
              <div className="stack">
                <DetailsCard pipeline={pipeline} />
                <AvailabilityCard pipeline={pipeline} agents={agents} />
              </div>
            </div>
            <EventsCard name={name} />
          </>
        )}
      </Loaded>
      {query.isError && <Link href="/">All pipelines</Link>}
    </Page>
  );
}
