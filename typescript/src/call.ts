/** A tool call, and its form in the engine's protocol. */

import type { Keys } from "./engines/protocol.js";
import { describe, notRun } from "./errors.js";
import { digest, type Json, parse } from "./json.js";
import type { ToolOptions } from "./tool.js";
import { encode, isPlainObject, restoreTypes } from "./values.js";

export interface CallParts {
  name: string;
  /** An object, or the JSON text that a model wrote, which need not be valid. */
  args: unknown;
  tool: ToolOptions<never>;
  /** What tells this call from an equal one in its run. Sent again with the same ids, it is the same action. */
  ids?: readonly unknown[];
  /** Exempts the call from the check for loops. */
  mayRepeat?: boolean;
  /** The JSON Schema against which the approver's page checks an edit of the arguments. */
  schema?: unknown;
}

export class Call {
  readonly name: string;
  readonly tool: ToolOptions<never>;
  readonly #args: unknown;
  /** The protocol's `call` object, without a `cwd`. It rejects with a refusal if it cannot be built. */
  readonly spec: Promise<Keys>;

  /** Copies the arguments at once, so that a caller who changes them later does not change the call. */
  constructor(parts: CallParts) {
    this.name = parts.name;
    this.tool = parts.tool;
    this.#args = parts.args;
    this.spec = specOf(parts);
    // Whoever uses the call awaits this. Until then, a refusal must not count as an unhandled rejection.
    this.spec.catch(() => undefined);
  }

  /** Gives the arguments that the engine has checked the types that the caller passed. */
  typed(checked: Json): Record<string, unknown> {
    return restoreTypes(this.#args, checked) as Record<string, unknown>;
  }
}

async function specOf({ name, args: given, tool, ids, mayRepeat, schema }: CallParts): Promise<Keys> {
  let args: Json;
  try {
    args = encode(given);
  } catch (cause) {
    throw notRun("malformed", `its arguments cannot be read: ${describe(cause)}`, { cause });
  }
  const spec: Keys = { name, args, schema, fenced: tool.fenced, timeout_ms: tool.timeoutMs, may_repeat: mayRepeat };
  try {
    const copy = (): never => (typeof args === "string" ? parse(args) : restoreTypes(given, args)) as never;
    if (tool.key) spec.key = requireThat(await tool.key(copy()), "a key is a string", isString);
    if (tool.facts) spec.facts = encode(requireThat(await tool.facts(copy()), "facts are an object", isPlainObject));
  } catch (cause) {
    throw notRun("denied", `its key or its facts failed: ${describe(cause)}`, { cause });
  }
  // The name and the arguments count too, because a provider may reuse a call's id.
  return { ...spec, step: ids && (await digest([name, args, ...ids])) };
}

function requireThat(value: unknown, rule: string, holds: (value: unknown) => boolean): unknown {
  if (!holds(value)) throw new TypeError(rule);
  return value;
}

function isString(value: unknown): boolean {
  return typeof value === "string";
}
