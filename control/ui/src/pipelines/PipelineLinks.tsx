import type { ReactNode } from "react";
import { Link } from "wouter";

export function PipelineLinks({ names }: { names: string[] }): ReactNode {
  if (names.length === 0) return <span className="muted">None</span>;
  return (
    <span className="row">
      {names.map((name) => (
        <Link key={name} href={`/pipelines/${name}`}>
          {name}
        </Link>
      ))}
    </span>
  );
}
