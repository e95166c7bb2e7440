/**
 * One exchange with the engine: ask for permission, run the tool, and report how it ended.
 *
 * This module only carries messages. The engine makes every decision.
 */

import { type Action, runAs } from "./action.js";
import type { Call } from "./call.js";
import { type Ending, type Exchange, type Go, type Outcome, type Reply, unavailable } from "./engines/protocol.js";
import { describe, isRefusal, isWaiting, notRun, refusalOf, Stopped, unwrap } from "./errors.js";
import { looksLost } from "./network-errors.js";
import { Deferred, onAbort, sleep } from "./promises.js";
import { afterResultRules, alreadyDone, isPlaceholder, storable } from "./results.js";

/** The longest text of an error that is sent to the engine to be masked. */
const MAX_CHECKED_ERROR_LENGTH = 1 << 18;

const ABORT_PATIENCE_MS = 2000;

/** How to run a call's tool. */
export interface Execution {
  /** Runs the tool with the arguments that the engine has checked. Its result is what the journal stores. */
  run(args: Record<string, unknown>, action: Action): unknown;
  signals?: readonly (AbortSignal | undefined)[];
  /** Recognises an error by which a framework pauses a tool. It is not recorded as a failure. */
  isPause?(error: unknown): boolean;
}

export interface Success {
  result: unknown;
  /** A sentence for the model, if a person edited the call before it ran. */
  notice: string | null;
  /** Whether the tool has just run, and has a `mask` or `max_words`. */
  hasResultRules?: boolean;
}

type ToolEnd = { result: unknown } | { error: unknown };

export class Attempt {
  /** The attempts whose tools are running, each with its action's id. */
  static readonly #running = new Map<Attempt, string>();

  readonly #call: Call;
  readonly #execution: Execution;
  readonly #exchange: Exchange;
  readonly #recordLateResult: (go: Go, result: unknown) => Promise<void>;
  readonly #toolAbort = new AbortController();
  readonly #callerAborted = new Deferred<{ abortReason: unknown }>();
  #hasToken = false;

  constructor(
    call: Call,
    execution: Execution,
    exchange: Exchange,
    recordLateResult: (go: Go, result: unknown) => Promise<void>,
  ) {
    this.#call = call;
    this.#execution = execution;
    this.#exchange = exchange;
    this.#recordLateResult = recordLateResult;
  }

