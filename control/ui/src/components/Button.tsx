import { LoaderCircle, type LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";

export interface ButtonProps extends ComponentProps<"button"> {
  tone?: "primary" | "danger" | "quiet";
  icon?: LucideIcon;
  isSmall?: boolean;
  isBusy?: boolean;
}

export function Button({
  tone,
  icon: Icon,
  isSmall,
  isBusy,
  disabled,
  children,
  onClick,
  ...rest
}: ButtonProps): ReactNode {
  const isOff = isBusy || disabled;
  return (
    <button
      type="button"
      className={["button", tone, isSmall && "small"].filter(Boolean).join(" ")}
      // A disabled button would lose the keyboard's focus.
      aria-disabled={isOff}
      data-busy={isBusy}
      onClick={isOff ? (event) => event.preventDefault() : onClick}
      {...rest}
    >
      {isBusy ? <Spinner /> : Icon && <Icon aria-hidden />}
      {children}
    </button>
  );
}

export function Spinner(): ReactNode {
  return <LoaderCircle className="spinner" aria-hidden />;
}
