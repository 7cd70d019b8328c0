import { Blocks } from "lucide-react";
import type { ReactNode } from "react";
import { api, reply } from "../api/client";
import { useConnectors, useLive, usePipelines } from "../api/queries";
import { CodeBlock } from "../components/Code";
import { Empty, Loaded } from "../components/Loaded";
import { Card, Page } from "../components/Page";
import { Table } from "../components/Table";
import { engineOf } from "../connection/connection";
import { PipelineLinks } from "../pipelines/PipelineLinks";
import { Capabilities, PluginCard, rolesOf } from "./PluginCard";

export function PluginsPage(): ReactNode {
  const [connectors, pipelines] = [useConnectors(), usePipelines().data ?? []];
  return (
    <Page title="Plugins" lead="Every connector runs in a sandbox, with only the capabilities that it asks for.">
      <Loaded query={useLive(["plugins"], () => reply(api.GET("/v1/plugins")))}>
        {(plugins) => {
          const names = [...new Set(plugins.map((plugin) => plugin.name))];
          return (
            <>
              {names.map((name) => (
                <PluginCard
                  key={name}
                  name={name}
                  versions={plugins.filter((it) => it.name === name).toReversed()}
                  pipelines={pipelines}
                />
              ))}
              {names.length === 0 && (
                <div className="card stack">
                  <Empty icon={Blocks} title="No plugin has been published">
                    A signed connector for another engine appears here for approval. Its key stays with its author.
                  </Empty>
                  <CodeBlock
                    label="Write and publish one"
                    text={"sqlflow plugin new NAME\nsqlflow plugin publish FILE.wasm"}
                  />
                </div>
              )}
              <Card
                title="On the agents"
                lead="These are built in, or given to an agent as a file. They are upgraded with it."
              >
                <Loaded query={connectors}>
                  {(all) => (
                    <Table
                      label="Connectors on the agents"
                      rows={all.filter((it) => !names.includes(it.name))}
                      columns={[
                        { title: "Connector", cell: (it) => <strong>{engineOf(it.name)}</strong> },
                        { title: "Version", cell: (it) => it.version },
                        { title: "Serves as", cell: rolesOf },
                        { title: "Capabilities", cell: (it) => <Capabilities asked={it.capabilities} /> },
                        {
                          title: "Used by",
                          cell({ schemes }) {
                            const serves = (url: string) => schemes.some(({ name }) => url.startsWith(`${name}:`));
                            const users = pipelines.filter(
                              (it) => serves(it.source) || it.targets.some(({ url }) => serves(url)),
                            );
                            return <PipelineLinks names={users.map((it) => it.name)} />;
                          },
                        },
                      ]}
                    />
                  )}
                </Loaded>
              </Card>
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