  /** Says whether a tool in this process may still have this action's effect. A promise can outlive its call. */
  static mayStillTakeEffect(action: string): boolean {
    return [...Attempt.#running].some(([attempt, id]) => id === action && attempt.#mayHaveStarted());
  }

  /** Returns the call's result, or throws a refusal or the tool's own error. */
  async play(): Promise<Success> {
    const listeners = (this.#execution.signals ?? []).map((signal) =>
      onAbort(signal, () => {
        this.#callerAborted.resolve({ abortReason: signal?.reason });
        this.#toolAbort.abort(signal?.reason);
      }),
    );
    try {
      const go = await Promise.race([this.#callerAborted.promise, this.#exchange.go]);
      if (go && "abortReason" in go) return await this.#giveUp(go.abortReason);
      return go ? await this.#runTool(go) : replayed(await this.#exchange.ended);
    } finally {
      for (const stopListening of listeners) stopListening();
    }
  }

  async #runTool(go: Go): Promise<Success> {
    const toolEnded = this.#startTool(go);
    const lastReply = this.#exchange.ended.then((reply) => ({ reply }));
    const first = await Promise.race([this.#callerAborted.promise, toolEnded, lastReply]);
    if ("result" in first) return this.#reportResult(go, first.result);
    if ("error" in first) return this.#reportError(go, first.error);

    // The call is over before its tool. If the tool still succeeds, that settles an unknown outcome.
    void Promise.all([toolEnded, lastReply]).then(async ([end]) => {
      const isReported = "result" in end && this.#mayHaveStarted();
      if (isReported) await this.#recordLateResult(go, await storable(end.result, isRead(go)));
    });
    if ("reply" in first) return this.#stopTool(go, first.reply);
    if (!this.#mayHaveStarted()) return this.#giveUp(first.abortReason, go);
    this.#exchange.finish({ unknown: "its caller aborted it" });
    this.#ending(go, await this.#lastReplySoon(), first.abortReason);
    // The engine has recorded a plain error, so the tool only reads.
    throw aborted(first.abortReason, go);
  }

  async #startTool(go: Go): Promise<ToolEnd> {
    const action = { id: go.action, key: go.key, signal: this.#toolAbort.signal, commit: () => this.#commit(go) };
    Attempt.#running.set(this, go.action);
    try {
      return { result: await runAs(action, () => this.#execution.run(this.#call.typed(go.args), action)) };
    } catch (error) {
      return { error };
    } finally {
      Attempt.#running.delete(this);
    }
  }

  async #commit(go: Go): Promise<void> {
    const { signal } = this.#toolAbort;
    const reply = signal.aborted ? undefined : await this.#exchange.commit();
    // The caller may have been told meanwhile that nothing happened, so the effect must no longer begin.
    if (!reply || signal.aborted) throw isRefusal(signal.reason) ? signal.reason : aborted(signal.reason, go);
    if (reply.error?.kind === "refused") throw notRun("cancelled", reply.error.message, { action: go.action });
    unwrap(reply);
    this.#hasToken = true;
  }

  async #reportResult(go: Go, result: unknown): Promise<Success> {
    const sent = await storable(result, isRead(go));
    this.#exchange.finish({ result: sent });
    const reply = await this.#exchange.ended;
    try {
      const { result: recorded, notice } = this.#ending(go, reply);
      return { result: afterResultRules(go, result, sent, recorded), notice, hasResultRules: go.result_rules };
    } catch (error) {
      if (isRefusal(error, "unknown")) await this.#recordLateResult(go, sent);
      throw error;
    }
  }

  async #reportError(go: Go, error: unknown): Promise<never> {
    // The tool has paused and has not failed, so the call may be made again.
    if ((isWaiting(error) && !this.#mayHaveStarted()) || this.#execution.isPause?.(error)) {
      this.#exchange.abandon();
      await this.#exchange.ended;
      throw error;
    }
    const text = errorText(error, go);
    const outcome: Outcome = this.#isAmbiguous(error) ? { unknown: text } : { error: text };
    this.#exchange.finish(outcome);
    // A log prints an error's cause, and the tool's own error is not masked.
    const { errored = "" } = this.#ending(go, await this.#exchange.ended, go.result_rules ? undefined : error);
    // The refusal of a call inside the tool says "Not run", which is not true of the tool itself.
    const isInnerRefusal = isRefusal(error) && this.#mayHaveStarted();
    if (!isInnerRefusal && (!go.result_rules || errored === describe(error))) throw error;
    throw new Stopped("errored", `Error: ${errored}`, { action: go.action, reason: errored });
  }

  /** Tells the tool that the engine has ended its call, and throws the refusal. */
  #stopTool(go: Go, reply: Reply): never {
    try {
      this.#ending(go, reply);
      throw notRun("cancelled", "the call has ended", { action: go.action });
    } catch (refusal) {
      this.#toolAbort.abort(refusal);
      throw refusal;
    }
  }

  /** Ends a call that its caller aborted before any effect. An approval that it has stays unused. */
  async #giveUp(reason: unknown, go?: Go): Promise<never> {
    this.#exchange.abandon();
    await this.#lastReplySoon();
    throw aborted(reason, go);
  }

  /** A caller who has aborted does not wait long for an engine that is out of reach. The report is still sent. */
  async #lastReplySoon(): Promise<Reply> {
    const over = new AbortController();
    const tooLate = sleep(ABORT_PATIENCE_MS, over.signal).then(() => unavailable("its caller aborted it"));
    return Promise.race([this.#exchange.ended, tooLate]).finally(() => over.abort());
  }

  /** Reads the last reply to a call whose tool has started. */
  #ending(go: Go, reply: Reply, cause?: unknown): Ending {
    try {
      return unwrap(reply, cause);
    } catch (error) {
      const saysNothingRan = reply.error !== undefined || isRefusal(error, "unavailable");
      if (!saysNothingRan) throw error;
      if (!this.#mayHaveStarted()) throw reply.error ? refusalOf(reply.error) : error;
      const reason = reply.error?.message ?? (error as Stopped).reason;
      const text = `Outcome unknown: ${reason}. It may have taken effect, so do not try it another way.`;
      throw new Stopped("unknown", text, { action: go.action, reason, cause });
    }
  }

  #mayHaveStarted(): boolean {
    return this.#hasToken || !this.#call.tool.fenced;
  }

  #isAmbiguous(error: unknown): boolean {
    try {
      // A guarded call inside the tool may be in doubt, or may wait while a part of the tool's work is done.
      return isRefusal(error, "unknown") || isWaiting(error) || (this.#call.tool.ambiguous ?? looksLost)(error);
    } catch {
      return true;
    }
  }
}

export function aborted(cause: unknown, go?: Go): Stopped {
  return notRun("cancelled", "its caller aborted it", { action: go?.action, cause });
}

/** Reads a last reply that came without a `go`. It holds a stored result or a refusal. */
export function replayed(reply: Reply): Success {
  if (reply.error) throw refusalOf(reply.error);
  const { action, result, notice } = unwrap<Ending>(reply);
  if (isPlaceholder(result)) throw alreadyDone(action, "its result is not plain JSON, so it was not stored");
  return { result, notice };
}

function isRead(go: Go): boolean {
  return Boolean(go.result_rules || go.reads_result);
}

function errorText(error: unknown, go: Go): string {
  const text = isRefusal(error) ? `a call inside the tool has no result. ${error.message}` : describe(error);
  if (!go.result_rules) return text.slice(0, 10_000).toWellFormed();
  // Cutting it here could leave half of a secret, which no mask would find.
  return text.length > MAX_CHECKED_ERROR_LENGTH ? "an error whose text is too long to be checked" : text;
}
