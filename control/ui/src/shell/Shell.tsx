import { Blocks, Menu, ScrollText, Server, Users, Workflow, X } from "lucide-react";
import { useRef, useState, type ReactNode } from "react";
import { Link, useLocation } from "wouter";
import { useAgents, useCaller } from "../api/queries";
import type { Caller } from "../api/types";
import { Badge } from "../components/Badge";
import { Button } from "../components/Button";
import { ErrorNotice } from "../components/Notice";
import { Account } from "./Account";
import { Crash } from "./Crash";
import { Toasts } from "./Toasts";

const SECTIONS = [
  { href: "/", title: "Pipelines", icon: Workflow, paths: /^\/($|new|pipelines)/ },
  { href: "/agents", title: "Agents", icon: Server, paths: /^\/agents/ },
  { href: "/plugins", title: "Plugins", icon: Blocks, paths: /^\/plugins/ },
  { href: "/users", title: "Users and tokens", icon: Users, paths: /^\/users/, isForAdmins: true },
  { href: "/audit", title: "Audit log", icon: ScrollText, paths: /^\/audit/, isForAdmins: true },
];

export function Shell({ caller, children }: { caller: Caller; children: ReactNode }): ReactNode {
  const [location] = useLocation();
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  const { error, dataUpdatedAt } = useCaller();
  const pending = useAgents().data?.filter((agent) => agent.approval === "pending").length ?? 0;
  return (
    <div className="shell">
      <button className="button skip" onClick={() => main.current?.focus()}>
        Skip to the page
      </button>
      <aside className={isMenuOpen ? "sidebar open" : "sidebar"}>
        <div className="heading">
          <Brand />
          <Button
            tone="quiet"
            icon={isMenuOpen ? X : Menu}
            aria-label="Menu"
            aria-expanded={isMenuOpen}
            onClick={() => setMenuOpen(!isMenuOpen)}
          />
        </div>
        <nav aria-label="Main" onClick={() => setMenuOpen(false)}>
          {SECTIONS.filter((it) => !it.isForAdmins || caller.role === "admin").map((section) => (
            <Link key={section.href} href={section.href} aria-current={section.paths.test(location) && "page"}>
              <section.icon aria-hidden />
              {section.title}
              {section.href === "/agents" && pending > 0 && <Badge tone="warn">{pending} pending</Badge>}
            </Link>
          ))}
        </nav>
        <Account caller={caller} />
      </aside>
      <main ref={main} tabIndex={-1} className={error ? "stale" : undefined}>
        <ErrorNotice
          error={error}
          tone="warn"
          title={`Not updated since ${new Date(dataUpdatedAt).toLocaleTimeString()}`}
        />
        <Crash key={location}>{children}</Crash>
      </main>
      <Toasts />
    </div>
  );
}

export function Brand(): ReactNode {
  return (
    <span className="brand">
      <img src="/logo.svg" alt="" width={28} height={28} />
      SQLFlow
    </span>
  );
}
