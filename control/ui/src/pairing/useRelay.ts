import type { UseQueryResult } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { api, faultOf, reply } from "../api/client";
import { useAction, usePairing } from "../api/queries";
import type { Fault, Pairing } from "../api/types";
import { bareHost } from "../connection/connection";

interface RelayAddress {
  host: string;
  port: string;
  dialPort: string;
}

/** What has been typed, and not yet paired with. */
export interface RelayEdit extends RelayAddress {
  capture: string;
  apply: string;
}

export interface Relay {
  query: UseQueryResult<Pairing>;
  address: RelayAddress;
  isEdited: boolean;
  isBusy: boolean;
  failure: Fault | undefined;
  isVerified: boolean;
  edit: (change: Partial<RelayAddress>) => void;
  pair: () => void;
  verify: () => void;
}

interface Options {
  capture: string;
  apply: string;
  startsItself: boolean;
  edit: RelayEdit | null;
  onEdit: (edit: RelayEdit | null) => void;
}

function addressOf(pairing: Pairing | undefined): RelayAddress {
  const dialPort = pairing && pairing.dial_port !== pairing.port ? String(pairing.dial_port) : "";
  return { host: pairing?.host ?? "", port: String(pairing?.port ?? ""), dialPort };
}

/** For one pair of agents, so its component takes them as its `key`. */
export function useRelay({ capture, apply, startsItself, edit, onEdit }: Options): Relay {
  const query = usePairing(capture, apply);
  const [pairing, params] = [query.data, { path: { capture, apply } }];
  const stored = addressOf(pairing);
  const address = edit?.capture === capture && edit.apply === apply ? edit : stored;
  const isEdited =
    bareHost(address.host) !== stored.host ||
    address.port !== stored.port ||
    (address.dialPort || address.port) !== (stored.dialPort || stored.port);

  const action = useAction((step: "pair" | "verify") => {
    if (step === "verify") return reply(api.POST("/v1/pairings/{capture}/{apply}/verify", { params }));
    const body = {
      host: bareHost(address.host) || null,
      port: Number(address.port) || null,
      dial_port: Number(address.dialPort) || null,
    };
    return reply(api.PUT("/v1/pairings/{capture}/{apply}", { params, body }));
  });

  // Keys that are pinned are only ever replaced on a click: a changed one may be another machine's.
  const state = query.isFetchedAfterMount ? pairing?.state : undefined;
  const hasStarted = useRef(!startsItself);
  const { mutate } = action;
  useEffect(() => {
    if (state === undefined || hasStarted.current) return;
    hasStarted.current = true;
    if (state !== "verifying") mutate(state === "not-paired" ? "pair" : "verify");
  }, [state, mutate]);

  const isBusy = action.isPending || (startsItself && state === undefined) || state === "verifying";
  const failure = isBusy ? undefined : action.error ? faultOf(action.error) : (pairing?.failure ?? undefined);
  return {
    query,
    address,
    isEdited,
    isBusy,
    failure,
    isVerified: !isBusy && !isEdited && failure === undefined && state === "verified",
    edit: (change) => onEdit({ ...address, ...change, capture, apply }),
    pair: () => mutate("pair", { onSuccess: () => onEdit(null) }),
    verify: () => mutate("verify"),
  };
}
