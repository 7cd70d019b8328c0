import { useEffect, useId, useRef, type ReactNode } from "react";

interface PageProps {
  title: string;
  badge?: ReactNode;
  lead?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Page({ title, badge, lead, actions, children }: PageProps): ReactNode {
  const heading = useRef<HTMLHeadingElement>(null);
  // Keyboards and screen readers then go on from the new page.
  useEffect(() => heading.current?.focus(), [title]);
  return (
    <div className="page stack">
      <title>{`${title} · SQLFlow`}</title>
      <header className="heading">
        <div>
          <div className="row">
            <h1 ref={heading} tabIndex={-1}>
              {title}
            </h1>
            {badge}
          </div>
          {lead && <p className="muted">{lead}</p>}
        </div>
        <div className="row">{actions}</div>
      </header>
      {children}
    </div>
  );
}

export function Card({ title, lead, actions, children }: Omit<PageProps, "badge">): ReactNode {
  const id = useId();
  return (
    <section className="card stack" aria-labelledby={id}>
      <header className="heading">
        <div>
          <h2 id={id}>{title}</h2>
          {lead && <p className="muted">{lead}</p>}
        </div>
        <div className="row">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export function Disclosure({ title, children }: { title: string; children: ReactNode }): ReactNode {
  return (
    <details>
      <summary>{title}</summary>
      <div className="stack">{children}</div>
    </details>
  );
}

export function Facts({ children }: { children: ReactNode }): ReactNode {
  return <dl className="facts">{children}</dl>;
}

export function Fact({ name, children }: { name: string; children: ReactNode }): ReactNode {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}
