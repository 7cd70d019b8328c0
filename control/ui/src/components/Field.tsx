import { Search } from "lucide-react";
import { useEffect, useId, useRef, type ComponentProps, type ReactNode } from "react";
import { Message } from "./Notice";

interface Labelled {
  label: string;
  hint?: string;
}

interface TextFieldProps extends Labelled, ComponentProps<"input"> {
  /** It keeps the form from being sent. */
  problem?: string;
  onText?: (text: string) => void;
}

export function TextField({ label, hint, problem, onText, ...rest }: TextFieldProps): ReactNode {
  const id = useId();
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.setCustomValidity(problem ?? ""), [problem]);
  return (
    <Field id={id} label={label} hint={problem ?? hint} isWrong={problem !== undefined}>
      <input
        id={id}
        ref={input}
        aria-describedby={`${id}-hint`}
        aria-invalid={problem !== undefined}
        autoComplete="off"
        autoCapitalize="off"
        spellCheck={false}
        onChange={(event) => onText?.(event.target.value)}
        {...rest}
      />
    </Field>
  );
}

export function SelectField({ label, hint, ...rest }: Labelled & ComponentProps<"select">): ReactNode {
  const id = useId();
  return (
    <Field id={id} label={label} hint={hint}>
      <select id={id} aria-describedby={`${id}-hint`} {...rest} />
    </Field>
  );
}

function Field(props: Labelled & { id: string; isWrong?: boolean; children: ReactNode }): ReactNode {
  return (
    <div className="field">
      <label htmlFor={props.id}>{props.label}</label>
      {props.children}
      <div id={`${props.id}-hint`} className={props.isWrong ? "hint wrong" : "hint"} aria-live="polite">
        {props.hint && <Message text={props.hint} />}
      </div>
    </div>
  );
}

export function CheckField({ label, hint, ...rest }: Labelled & ComponentProps<"input">): ReactNode {
  return (
    <label className="check">
      <input type="checkbox" {...rest} />
      <span>
        {label}
        {hint && <span className="hint">{hint}</span>}
      </span>
    </label>
  );
}

export function SearchField(props: { label: string; value: string; onText: (text: string) => void }): ReactNode {
  return (
    <div className="search">
      <Search aria-hidden />
      <input
        type="search"
        aria-label={props.label}
        placeholder={props.label}
        value={props.value}
        onChange={(event) => props.onText(event.target.value)}
        // It must not send the form around it.
        onKeyDown={(event) => event.key === "Enter" && event.preventDefault()}
      />
    </div>
  );
}

export interface Choice<T> {
  value: T;
  title: string;
  hint?: string;
  /** Why it cannot be chosen. */
  obstacle?: string;
}

interface ChoicesProps<T> {
  label: string;
  choices: Choice<T>[];
  value: T | undefined;
  onChoose: (value: T) => void;
}

export function Choices<T extends string>({ label, choices, value, onChoose }: ChoicesProps<T>): ReactNode {
  const group = useId();
  return (
    <fieldset>
      <legend>{label}</legend>
      <div className="choices">
        {choices.map((choice) => (
          <label key={choice.value} className="choice">
            <input
              type="radio"
              name={group}
              checked={choice.value === value}
              disabled={choice.obstacle !== undefined}
              onChange={() => onChoose(choice.value)}
            />
            <span>
              <strong>{choice.title}</strong> <span className="hint">{choice.obstacle ?? choice.hint}</span>
            </span>
          </label>
        ))}
      </div>
    </fieldset>
  );
}

/** Of a form whose fields keep their own values. */
export function textOf(form: FormData, name: string): string {
  return String(form.get(name) ?? "");
}
