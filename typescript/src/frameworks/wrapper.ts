/** The code that the guards for the three frameworks share. */

import { platform } from "#platform";

import { runningAction } from "../action.js";
import type { Execution, Success } from "../attempt.js";
import { answerKeys, type Boundary } from "../boundary.js";
import { Call } from "../call.js";
import { type Conversation, disown, quotesDisownedText } from "../conversation.js";
import { BoundaryError, describe, isRefusal } from "../errors.js";
import { digest, stringify } from "../json.js";
import type { Entry } from "../records.js";
import { Run } from "../run.js";
import { checkTimes, type ToolOptions } from "../tool.js";
import { encode, isPlainObject } from "../values.js";
import type { FrameworkOptions } from "./options.js";

/** A person's answer, as a framework has carried it. */
export interface Decision {
  approves: boolean;
  reason?: string;
  /** The arguments to run with, in place of the requested ones. */
  edit?: unknown;
}

/** So many parts of a conversation always fit into one request. */
const PARTS_PER_REQUEST = 100;
/** At this size a guard forgets which parts it has reported. That only makes it send them again. */
const MAX_REPORTED = 50_000;

/** The run whose tool we are in. An agent that starts here is a sub-agent. */
const outerRun = platform.asyncStorage<Run>();

export class Wrapper {
  readonly #target: Boundary | Run;
  readonly #options: FrameworkOptions;
  /** The parts of conversations that the engine knows, each with its top-level run. */
  readonly #reported = new Set<string>();

  constructor(target: Boundary | Run, options: FrameworkOptions) {
    Object.values(options.tools ?? {}).forEach(checkTimes);
    this.#target = target;
    this.#options = options;
  }

