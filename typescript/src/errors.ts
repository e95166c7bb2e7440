/** The package's errors, and which of the engine's replies becomes which. */

import type { Fault, Reply, Stop } from "./engines/protocol.js";

/** The package was used wrongly, or the engine did not accept a request, such as an answer that came too late. */
export class BoundaryError extends Error {
  override readonly name: string = "BoundaryError";

  constructor(
    message: string,
    /** Why, in one word: `invalid`, `refused`, `not_found`, or on a server also `forbidden` or `too_large`. */
    readonly code: string = "invalid",
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

const KINDS = [
  "denied",
  "malformed",
  "rejected",
  "pending",
  "held",
  "running",
  "unknown",
  "expired",
  "cancelled",
  "timed_out",
  "conflict",
  "errored",
  "already_done",
  "unavailable",
] as const;

/** Why a guarded call has no result. docs/typescript.md explains each kind. */
export type RefusalKind = (typeof KINDS)[number];

/** The error of a guarded call that ended without a result. Its `message` is written for the model. */
export type Refusal<Kind extends RefusalKind = RefusalKind> = Kind extends unknown
  ? Error & {
      readonly kind: Kind;
      /** The id of the call's action, which `Boundary.approve` and the like take. */
      readonly action: Kind extends "pending" ? string : string | undefined;
      readonly rule: string | undefined;
      readonly reason: string;
      /** True if the same call has been refused so often that the agent's loop should end. */
      readonly stuck: boolean;
    }
  : never;

interface Details extends ErrorOptions {
  action?: string | null;
  rule?: string | null;
  reason?: string;
  stuck?: boolean;
}

/** A bundler may load this package twice, and `instanceof` would then miss the other copy's refusals. */
const BRAND = Symbol.for("agent-boundary.refusal");

/** The one class behind every member of the union {@link Refusal}. */
export class Stopped extends Error {
  override readonly name = "Refusal";
  readonly action: string | undefined;
  readonly rule: string | undefined;
  readonly reason: string;
  readonly stuck: boolean;

  constructor(
    readonly kind: RefusalKind,
    message: string,
    details: Details = {},
  ) {
    super(message, details.cause === undefined ? {} : { cause: details.cause });
    this.action = details.action ?? undefined;
    this.rule = details.rule ?? undefined;
    this.reason = details.reason || message;
    this.stuck = details.stuck ?? false;
    Object.defineProperty(this, BRAND, { value: true });
  }
}

/**
 * Says whether an error is a refusal, and if any kinds are given, whether it is of one of them.
 *
 * ```ts
 * catch (error) {
 *   if (isRefusal(error, "pending")) askAPerson(error.action);
 * }
 * ```
 */
export function isRefusal<Kind extends RefusalKind = RefusalKind>(
  error: unknown,
  ...kinds: Kind[]
): error is Refusal<Kind> {
  const isBranded = typeof error === "object" && error !== null && BRAND in error;
  return isBranded && (kinds.length === 0 || kinds.includes((error as unknown as { kind: Kind }).kind));
}

/** Says whether a call has no result yet, but may get one if it is made again. */
export function isWaiting(error: unknown): error is Refusal<"pending" | "held" | "running"> {
  return isRefusal(error, "pending", "held", "running");
}

export function notRun(kind: RefusalKind, reason: string, details: Details = {}): Stopped {
  return new Stopped(kind, `Not run: ${reason.replace(/\.$/, "")}.`, { ...details, reason });
}

/** Returns a reply's `ok` value. For an error or a stopped call, it throws, with `cause` if there is one. */
export function unwrap<Value>(reply: Reply, cause?: unknown): Value {
  if (reply.error) {
    const { kind, message } = reply.error;
    throw isOutage(reply.error) ? notRun("unavailable", message) : new BoundaryError(message, kind);
  }
  const stop = stopOf(reply);
  if (stop) throw new Stopped(kindOf(stop), stop.text, { ...stop, cause });
  return reply.ok as Value;
}

/** The refusal of a call whose request got an error, so that its tool did not run. */
export function refusalOf(fault: Fault): Stopped {
  const isMalformed = fault.kind === "invalid" || fault.kind === "too_large";
  return notRun(isOutage(fault) ? "unavailable" : isMalformed ? "malformed" : "denied", fault.message);
}

export function stopOf(reply: Reply): Stop | undefined {
  return (reply.ok as { stopped?: Stop } | null | undefined)?.stopped;
}

/** Returns the text of anything that was thrown, in a form that the engine can read. */
export function describe(error: unknown): string {
  try {
    const text = String(error);
    return (text === "[object Object]" ? JSON.stringify(error) : text).toWellFormed();
  } catch {
    return "an error that has no text";
  }
}

function isOutage(fault: Fault): boolean {
  return ["unavailable", "unauthenticated", "too_many"].includes(fault.kind);
}

function kindOf(stop: Stop): RefusalKind {
  if (stop.kind === "unrecorded") return "unknown";
  if (stop.kind === "no_result") return "already_done";
  // A later engine may have more kinds. Its text still tells the model what happened.
  return KINDS.find((kind) => kind === stop.kind) ?? "denied";
}
