import {
  keepPreviousData,
  QueryClient,
  useMutation,
  useQuery,
  type UseMutationResult,
  type UseQueryResult,
} from "@tanstack/react-query";
import { api, named, reply } from "./client";
import { token } from "./session";
import type { Agent, Caller, Connector, Pairing, Pipeline } from "./types";

export const queryClient = new QueryClient({
  // An air-gapped browser may take itself for offline.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always", gcTime: 0 } },
});

// What one person has seen is not for the next.
token.subscribe(() => queryClient.clear());

/** The control plane's state, read again while the page is visible and after each action. */
export function useLive<T>(key: unknown[], read: () => Promise<T>, seconds = 2): UseQueryResult<T> {
  return useQuery({ queryKey: ["live", ...key], queryFn: read, refetchInterval: seconds * 1000 });
}

/** The same for a list that stays in view while its search or its length changes. */
export function useLiveList<T>(key: unknown[], read: () => Promise<T>, seconds: number): UseQueryResult<T> {
  return useQuery({
    queryKey: ["live", ...key],
    queryFn: read,
    refetchInterval: seconds * 1000,
    placeholderData: keepPreviousData,
  });
}

/** A question that an agent puts to a database, so it is asked only when it is shown. Its key may hold a password. */
export function useProbe<T>(key: unknown[], ask: (signal: AbortSignal) => Promise<T>): UseQueryResult<T> {
  return useQuery({
    queryKey: ["probe", ...key],
    queryFn: ({ signal }) => ask(signal),
    refetchOnWindowFocus: false,
    gcTime: 0,
  });
}

/** It counts as done once the page shows its effect. */
export function useAction<T, Input = void>(act: (input: Input) => Promise<T>): UseMutationResult<T, Error, Input> {
  // Some lists wait for an agent, which may be the very thing that is down.
  const refresh = () => queryClient.invalidateQueries({ queryKey: ["live"] });
  const patience = () => new Promise((resolve) => setTimeout(resolve, 500));
  return useMutation({ mutationFn: act, onSettled: () => Promise.race([refresh(), patience()]) });
}

export function useCaller(): UseQueryResult<Caller> {
  return useQuery({
    queryKey: ["live", "caller"],
    queryFn: () => reply(api.GET("/v1/session")),
    refetchInterval: 3000,
    // Every button asks, and would otherwise fetch it as it appears.
    staleTime: 3000,
  });
}

export function useIsAdmin(): boolean {
  return useCaller().data?.role === "admin";
}

/** With the brokers. */
export function useAgents(): UseQueryResult<Agent[]> {
  return useLive(["agents"], () => reply(api.GET("/v1/agents")));
}

export function usePipelines(): UseQueryResult<Pipeline[]> {
  return useLive(["pipelines"], () => reply(api.GET("/v1/pipelines")));
}

export function usePipeline(name: string): UseQueryResult<Pipeline> {
  return useLive(["pipeline", name], () => reply(api.GET("/v1/pipelines/{name}", named(name))), 1);
}

export function usePairing(capture: string, apply: string): UseQueryResult<Pairing> {
  const params = { path: { capture, apply } };
  return useLive(["pairing", capture, apply], () => reply(api.GET("/v1/pairings/{capture}/{apply}", { params })));
}

export function useConnectors(): UseQueryResult<Connector[]> {
  return useLive(["connectors"], () => reply(api.GET("/v1/connectors")), 5);
}
