/** Sends the requests of one run to the engine. */

import { platform } from "#platform";

import { aborted, Attempt, type Execution, replayed, type Success } from "./attempt.js";
import type { Call } from "./call.js";
import type { Engine, Go, Keys, RunSpec } from "./engines/protocol.js";
import { describe, isRefusal, unwrap } from "./errors.js";
import { sleep } from "./promises.js";
import type { Entry, Finding } from "./records.js";
import { alreadyDone, storable } from "./results.js";

const FINDINGS = ["committed", "absent", "conflicting", "unavailable"];

export class RunClient {
  constructor(
    readonly engine: Engine,
    readonly run: RunSpec,
    /** The folder of the run's calls, if it is not the current one. */
    readonly cwd: string | undefined,
    readonly signal: AbortSignal | undefined,
  ) {}

  /**
   * Sends a request that has a single reply, and returns that reply's `ok` value.
   *
   * It reaches only the run's tenant. A framework's checkpoint may hold the id of another tenant's action, if both
   * gave their conversations the same name.
   */
  async request<Value>(op: string, keys: Keys): Promise<Value> {
    return unwrap(await this.engine.request(op, { tenant: this.run.tenant, ...keys }));
  }

  find(action: string): Promise<Entry> {
    return this.request("find", { action });
  }

  /** Returns the protocol's `call` object. A server gets no default folder, since its clients run in many. */
  async specOf(call: Call): Promise<Keys> {
    const cwd = this.cwd ?? (this.engine.isRemote ? undefined : platform.absolutePath("."));
    return { ...(await call.spec), cwd };
  }

  /**
   * Registers the calls of one turn together, so that a pending one can hold the others.
   *
   * Returns an entry for each call, or `undefined` for one that was refused before it got an action. Submitting
   * again only reads the entries anew.
   */
  async submit(calls: readonly Call[]): Promise<(Entry | undefined)[]> {
    const specs = await Promise.all(calls.map((call) => this.specOf(call).catch(() => undefined)));
    const readable = specs.filter((spec) => spec !== undefined);
    if (readable.length === 0) return specs.map(() => undefined);
    const entries = await this.request<(Entry | null)[]>("submit", { run: this.run, calls: readable });
    return specs.map((spec) => (spec && entries.shift()) ?? undefined);
  }

  /** Says for each call whether the run has had it before. Unlike `submit`, this registers nothing. */
  async areRegistered(calls: readonly Call[]): Promise<boolean[]> {
    const steps = await Promise.all(
      calls.map((call) =>
        call.spec.then(
          ({ step }) => step,
          () => "",
        ),
      ),
    );
    return this.request("registered", { run: this.run, steps });
  }

  /**
   * Runs the tool if the engine allows it. Throws a refusal, or the tool's own error.
   *
   * If the outcome is unknown and the tool's lookup settles it, the call is sent once more. The engine then replays
   * the result that was found, or runs the tool if it had no effect.
   */
  async call(call: Call, execution: Execution): Promise<Success> {
    try {
      return await this.#attempt(call, execution);
    } catch (error) {
      if (!isRefusal(error, "unknown") || !error.action || !call.tool.lookup) throw error;
      if (this.#abortedSignal(execution)) throw error;
      const found = await this.reconcile(error.action, call);
      if (found.kind !== "committed" && found.kind !== "absent") {
        error.message += ` Its lookup: ${found.kind}. ${found.reason ?? ""}`.trimEnd();
        throw error;
      }
      return found.kind === "absent" ? this.#attempt(call, execution) : this.#replay(call, error.action);
    }
  }

  /** Runs the tool's lookup for an unknown action, and records the finding in the journal. */
  async reconcile(action: string, call: Call): Promise<Finding> {
    if (Attempt.mayStillTakeEffect(action)) return { kind: "unavailable", reason: "its tool is still running" };
    try {
      const entry = await this.find(action);
      // A late result may have settled it meanwhile.
      if (entry.state === "succeeded") return { kind: "committed", result: undefined };
      if (entry.state !== "unknown") return { kind: "unavailable", reason: `it is ${entry.state}` };
      const found = await lookUp(entry, call);
      await this.request("reconcile", { action, revision: entry.revision, ...(await findingKeys(found)) });
      return found;
    } catch (error) {
      // The engine may be gone, or a server's token may lack the right to reconcile.
      return { kind: "unavailable", reason: describe(error) };
    }
  }

  async #attempt(call: Call, execution: Execution): Promise<Success> {
    const request = { run: this.run, call: await this.specOf(call), wait_ms: call.tool.waitMs ?? 0 };
    const signal = this.#abortedSignal(execution);
    if (signal) throw aborted(signal.reason);
    const withRunSignal = { ...execution, signals: [this.signal, ...(execution.signals ?? [])] };
    const exchange = this.engine.begin(request);
    return new Attempt(call, withRunSignal, exchange, (go, result) => this.#settle(go, result)).play();
  }

  /**
   * Sends a call again for its stored result. If an equal call has taken that first, the engine sees a new call in
   * this one. It is then given up, which is safe because it is sent as fenced.
   */
  async #replay(call: Call, action: string): Promise<Success> {
    const exchange = this.engine.begin({
      run: this.run,
      call: { ...(await this.specOf(call)), fenced: true },
      wait_ms: 0,
    });
    if (!(await exchange.go)) return replayed(await exchange.ended);
    exchange.abandon();
    await exchange.ended;
    throw alreadyDone(action, "an equal call has been given its result");
  }

  /** Settles an action whose tool succeeded after its call had ended. If that fails, it stays unknown. */
  async #settle({ action, attempt }: Go, result: unknown): Promise<void> {
    const [op, keys] = attempt ? ["finish", { attempt }] : ["reconcile", { finding: "committed" }];
    await this.request(op, { action, result, ...keys }).catch(() => undefined);
  }

  #abortedSignal(execution: Execution): AbortSignal | undefined {
    return [this.signal, ...(execution.signals ?? [])].find((signal) => signal?.aborted);
  }
}

/** Returns the keys that carry a finding in a `reconcile` or a `resolve` request. */
export async function findingKeys(finding: Finding): Promise<Keys> {
  const result = await storable(finding.kind === "committed" ? finding.result : null);
  return { finding: finding.kind, result, reason: finding.reason?.toWellFormed() };
}

/** Runs the user's lookup. If that fails or hangs, the finding is `unavailable`. */
async function lookUp(entry: Entry, { tool }: Call): Promise<Finding> {
  const [timeoutMs, over] = [tool.lookupTimeoutMs ?? 10_000, new AbortController()];
  const timedOut: Finding = { kind: "unavailable", reason: `it timed out after ${timeoutMs} ms` };
  try {
    const lookup = tool.lookup?.(entry, over.signal);
    const found = await Promise.race([lookup, sleep(timeoutMs, over.signal).then(() => timedOut)]);
    if (found && FINDINGS.includes(found.kind)) return found;
    return {
      kind: "unavailable",
      reason: `a lookup returns an object whose \`kind\` is one of ${FINDINGS.join(", ")}`,
    };
  } catch (error) {
    return { kind: "unavailable", reason: describe(error) };
  } finally {
    over.abort();
  }
}
