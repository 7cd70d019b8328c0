import { SearchX } from "lucide-react";
import { useState, type ReactNode } from "react";
import { api, reply } from "../api/client";
import { useLiveList } from "../api/queries";
import { Badge } from "../components/Badge";
import { Button } from "../components/Button";
import { SearchField } from "../components/Field";
import { Empty, Loaded } from "../components/Loaded";
import { Page } from "../components/Page";
import { Table } from "../components/Table";
import { count, time } from "../lib/format";
import { matches } from "../lib/names";

const MOST_ENTRIES = 10_000;

export function AuditPage(): ReactNode {
  const [limit, setLimit] = useState(100);
  const [search, setSearch] = useState("");
  const log = useLiveList(
    ["audit", limit],
    () => reply(api.GET("/v1/audit", { params: { query: { limit } } })),
    limit / 20,
  );
  return (
    <Page
      title="Audit log"
      lead="Every sign-in, and every request that could change something. Bodies are never recorded."
      actions={<SearchField label="Filter entries" value={search} onText={setSearch} />}
    >
      <Loaded query={log}>
        {(entries) => {
          const rows = entries.filter((it) => matches(`${it.actor} ${it.address} ${it.action} ${it.outcome}`, search));
          return (
            <div className="card stack">
              {rows.length === 0 ? (
                <Empty icon={SearchX} title={search ? "No entry matches" : "Nothing has been done yet"} />
              ) : (
                <Table
                  key={search}
                  label="Audit log"
                  rows={rows.toReversed()}
                  columns={[
                    { title: "Time", kind: "narrow", cell: (entry) => time(entry.at) },
                    { title: "Who", cell: (entry) => entry.actor },
                    { title: "From", kind: "narrow", cell: (entry) => entry.address },
                    { title: "Request", cell: (entry) => <span className="mono">{entry.action}</span> },
                    {
                      title: "Outcome",
                      cell: ({ outcome }) => (
                        <Badge tone={outcome === "ok" ? "good" : outcome ? "bad" : "plain"}>
                          {outcome ?? "unfinished"}
                        </Badge>
                      ),
                    },
                  ]}
                />
              )}
              {entries.length >= limit && (
                <div className="row muted">
                  These are the latest {count(limit)}.
                  {limit < MOST_ENTRIES ? (
                    <Button isSmall onClick={() => setLimit(limit * 10)}>
                      Load older entries
                    </Button>
                  ) : (
                    <code>sqlflow audit --before TIME</code>
                  )}
                </div>
              )}
            </div>
          );
        }}
      </Loaded>
    </Page>
  );
}
