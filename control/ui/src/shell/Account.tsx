import { KeyRound, LogOut, Monitor, Moon, Sun } from "lucide-react";
import type { ReactNode } from "react";
import { NewPasswordField, roleTitle } from "../access/fields";
import { api, reply } from "../api/client";
import { endSession } from "../api/session";
import type { Caller } from "../api/types";
import { ActionForm } from "../components/Action";
import { Button } from "../components/Button";
import { DialogButton } from "../components/Dialog";
import { TextField, textOf } from "../components/Field";
import { useStore } from "../lib/store";
import { forgetDraft } from "../wizard/draft";
import { theme } from "./theme";

const THEMES = [
  { value: "system", title: "System theme", icon: Monitor },
  { value: "light", title: "Light theme", icon: Sun },
  { value: "dark", title: "Dark theme", icon: Moon },
];

export function Account({ caller }: { caller: Caller }): ReactNode {
  const chosen = useStore(theme);
  const signOut = async () => {
    // This browser forgets the session even if the control plane cannot be told.
    if (caller.is_user) await api.DELETE("/v1/session", { signal: AbortSignal.timeout(3000) }).catch(() => null);
    forgetDraft();
    endSession(null);
  };
  const changePassword = async (form: FormData) => {
    const body = { old_password: textOf(form, "old"), new_password: textOf(form, "password") };
    await reply(api.POST("/v1/session/password", { body }));
    endSession("Your password is changed. Sign in with the new one.");
  };
  return (
    <div className="account">
      <div>
        <strong>{caller.name}</strong>
        <span className="hint">
          {roleTitle(caller.role)} {caller.is_user ? "user" : "token"}
        </span>
      </div>
      {caller.is_user && (
        <DialogButton label="Change password" button={{ tone: "quiet", icon: KeyRound, isSmall: true }}>
          {(close) => (
            <ActionForm confirm="Change password" act={changePassword} close={close}>
              <TextField label="Current password" name="old" type="password" autoComplete="current-password" required />
              <NewPasswordField label="New password" />
            </ActionForm>
          )}
        </DialogButton>
      )}
      <Button isSmall tone="quiet" icon={LogOut} onClick={() => void signOut()}>
        Sign out
      </Button>
      <div className="segments" role="group" aria-label="Theme">
        {THEMES.map(({ value, title, icon: Icon }) => (
          <button
            key={value}
            title={title}
            aria-label={title}
            aria-pressed={chosen === value}
            onClick={() => theme.set(value)}
          >
            <Icon aria-hidden />
          </button>
        ))}
      </div>
    </div>
  );
}
