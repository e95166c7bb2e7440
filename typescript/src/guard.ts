/** Turns a function into one whose every call goes through the engine. */

import type { Execution } from "./attempt.js";
import { Call } from "./call.js";
import { notRun } from "./errors.js";
import type { Run } from "./run.js";
import { checkTimes, type ToolOptions } from "./tool.js";
import { isPlainObject } from "./values.js";

/** A guarded function. It takes the same parameters as the original, and is always async. */
export type Guarded<Params extends unknown[], Result> = (...params: Params) => Promise<Awaited<Result>>;

/** The options of a function whose first parameter is an object with the call's arguments. */
export interface GuardOptions<Args = Record<string, unknown>, Result = unknown> extends ToolOptions<Args, Result> {
  /** The tool's name in the policy. The default is the function's name, which a bundler may change. */
  name?: string;
}

/** The options of a function that takes its arguments one by one. */
export interface PositionalGuardOptions<Result = unknown> extends GuardOptions<Record<string, unknown>, Result> {
  /** The names under which the rules see the function's first parameters. */
  parameters: readonly string[];
}

export type AnyFunction = (...params: never[]) => unknown;
export type AnyGuardOptions = GuardOptions<never> & { parameters?: readonly string[] };

const definitions = new WeakMap<AnyFunction, Definition>();

/** A function that `guard` was given, with its options. */
export class Definition {
  readonly name: string;

  constructor(
    readonly original: AnyFunction,
    readonly options: AnyGuardOptions,
  ) {
    if (typeof original !== "function") throw new TypeError("`guard` takes a function, and then its options");
    if (/GeneratorFunction/.test(Object.prototype.toString.call(original))) {
      throw new TypeError("a generator's work would run later, unguarded");
    }
    this.name = options.name ?? original.name.replace(/^bound /, "");
    if (!this.name) throw new TypeError("the function has no name for the policy to use; give `{ name }`");
    checkTimes(options);
  }

  /** Returns the definition of a function that `guard` has returned. */
  static of(guarded: AnyFunction): Definition {
    const definition = definitions.get(guarded);
    if (!definition) throw new TypeError("`tool` must be a function that `guard` has returned");
    return definition;
  }

  /** Returns the guarded function. It asks `runOfCall` for the run each time that it is called. */
  guarded(runOfCall: () => Run): AnyFunction {
    const callTool = async (self: unknown, params: unknown[]): Promise<unknown> => {
      const { client } = runOfCall();
      const { args, own } = this.#split(params);
      // In a run that unrelated work shares, equal calls are not a loop.
      const call = new Call({ name: this.name, args, tool: this.options, mayRepeat: client.run.shared });
      return (await client.call(call, this.execution(self, own))).result;
    };
    function guarded(this: unknown, ...params: unknown[]): Promise<unknown> {
      return callTool(this, params);
    }
    definitions.set(guarded, this);
    return Object.defineProperty(guarded, "name", { value: this.name });
  }

  /** `own` are the later parameters, which the program supplies and the rules do not see. */
  execution(self: unknown, own: unknown[]): Execution {
    const { parameters } = this.options;
    return {
      run: (args): unknown => {
        const leading = parameters ? parameters.map((name) => args[name]) : [args];
        return Reflect.apply(this.original, self, [...leading, ...own]);
      },
      signals: own.map(signalIn),
    };
  }

  #split(params: unknown[]): { args: unknown; own: unknown[] } {
    const { parameters } = this.options;
    const count = parameters?.length ?? 1;
    const args = parameters ? Object.fromEntries(parameters.map((name, at) => [name, params[at]])) : (params[0] ?? {});
    const own = params.slice(count);
    // A string or a number there is most likely an argument, which would then run unchecked. A parameter with a
    // default does not count in `length`, so all are looked at, except for the index that `Array.map` adds.
    const isFromMap = typeof own[0] === "number" && Array.isArray(own[1]) && own.length === 2;
    if (isFromMap && this.original.length <= count) return { args, own: [] };
    if (!isPlainObject(args) || own.some(isPrimitive)) {
      const advice = "pass them in one plain object, or name them in `parameters`";
      throw notRun("malformed", `the rules cannot see all arguments of ${this.name}; ${advice}`);
    }
    return { args, own };
  }
}

function isPrimitive(value: unknown): boolean {
  return ["string", "number", "bigint", "boolean"].includes(typeof value);
}

/** Finds a signal that is passed by itself, or in an object of options as `fetch` and the frameworks pass one. */
function signalIn(param: unknown): AbortSignal | undefined {
  const candidates = isPlainObject(param) ? [param.signal, param.abortSignal] : [param];
  return candidates.find((candidate) => candidate instanceof AbortSignal);
}
