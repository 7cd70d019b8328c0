import { useMutation } from "@tanstack/react-query";
import { useState, type FormEvent, type ReactNode } from "react";
import { api, refuse, reply } from "../api/client";
import { beginSession, farewell } from "../api/session";
import { Button } from "../components/Button";
import { TextField, textOf } from "../components/Field";
import { ErrorNotice, Notice } from "../components/Notice";
import { useStore } from "../lib/store";
import { Brand } from "../shell/Shell";

async function signInWithPassword(form: FormData): Promise<void> {
  const body = { user: textOf(form, "user").trim(), password: textOf(form, "password") };
  beginSession((await reply(api.POST("/v1/login", { body }))).token, "user");
}

async function signInWithToken(form: FormData): Promise<void> {
  // People paste it with its quotes, its line or the whole file.
  const token = /(?<![\w.])[0-9a-f]{64}(?![\w.])/.exec(textOf(form, "token"))?.[0];
  if (token === undefined) refuse("bad-token", "that is no API token, which is 64 hexadecimal digits");
  const { error } = await api.GET("/v1/session", { headers: { Authorization: `Bearer ${token}` } });
  if (error) refuse(error.code, error.message);
  beginSession(token, "api-token");
}

export function SignIn(): ReactNode {
  const [usesToken, setUsesToken] = useState(false);
  const signIn = useMutation({ mutationFn: usesToken ? signInWithToken : signInWithPassword });
  const why = useStore(farewell);
  const send = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    signIn.mutate(new FormData(event.currentTarget));
  };
  const change = () => {
    signIn.reset();
    setUsesToken(!usesToken);
  };
  return (
    <main className="sign-in">
      <title>Sign in · SQLFlow</title>
      <Brand />
      <form key={String(usesToken)} className="card stack" onSubmit={send}>
        <h1>Sign in</h1>
        {why && signIn.isIdle && <Notice tone="info">{why}</Notice>}
        {usesToken ? (
          <TextField
            label="API token"
            name="token"
            type="password"
            required
            autoFocus
            hint="The first one is in `admin.toml`, in the control plane's state folder. It is kept until this tab closes."
          />
        ) : (
          <>
            <TextField label="User" name="user" autoComplete="username" required autoFocus />
            <TextField label="Password" name="password" type="password" autoComplete="current-password" required />
          </>
        )}
        <ErrorNotice error={signIn.error} />
        <Button type="submit" tone="primary" isBusy={signIn.isPending}>
          Sign in
        </Button>
        <Button tone="quiet" onClick={change}>
          {usesToken ? "Use a password" : "No user yet? Use a token"}
        </Button>
      </form>
    </main>
  );
}
