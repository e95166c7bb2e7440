/** The running call, as its own tool sees it. */

import { platform } from "#platform";

import { BoundaryError } from "./errors.js";

/** A call that the engine has allowed to start. Its tool gets it from {@link currentAction}. */
export interface Action {
  readonly id: string;
  /** The idempotency key, to pass on to the service that the tool calls. It stays the same on a retry. */
  readonly key: string;
  /** Aborts when the call is cancelled, times out, or is aborted by its caller. Pass it to `fetch`. */
  readonly signal: AbortSignal;
  /**
   * Takes the commit token, which is the engine's permission for the effect to begin. A fenced tool must await
   * this before its effect. If the call has been stopped, this rejects with a refusal.
   */
  commit(): Promise<void>;
}

const running = platform.asyncStorage<Action>();

/** In a runtime without `AsyncLocalStorage`, the action whose tool has not yet reached its first `await`. */
let starting: Action | undefined;

/**
 * Returns the action of the guarded tool that is running, and throws anywhere else.
 *
 * ```ts
 * const sendMail = boundary.guard(async function sendMail({ to }: { to: string }) {
 *   const action = currentAction();
 *   await action.commit(); // Up to here, a cancel or a timeout stops the call.
 *   return mailer.send(to, { idempotencyKey: action.key, signal: action.signal });
 * }, { fenced: true });
 * ```
 */
export function currentAction(): Action {
  const action = runningAction();
  if (action) return action;
  const advice = running ? "" : ". In this runtime, call `currentAction` before the tool's first `await`";
  throw new BoundaryError(`no guarded tool is running here${advice}`);
}

export function runningAction(): Action | undefined {
  return running ? running.getStore() : starting;
}

export function runAs<Result>(action: Action, tool: () => Result): Result {
  if (running) return running.run(action, tool);
  starting = action;
  try {
    return tool();
  } finally {
    starting = undefined;
  }
}
