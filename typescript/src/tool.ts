/** Describes how a tool's code behaves, which the policy file cannot know. */

import type { Entry, Finding } from "./records.js";

type MaybePromise<Value> = Value | PromiseLike<Value>;

/** Describes how a tool behaves. Pass it to `Boundary.guard`, or in the `tools` of a framework's guard. */
export interface ToolOptions<Args = Record<string, unknown>, Result = unknown> {
  /**
   * Promises that the tool has no effect before `await currentAction().commit()`. Until then, a cancel, an
   * abort or a timeout stops the call for certain.
   */
  fenced?: boolean;
  /** How long the tool may run. Then `currentAction().signal` aborts, and the call is refused. */
  timeoutMs?: number;
  /** How long a call waits for a person before it is refused as `pending` or `held`. The default is 0. */
  waitMs?: number;
  /** Makes the business key. Each key has its effect once, across runs and machines. */
  key?: (args: Args) => MaybePromise<string>;
  /** Returns what your program knows about the call. A rule reads that as `facts.NAME`. */
  facts?: (args: Args) => MaybePromise<Record<string, unknown>>;
  /** Says whether the tool's error leaves its effect in doubt. By default, timeouts and lost connections do. */
  ambiguous?: (error: unknown) => boolean;
  /** Asks the service that the tool calls whether an unknown action took effect. */
  lookup?: (entry: Entry, signal: AbortSignal) => MaybePromise<Finding<Result>>;
  /** How long `lookup` may take. After that, the outcome stays unknown. The default is 10,000. */
  lookupTimeoutMs?: number;
}

/** A longer timer would overflow, and fire at once. */
const MAX_MILLISECONDS = 2 ** 31 - 1;

export function checkTimes(tool: Pick<ToolOptions, "timeoutMs" | "waitMs" | "lookupTimeoutMs">): void {
  for (const name of ["timeoutMs", "waitMs", "lookupTimeoutMs"] as const) {
    const time = tool[name] ?? 0;
    if (!Number.isInteger(time) || time < 0 || time > MAX_MILLISECONDS) {
      throw new RangeError(`\`${name}\` must be a whole number from 0 to ${MAX_MILLISECONDS}`);
    }
  }
}
