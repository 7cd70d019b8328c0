import { RefreshCw } from "lucide-react";
import type { ReactNode } from "react";
import type { Broker, BrokerList } from "../api/types";
import { Badge, StateBadge } from "../components/Badge";
import { Button } from "../components/Button";
import { CodeBlock } from "../components/Code";
import { Disclosure } from "../components/Page";
import { InstallButton } from "./Install";

/** The preferred one and two standbys. */
export const MOST_BROKERS = 3;

interface Props {
  list: BrokerList;
  /** The preferred one first. */
  chosen: string[];
  /** Those that are not offered, as they are listed elsewhere. */
  fixed?: string[];
  onChange: (chosen: string[]) => void;
  isRefreshing: boolean;
  onRefresh: () => void;
}

export function BrokerChoice({ list, chosen, fixed = [], onChange, isRefreshing, onRefresh }: Props): ReactNode {
  const all = [...fixed, ...chosen];
  const offered = list.brokers.filter((broker) => !fixed.includes(broker.name));
  const toggle = ({ name }: Broker) =>
    onChange(chosen.includes(name) ? chosen.filter((it) => it !== name) : [...chosen, name]);
  return (
    <div className="stack">
      {offered.length === 0 && <p className="muted">No {fixed.length > 0 && "other "}broker has joined.</p>}
      {offered.map((broker) => {
        const place = all.indexOf(broker.name);
        return (
          <div key={broker.name} className="entry">
            <div className="row">
              <label className="check">
                <input
                  type="checkbox"
                  checked={place >= 0}
                  disabled={place < 0 && (!broker.is_eligible || all.length >= MOST_BROKERS)}
                  onChange={() => toggle(broker)}
                />
                <strong>{broker.name}</strong>
              </label>
              <StateBadge state={broker.state} />
              <Badge tone={broker.is_eligible ? "good" : "warn"}>
                {broker.is_eligible ? "Eligible" : "Not eligible"}
              </Badge>
              {place >= 0 && <Badge tone="info">{place === 0 ? "Preferred" : "Standby"}</Badge>}
            </div>
            <p className="hint">{broker.is_eligible ? broker.firewall.text : broker.reason}</p>
            {!broker.is_eligible && (
              <Disclosure title="Start it with this source's folders">
                <CodeBlock label={`Run on the machine of ${broker.name}`} text={broker.install_command} />
              </Disclosure>
            )}
          </div>
        );
      })}
      <div className="row">
        <InstallButton kind="broker" folders={list.folders} button={{ isSmall: true }} />
        <Button isSmall icon={RefreshCw} isBusy={isRefreshing} onClick={onRefresh}>
          Refresh
        </Button>
      </div>
    </div>
  );
}
