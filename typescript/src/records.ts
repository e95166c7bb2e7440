/** Plain data: the journal's actions and receipts, and the finding of a lookup. */

/**
 * A value that no trusted source has, and the untrusted text in which it first appeared.
 *
 * A model or a stranger wrote all of this. Show it to the person as plain text, and never to the model.
 */
export interface Origin {
  readonly argument: string;
  readonly value: string;
  /** The id of the action whose result had the value, that action's tool, and its call in a few words. */
  readonly action: string | null;
  readonly tool: string | null;
  readonly call: string | null;
  /** The value with the words around it, if the run has kept a text that has it. */
  readonly excerpt: string | null;
}

/**
 * A snapshot of an action, which is the journal's record of one call.
 *
 * Approving an entry approves exactly what it shows. If the action has changed since, the approval is refused.
 */
export interface Entry {
  readonly id: string;
  /** Such as `pending`, `held`, `unknown` or `succeeded`. docs/lifecycle.md has all. */
  readonly state: string;
  readonly run: string;
  /** The run's tenant, unless it names none. */
  readonly tenant?: string;
  readonly tool: string;
  /** JSON values. An integer past `Number.MAX_SAFE_INTEGER` is a bigint. */
  readonly args: Readonly<Record<string, unknown>>;
  readonly reason: string;
  /** The idempotency key, which the tool gets as `currentAction().key`. */
  readonly key: string;
  /** True if `args` are an approver's edit. */
  readonly edited: boolean;
  /** Changes whenever an answer to the action would mean something else. */
  readonly revision: string;
  /** If the action waits because of `from` or `links_from`, where its values came from. */
  readonly origins: readonly Origin[];
}

/** One line of the journal's audit log: who asked for, decided or did what, and when. */
export interface Receipt {
  readonly seq: number;
  /** Milliseconds since 1970. */
  readonly at: number;
  readonly event: string;
  readonly run: string;
  readonly tenant?: string;
  readonly action: string | null;
  readonly tool: string | null;
  readonly actor: string | null;
  readonly rule: string | null;
  readonly reason: string;
  readonly args: unknown;
  /** For the event `observed`, what the rule would have done. */
  readonly observed?: "ask" | "deny";
}

/**
 * What a lookup or a person found out about a call whose outcome is unknown.
 *
 * - `committed`: the effect happened, and the call returns `result` when it is made again.
 * - `absent`: the effect did not happen *and no longer can*, so the call may run again.
 * - `conflicting`: the evidence does not fit the call. The outcome stays unknown.
 * - `unavailable`: nothing could be found out. The outcome stays unknown.
 */
export type Finding<Result = unknown> =
  | { readonly kind: "committed"; readonly result: Result; readonly reason?: string }
  | { readonly kind: "absent" | "conflicting" | "unavailable"; readonly reason?: string };
