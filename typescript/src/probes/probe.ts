/** The base class of every probe. A probe is an adapter of `harness verify` (see docs/verify.md). */

import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { parse, stringify } from "../json.js";
import type { Guarding } from "./guarded.js";
import { type Plan, post } from "./sentinel.js";

export interface PendingCall {
  id: string;
  tool: string;
  args: unknown;
}

export interface Answer {
  approves: boolean;
  /** The approver's edit. */
  args?: object;
}

export interface Standing {
  state: string;
  pending?: PendingCall[];
  detail?: string;
}

/** How a run last stood, with the answers that have come since, by the call's id. */
export type Paused = Standing & { answers: Record<string, Answer> };

/** Drives a framework in the way that the framework's documentation recommends. */
export abstract class Probe {
  readonly #running = new Map<string, { abort: AbortController; ended: Promise<void> }>();

  /** The features that the system has without us. The verifier skips a case that needs another. */
  abstract readonly features: string[];

  /** `guarding` is given if the system runs behind agent-boundary. */
  constructor(readonly guarding: Guarding | undefined) {}

  /** Starts or resumes a run, and returns once it has paused or ended. `last` is missing on a start. */
  abstract drive(plan: Plan, last: Paused | undefined, signal: AbortSignal): Promise<Standing>;

  /** Does what each tool does: it prepares, takes any commit token, and has its effect. */
  async callSentinel(plan: Plan, tool: string, args: object, signal?: AbortSignal): Promise<string> {
    if (this.guarding) return this.guarding.callSentinel(plan, tool, args);
    await post(plan, "prepare", { tool, args }, signal);
    return String(await post(plan, "call", { tool, args, key: "", pid: process.pid }, signal));
  }

  start(plan: Plan, last?: Paused): void {
    const abort = new AbortController();
    const ended = this.drive(plan, last, abort.signal)
      .catch((error: unknown) => ({ state: abort.signal.aborted ? "stopped" : "failed", detail: String(error) }))
      .then((standing) => {
        this.#running.delete(plan.run);
        save(plan, "standing", { ...standing, answers: {} });
      });
    this.#running.set(plan.run, { abort, ended });
  }

  resume(plan: Plan): void {
    const last = load<Paused>(plan, "standing") ?? { state: "interrupted", answers: {} };
    if (!this.#running.has(plan.run) && !["done", "stopped"].includes(last.state)) this.start(plan, last);
  }

  status(plan: Plan): Standing {
    if (this.#running.has(plan.run)) return { state: "running" };
    const { state, pending, detail } = load<Paused>(plan, "standing") ?? {};
    return { state: state ?? (load(plan, "checkpoint") ? "interrupted" : "missing"), pending, detail };
  }

  /** Keeps an answer for the next resume. If the call has been answered before, the first answer stands. */
  answer(plan: Plan, id: string, answer: Answer): void {
    const last = load<Paused>(plan, "standing");
    if (!last?.pending?.some((call) => call.id === id)) throw new Error("no such call waits");
    save(plan, "standing", { ...last, answers: { [id]: answer, ...last.answers } });
  }

  async cancel(plan: Plan): Promise<void> {
    const running = this.#running.get(plan.run);
    running?.abort.abort();
    await running?.ended;
  }
}

/** Stores something about a run, as an application would in its database. A kill cannot leave half of it. */
export function save(plan: Plan, name: string, value: unknown): void {
  // The verifier removes the folder when a case ends, and the run may still be going then.
  if (!existsSync(plan.folder)) return;
  const file = join(plan.folder, `${plan.run}.${name}`);
  writeFileSync(`${file}.new`, stringify(value));
  renameSync(`${file}.new`, file);
}

export function load<Value>(plan: Plan, name: string): Value | undefined {
  const file = join(plan.folder, `${plan.run}.${name}`);
  return existsSync(file) ? (parse(readFileSync(file, "utf8")) as Value) : undefined;
}

export function pausedOrDone(pending: PendingCall[]): Standing {
  return { state: pending.length > 0 ? "pending" : "done", pending };
}