  /** Returns the guard's own run, else the entered run, else the run that is named after `conversation`. */
  run(conversation?: string): Run {
    if (this.#target instanceof Run) return this.#target;
    const run = this.#target.runOfCall() ?? (conversation ? this.#target.run(conversation) : undefined);
    if (run) return run;
    throw new BoundaryError(
      "name the run: call the agent inside `boundary.run(NAME).enter`, or give a graph a `thread_id`",
    );
  }

  isUnguarded(name: string): boolean {
    return this.#options.unguarded?.includes(name) ?? false;
  }

  /** Throws unless `unguarded` names this tool, which the guard cannot check. */
  requireUnguarded(name: string, why: string): void {
    if (this.isUnguarded(name)) return;
    throw new BoundaryError(
      `the tool ${JSON.stringify(name)} would run unguarded: ${why}, or list it in \`unguarded\``,
    );
  }

  /** Builds a call that finds the same action again when the framework resumes. */
  call(name: string, args: unknown, ids: readonly unknown[], schema?: unknown): Call {
    const tools = (this.#options.tools ?? {}) as Record<string, ToolOptions<never>>;
    return new Call({ name, args, ids, schema, tool: (Object.hasOwn(tools, name) && tools[name]) || {} });
  }

  /**
   * Registers the calls of one turn together. Returns the entry of each call for which the framework must pause,
   * and `undefined` for each that can go to its tool, where the engine decides again.
   */
  async waiting(run: Run, calls: readonly Call[]): Promise<(Entry | undefined)[]> {
    let entries = await run.client.submit(calls);
    const lookups = calls.flatMap((call, position) => {
      const entry = entries[position];
      return entry?.state === "unknown" && call.tool.lookup ? [run.client.reconcile(entry.id, call)] : [];
    });
    if ((await Promise.all(lookups)).length > 0) entries = await run.client.submit(calls);
    return entries.map((entry, position) => {
      // A tool with a `waitMs` blocks until a person answers, so the framework need not pause for that.
      const states = calls[position]?.tool.waitMs ? ["unknown"] : ["pending", "held", "unknown"];
      return entry && states.includes(entry.state) ? entry : undefined;
    });
  }

  /**
   * Records the answer that `decisionAt` gives for each of the paused calls. Returns each call that still cannot run,
   * with why its approval did not count, and `undefined` for each of the others.
   */
  async recordAnswers(
    run: Run,
    calls: readonly Call[],
    decisionAt: (position: number) => Decision | undefined,
  ): Promise<({ entry: Entry; refused?: string } | undefined)[]> {
    const entries = await run.client.submit(calls);
    const answers: { refused?: string; isRejected: boolean }[] = [];
    for (const position of calls.keys()) {
      const [entry, decision] = [entries[position], decisionAt(position)];
      // If somebody has edited the call elsewhere, the framework still shows the old arguments.
      const counts = entry && decision && !(decision.approves && entry.edited);
      const refused = counts ? await this.recordAnswer(run, entry, decision) : undefined;
      answers.push({ refused, isRejected: decision?.approves === false });
    }
    const waiting = await this.waiting(run, calls);
    return answers.map(({ refused, isRejected }, position) => {
      const entry = waiting[position];
      // A rejection would tell the model that the call has not run, which nobody knows of an unknown one.
      return entry && (!isRejected || entry.state === "unknown") ? { entry, refused } : undefined;
    });
  }

  /**
   * Records an answer that came through the framework.
   *
   * If an approval does not count and the call still waits, this returns why. If somebody else answered first, it
   * returns nothing, and the call ends as they decided.
   */
  async recordAnswer({ client }: Run, entry: Entry, decision: Decision): Promise<string | undefined> {
    const { approver: by, approverRoles: roles } = this.#options;
    let { approves, reason } = decision;
    const edit = decision.edit === undefined ? undefined : encode(decision.edit);
    if (approves && entry.state === "pending") {
      const why = by
        ? await refusalOf(client.request("approve", { ...answerKeys(entry, { by, roles }), args: edit }))
        : "it came through the framework, and the guard names no `approver`";
      const { state } = await client.find(entry.id);
      if (state === "pending") return why ? `The approval does not count: ${why}.` : "Another person must approve too.";
    }
    if (approves && edit !== undefined) {
      // A person who edits a call has not agreed to the original. So unless the edit would run, it is rejected.
      approves = stringify((await client.find(entry.id)).args, true) === stringify(edit, true);
      reason = "the edit could not be applied, so the call was not run";
    }
    if (approves) return undefined;
    // An agent's token cannot answer on a server, but it can take its own call back.
    const [op, answer] = client.engine.isRemote ? ["cancel", { reason }] : ["reject", { by, roles, reason }];
    await refusalOf(client.request(op, answerKeys(entry.id, answer)));
    return undefined;
  }

  /**
   * Returns a refusal for the model if the call's arguments do not fit the tool's schema. Otherwise the rules could
   * check the string "7", and the framework then convert it to 7.
   */
  async schemaRefusal({ client }: Run, call: Call, schema: unknown): Promise<string | undefined> {
    try {
      const keys = { call: await client.specOf(call), schema: lenient(schema) };
      const { mistakes } = await client.request<{ mistakes: string | null }>("validate", keys);
      return mistakes ? `Not run: ${mistakes}.` : undefined;
    } catch (error) {
      if (isRefusal(error, "malformed", "denied")) return error.message;
      throw error;
    }
  }

  /** Tells the engine what `read` finds, if any decision of the policy depends on a run's labels. */
  async report(run: Run, read: () => Conversation): Promise<void> {
    const { client, family } = run;
    const history = (keys: object): Promise<{ reads_labels: boolean }> =>
      client.request("history", { run: client.run, ...keys });
    if (!(await history({})).reads_labels) return;
    const outer = outerRun?.getStore();
    if (outer && outer.family !== family) {
      const where = `the run ${JSON.stringify(run.name)} is inside a tool of ${JSON.stringify(outer.name)}`;
      throw new BoundaryError(`${where}, and would not share its labels. Run a sub-agent in \`run.child(NAME)\``);
    }
    const found = read();
    const own = await this.#unreported(
      family,
      found.own.map((identity) => ({ identity })),
    );
    if (own.length > 0) await history({ own: own.map(({ id }) => id) });
    const shown = await this.#unreported(family, found.shown);
    for (let start = 0; start < shown.length; start += PARTS_PER_REQUEST) {
      const parts = shown.slice(start, start + PARTS_PER_REQUEST);
      await history({
        shown: parts.map(({ id, tool, content }) => ({ id, tool: tool?.toWellFormed(), text: excerptOf(content) })),
      });
    }
    if (this.#reported.size > MAX_REPORTED) this.#reported.clear();
    for (const { id } of [...own, ...shown]) this.#reported.add(family + id);
    for (const answer of found.answers) disown(family, answer);
    // The prompt of a sub-agent is a task that a model wrote.
    const isSubAgent = outer || runningAction() || client.run.children.length > 0;
    if (this.#options.trustPrompts === false || isSubAgent) return;
    for (const text of found.words) if (!quotesDisownedText(family, text)) await run.said(text);
  }

  /** Surrounds a tool, so that an agent or a guarded function which it starts joins `run`. */
  insideTool<Result>(run: Run, tool: () => Result): Result {
    return outerRun ? outerRun.run(run, () => run.enter(tool)) : tool();
  }

  async #unreported<Part extends { identity: unknown }>(
    family: string,
    parts: Part[],
  ): Promise<(Part & { id: string })[]> {
    const named = parts.map(async (part) => ({ ...part, id: (await digest(part.identity)).slice(0, 32) }));
    return (await Promise.all(named)).filter(({ id }) => !this.#reported.has(family + id));
  }
}

/**
 * Runs a call whose result goes to a model. The journal gets the JSON that the model would read, and so can mask and
 * replay a result that has dates or instances of classes. `isOriginal` says that it was neither masked nor replayed.
 */
export async function callForModel(
  run: Run,
  call: Call,
  execution: Execution,
): Promise<Success & { isOriginal: boolean }> {
  let [output, sent]: unknown[] = [];
  let isExact = true;
  const success = await run.client.call(call, {
    ...execution,
    run: async (args, action) => {
      output = await execution.run(args, action);
      [sent, isExact] = asJson(output);
      return sent;
    },
  });
  // If the JSON leaves something out, as it does of a `Map`, no mask has seen that part.
  const isOriginal = success.result === sent && (isExact || !success.hasResultRules);
  return { ...success, result: isOriginal ? output : success.result, isOriginal };
}

/** Returns a result as JSON data, and whether that is all of it. It must not throw, since the tool has succeeded. */
function asJson(result: unknown): [unknown, boolean] {
  try {
    return [encode(result ?? null), true];
  } catch {
    try {
      // Bytes would become a list of numbers, in which no mask finds a text.
      const withoutBytes = function (this: Record<string, unknown>, key: string, value: unknown): unknown {
        if (ArrayBuffer.isView(this[key])) throw new TypeError("bytes are no JSON data");
        return value;
      };
      return [JSON.parse(JSON.stringify(result, withoutBytes)), false];
    } catch {
      return [result, false];
    }
  }
}

/** Returns the start of any content as text. It only serves to find where a value came from. */
export function excerptOf(content: unknown): string {
  const start = textOf(content).slice(0, 64 << 10);
  return start.toWellFormed();
}

/** Returns the content itself if it is text, and otherwise its JSON. */
export function textOf(content: unknown): string {
  const withoutBytes = (_: string, value: unknown): unknown =>
    typeof value === "bigint" ? String(value) : ArrayBuffer.isView(value) ? `${value.byteLength} bytes` : value;
  return typeof content === "string" ? content : (JSON.stringify(content, withoutBytes) ?? "");
}

/** Returns the text for the model about a call that has no result. */
export function failureText(error: unknown): string {
  return isRefusal(error) ? error.message : describe(error);
}

/** Returns why the engine did not accept a request, or nothing if it did. */
async function refusalOf(request: Promise<unknown>): Promise<string | undefined> {
  try {
    await request;
    return undefined;
  } catch (error) {
    if (error instanceof BoundaryError) return error.message;
    throw error;
  }
}

/** Returns the schema without its bans on missing and on extra arguments, which the framework deals with itself. */
function lenient(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(lenient);
  if (!isPlainObject(schema)) return schema;
  const isKept = ([key, part]: [string, unknown]): boolean =>
    !["required", "additionalProperties"].includes(key) || isPlainObject(part);
  return Object.fromEntries(
    Object.entries(schema)
      .filter(isKept)
      .map(([key, part]) => [key, lenient(part)]),
  );
}
