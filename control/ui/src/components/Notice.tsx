import { CircleAlert, CircleCheck, Info, TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";
import { faultOf } from "../api/client";
import type { Fault } from "../api/types";

const ICONS = { good: CircleCheck, info: Info, warn: TriangleAlert, bad: CircleAlert };

interface NoticeProps {
  tone: keyof typeof ICONS;
  title?: ReactNode;
  children?: ReactNode;
}

export function Notice({ tone, title, children }: NoticeProps): ReactNode {
  const Icon = ICONS[tone];
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon aria-hidden />
      <div>
        {title && <strong>{title}</strong>}
        {children}
      </div>
    </div>
  );
}

/** Text from the server, a database or a plugin. What it has in backticks is set as code. */
export function Message({ text }: { text: string }): ReactNode {
  const parts = text.split(/`([^`\n]+)`/);
  // SQL that is meant to be copied keeps MySQL's own backticks.
  const isSql = /\b(GRANT|ALTER|CREATE|DROP|SET|SELECT|INSERT|TRUNCATE)\b/.test(text);
  return <p className="message">{isSql ? text : parts.map((it, at) => (at % 2 ? <code key={at}>{it}</code> : it))}</p>;
}

export function FaultNotice({
  fault,
  tone = "bad",
  title,
  children,
}: { fault: Fault } & Partial<NoticeProps>): ReactNode {
  return (
    <Notice tone={tone} title={title}>
      <Message text={fault.message} />
      {fault.advice && (
        <div className="muted">
          <Message text={fault.advice} />
        </div>
      )}
      {children}
      <code className="fault-code">{fault.code}</code>
    </Notice>
  );
}

export function ErrorNotice({ error, ...rest }: { error: Error | null } & Partial<NoticeProps>): ReactNode {
  return error && <FaultNotice fault={faultOf(error)} {...rest} />;
}

export function Messages({ texts }: { texts: string[] }): ReactNode {
  return (
    <div className="scrolls stack" tabIndex={0}>
      {texts.map((text, place) => (
        <Message key={place} text={text} />
      ))}
    </div>
  );
}
