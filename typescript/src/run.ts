/** A run: one piece of an agent's work. */

import { platform } from "#platform";

import type { Boundary } from "./boundary.js";
import { Call } from "./call.js";
import { RunClient } from "./client.js";
import { disown, MAX_TEXT_LENGTH } from "./conversation.js";
import { BoundaryError, notRun } from "./errors.js";
import type { AnyFunction, AnyGuardOptions, Guarded, GuardOptions, PositionalGuardOptions } from "./guard.js";
import { Definition } from "./guard.js";

export interface RunOptions {
  /** Whom the run acts for. The default is the boundary's principal. */
  principal?: string;
  roles?: readonly string[];
  /**
   * The customer whose run this is. Each tenant has its own run names, business keys, budgets and approvals.
   * The default is the tenant of the run that has been entered, or else the boundary's. Never take it from a model.
   */
  tenant?: string;
  /** Whether a pending call holds the run's other writes (`run-wide`) or nothing else. The policy has the default. */
  barrier?: "run-wide" | "per-action";
  readOnly?: boolean;
  /** A group of runs, such as one project's. By default each policy file has one. */
  scope?: string;
  /** The folder from which relative paths start. An approval holds only in its own scope and folder. */
  cwd?: string;
  /** Aborts each call that is made through this object. To end the run for good, use `Boundary.cancel`. */
  signal?: AbortSignal;
}

/** One call of a model's turn, for {@link Run.submit}. */
export interface TurnCall {
  /** A function that `guard` has returned, or `undefined` if the model has named no such tool. */
  tool: AnyFunction | undefined;
  /** An object, or the JSON text that the model wrote. */
  args: object | string;
  /** A name for the call's place in its run, such as the provider's id. Under it, a finished call is replayed. */
  id: string;
}

/** The runs that we are in, the innermost last. */
const entered = platform.asyncStorage<readonly Run[]>();

/**
 * One piece of an agent's work, such as a support ticket. Get one from `Boundary.run`. Limits, pins, rejections,
 * labels and the check for loops all apply per run.
 */
export class Run {
  /** @internal */
  readonly boundary: Boundary;
  /** @internal */
  readonly client: RunClient;

  /** @internal */
  constructor(boundary: Boundary, client: RunClient) {
    this.boundary = boundary;
    this.client = client;
  }

  /** @internal Returns the innermost run of this boundary that we are in. */
  static entered(boundary: Boundary): Run | undefined {
    return entered?.getStore()?.findLast((run) => run.boundary === boundary);
  }

  /** The run's name. A child's name follows its parent's, after a slash. */
  get name(): string {
    return [this.client.run, ...this.client.run.children].map((part) => part.name).join("/");
  }

  /** The run's tenant. It is empty if the run names none. */
  get tenant(): string {
    return this.client.run.tenant ?? "";
  }

  /** @internal Names the top-level run, with which this one shares its labels. */
  get family(): string {
    return JSON.stringify([this.tenant, this.client.run.name]);
  }

  /**
   * Calls `work`. Each guarded call that it makes, at once or later, belongs to this run.
   *
   * ```ts
   * await boundary.run("ticket-7", { principal: "ada" }).enter(() => refund({ order: 7 }));
   * ```
   */
  enter<Result>(work: (run: Run) => Result): Result {
    if (!entered) throw new BoundaryError("this runtime has no AsyncLocalStorage; use `run.guard(fn)` instead");
    return entered.run([...(entered.getStore() ?? []), this], () => work(this));
  }

  /** Does what `Boundary.guard` does, for a function whose calls all belong to this run. */
  guard<Params extends unknown[], Result>(
    original: (...params: Params) => Result,
    options: PositionalGuardOptions<Awaited<Result>>,
  ): Guarded<Params, Result>;
  guard<Params extends [args?: object, ...own: unknown[]], Result>(
    original: (...params: Params) => Result,
    options?: GuardOptions<Params[0], Awaited<Result>>,
  ): Guarded<Params, Result>;
  guard(original: AnyFunction, options: AnyGuardOptions = {}): AnyFunction {
    return new Definition(original, options).guarded(() => this);
  }

  /** Returns a run for a sub-agent. It shares this run's rejections, barrier, limits and labels. */
  child(name: string, options: { readOnly?: boolean } = {}): Run {
    const { engine, run, cwd, signal } = this.client;
    const children = [...run.children, { name, read_only: options.readOnly }];
    return new Run(this.boundary, new RunClient(engine, { ...run, children }, cwd, signal));
  }

  /**
   * Reports what the person said. A value that stands in it comes from the source `user`.
   *
   * Never pass a model's words. For text that the person did not write, such as an attachment, set `untrusted`.
   * It then labels the run, and vouches for nothing.
   */
  async said(text: string, { untrusted = false }: { untrusted?: boolean } = {}): Promise<void> {
    if (typeof text !== "string") throw new TypeError(`\`said\` takes a string, and not a ${typeof text}`);
    if (untrusted) disown(this.family, text);
    // Words that are too long vouch for nothing, since a cut could make one value of another.
    if (!untrusted && text.length > MAX_TEXT_LENGTH) return;
    const keys = { run: this.client.run, text: text.slice(0, MAX_TEXT_LENGTH).toWellFormed(), untrusted };
    await this.client.request("said", keys);
  }

  /**
   * For a loop of your own: registers all calls of one turn of the model, so that one which needs a person holds
   * the others. Returns a function for each call, which runs it as its guarded function would, and takes that
   * function's later parameters.
   *
   * ```ts
   * const calls = await run.submit(toolCalls.map(({ id, name, args }) => ({ id, tool: tools[name], args })));
   * for (const call of calls) results.push(await call());
   * ```
   */
  async submit(turn: readonly TurnCall[]): Promise<((...own: unknown[]) => Promise<unknown>)[]> {
    const prepared = turn.map(({ tool, args, id }) => {
      if (!id) throw new TypeError("each call of a turn needs an `id`");
      const definition = tool && Definition.of(tool);
      return (
        definition && {
          definition,
          call: new Call({ name: definition.name, args, tool: definition.options, ids: [id] }),
        }
      );
    });
    await this.client.submit(prepared.flatMap((known) => known?.call ?? []));
    return prepared.map((known) => async (...own) => {
      if (!known) throw notRun("denied", "there is no such tool");
      const play = (): Promise<{ result: unknown }> =>
        this.client.call(known.call, known.definition.execution(undefined, own));
      return (await (entered ? this.enter(play) : play())).result;
    });
  }
}
