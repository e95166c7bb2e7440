/** Converts a program's values to the JSON data that the rules see, and back, without rounding or loss. */

import type { Json } from "./json.js";

/** Returns a copy of the value as JSON data. Throws a `TypeError` if that would not be exact. */
export function encode(value: unknown): Json {
  if (value === null || ["string", "boolean", "bigint"].includes(typeof value)) return value as Json;
  if (Number.isFinite(value)) return value as number;
  if (Array.isArray(value)) return Array.from(value, encode);
  if (value instanceof Date) return value.toISOString();
  if (value instanceof URL) return value.href;
  if (isPlainObject(value)) {
    const entries = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(entries.map(([key, item]) => [key, encode(item)]));
  }
  throw new TypeError(`${nameOf(value)} cannot be written exactly as JSON`);
}

/**
 * Converts `checked`, the JSON data that the engine approved, to the types that the caller passed.
 * If the caller passed `5n` and an approver changed it to 7, the tool gets `7n`.
 */
export function restoreTypes(original: unknown, checked: unknown): unknown {
  if (Array.isArray(original) && Array.isArray(checked)) {
    // An approver's edit may add items. Those get the type of the last original item.
    return checked.map((item, position) => restoreTypes(original[Math.min(position, original.length - 1)], item));
  }
  if (isPlainObject(original) && isPlainObject(checked)) {
    const entries = Object.entries(checked);
    return Object.fromEntries(entries.map(([key, item]) => [key, restoreTypes(original[key], item)]));
  }
  if (typeof original === "bigint" && Number.isSafeInteger(checked)) return BigInt(checked as number);
  if (original instanceof URL && typeof checked === "string") return new URL(checked);
  if (original instanceof Date && typeof checked === "string") {
    if (Number.isNaN(Date.parse(checked))) throw new TypeError("a date was changed to a text that is no date");
    return new Date(checked);
  }
  return checked;
}

/** Recognises an object literal, also one from another realm, as a test runner's sandbox makes them. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function nameOf(value: unknown): string {
  if (typeof value === "object") return `an instance of ${value?.constructor.name}`;
  return typeof value === "number" ? String(value) : `a value of the type ${typeof value}`;
}
