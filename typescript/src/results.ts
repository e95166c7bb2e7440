/**
 * A tool's result on its way to the engine and back.
 *
 * If the tool has a `mask` or `max_words`, the engine may change the result. The caller must then get what the
 * engine sent back, and never the original.
 */

import type { Go } from "./engines/protocol.js";
import { Stopped } from "./errors.js";
import { digest, stringify } from "./json.js";
import { encode, isPlainObject, restoreTypes } from "./values.js";

/** The key of the placeholder that the journal gets in place of a result that it cannot replay. */
export const UNSTORED = "$unstored";

/** A result must fit into one line of the engine's protocol, which may have 64 MiB. */
const MAX_BYTES = 60 << 20;

/**
 * Returns what to report as a result: the result itself if a replay would return an equal value, and else a
 * placeholder. With `isRead`, the engine has to see the result, so one with dates or small bigints is sent too.
 */
export async function storable(result: unknown, isRead = false): Promise<unknown> {
  try {
    const data = encode(result ?? null);
    if ((isRead || keepsItsTypes(result)) && fitsIntoALine(stringify(data))) return data;
    // The check for loops compares stored results, so only equal results may have equal placeholders.
    return { [UNSTORED]: await digest(data) };
  } catch {
    return { [UNSTORED]: crypto.randomUUID() };
  }
}

export function isPlaceholder(stored: unknown): boolean {
  return isPlainObject(stored) && UNSTORED in stored;
}

/** Returns `result` if the engine has recorded what was `sent`, and else what it has made of it. */
export function afterResultRules(go: Go, result: unknown, sent: unknown, recorded: unknown): unknown {
  if (!go.result_rules) return result;
  if (isPlaceholder(sent) || isPlaceholder(recorded)) {
    throw withheld(go, "it is too large or is no JSON data, and so cannot be checked");
  }
  if (stringify(sent, true) === stringify(recorded, true)) return result;
  try {
    return restoreTypes(result, recorded);
  } catch {
    throw withheld(go, "its type cannot hold it once it is masked or cut");
  }
}

export function alreadyDone(action: string, reason: string): Stopped {
  return new Stopped("already_done", `Already done, and not run again: ${reason}.`, { action, reason });
}

function withheld(go: Go, why: string): Stopped {
  return alreadyDone(go.action, `its result is withheld, because ${why}`);
}

/** JSON has one kind of integer, so a small bigint would come back as a number, and a date as a string. */
function keepsItsTypes(value: unknown): boolean {
  if (typeof value === "bigint") return !Number.isSafeInteger(Number(value));
  if (typeof value !== "object" || value === null) return true;
  return (Array.isArray(value) || isPlainObject(value)) && Object.values(value).every(keepsItsTypes);
}

function fitsIntoALine(text: string): boolean {
  // One unit of a string takes at most three bytes.
  return text.length * 3 < MAX_BYTES || new TextEncoder().encode(text).length < MAX_BYTES;
}
