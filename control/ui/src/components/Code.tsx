import { Check, Copy } from "lucide-react";
import { useState, type ReactNode } from "react";
import { Button } from "./Button";

export function CodeBlock({ label, text }: { label: string; text: string }): ReactNode {
  const [copied, setCopied] = useState<string>();
  const copy = () => void navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <figure className="code" aria-label={label}>
      <figcaption>
        {label}
        <Button isSmall tone="quiet" icon={copied === text ? Check : Copy} onClick={copy}>
          {copied === text ? "Copied" : "Copy"}
        </Button>
      </figcaption>
      <pre tabIndex={0}>{text}</pre>
    </figure>
  );
}
