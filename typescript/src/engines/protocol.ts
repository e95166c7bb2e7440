/** The engine's protocol (see docs/serve.md), and what the two ways to reach an engine have in common. */

import type { JsonObject } from "../json.js";

export type Keys = Record<string, unknown>;

export interface Reply {
  ok?: unknown;
  go?: Go;
  error?: Fault;
  warning?: string;
}

export interface Fault {
  kind: string;
  message: string;
}

/** Lets the tool run. The last three keys come only from a server. */
export interface Go {
  action: string;
  key: string;
  args: JsonObject;
  result_rules?: boolean;
  reads_result?: boolean;
  attempt?: string;
  lease_ms?: number;
  timeout_ms?: number | null;
}

/** Why a call was stopped. */
export interface Stop {
  kind: string;
  text: string;
  reason: string;
  action: string | null;
  rule: string | null;
  stuck: boolean;
}

/** The `ok` of a call whose tool has succeeded, now or earlier, or whose error is recorded. */
export interface Ending {
  action: string;
  result: unknown;
  notice: string | null;
  errored?: string;
}

export interface Principal {
  name: string;
  roles: readonly string[];
}

export interface RunSpec {
  name: string;
  tenant?: string;
  principal?: Principal;
  scope?: string;
  barrier?: string;
  read_only?: boolean;
  shared?: boolean;
  children: { name: string; read_only?: boolean }[];
}

export interface CallRequest {
  run: RunSpec;
  call: Keys;
  wait_ms: number;
}

/** How a tool ended. */
export type Outcome = { result: unknown } | { error: string } | { unknown: string };

/** A child process or a server. None of its promises rejects: a failure is a reply with an `error`. */
export interface Engine {
  readonly isRemote: boolean;
  /** Sends a request that has a single reply. */
  request(op: string, keys: Keys): Promise<Reply>;
  /** Asks to run a tool. */
  begin(request: CallRequest): Exchange;
  close(): Promise<void>;
}

/** The messages about one call. */
export interface Exchange {
  /** The permission to run the tool, or `undefined` if the call has ended without one. */
  readonly go: Promise<Go | undefined>;
  /** The call's last reply. It can come while the tool still runs, as it does after a timeout. */
  readonly ended: Promise<Reply>;
  commit(): Promise<Reply>;
  finish(outcome: Outcome): void;
  /** Gives the call up. If its effect could have begun, its outcome becomes unknown. */
  abandon(): void;
}

export function unavailable(message: string): Reply {
  return { error: { kind: "unavailable", message } };
}

export const HAS_ENDED: Reply = { error: { kind: "refused", message: "the call has ended" } };
