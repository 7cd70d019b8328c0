import { Pause, Play, Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation } from "wouter";
import { api, named, reply } from "../api/client";
import type { Pipeline } from "../api/types";
import { Action, QuickAction } from "../components/Action";
import { CheckField, TextField } from "../components/Field";
import { announce } from "../shell/Toasts";
import { forgetFile } from "./keptFile";

export function Controls({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const [, navigate] = useLocation();
  const { name, state } = pipeline;
  const remove = async (form: FormData) => {
    const params = { path: { name }, query: { force: form.has("force") } };
    (await reply(api.DELETE("/v1/pipelines/{name}", { params }))).warnings.forEach(announce);
    forgetFile(name);
    navigate("/", { replace: true });
  };
  const canStart = ["paused", "failed", "restarting"].includes(state);
  return (
    <>
      <QuickAction
        tone={canStart ? "primary" : undefined}
        icon={Play}
        disabled={!canStart}
        act={() => reply(api.POST("/v1/pipelines/{name}/start", named(name)))}
        done={`${name} has started.`}
      >
        Start
      </QuickAction>
      <QuickAction
        icon={Pause}
        disabled={state === "paused" || state === "finished"}
        act={() => reply(api.POST("/v1/pipelines/{name}/pause", named(name)))}
        done={`${name} is paused.`}
      >
        Pause
      </QuickAction>
      <Action
        label="Delete"
        title={`Delete ${name}?`}
        button={{ icon: Trash2 }}
        confirm="Delete"
        isDangerous
        act={remove}
        done={`${name} is deleted.`}
        afterRefusal={() => (
          <CheckField
            name="force"
            label="Forget it anyway"
            hint="What it made on the source then stays, and may keep the log growing. Clean that with sqlflow reset."
          />
        )}
      >
        <p>
          Its slot, publication or triggers are removed from the source. The targets keep their rows, but can only
          follow again after a new load.
        </p>
        <TextField label="Type its name to confirm" required pattern={name.replaceAll(".", "\\.")} title={name} />
      </Action>
    </>
  );
}
