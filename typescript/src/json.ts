/** Reads and writes JSON in which a bigint keeps its digits, which `JSON.parse` and `JSON.stringify` cannot. */

/** JSON data. An integer that a `number` cannot hold exactly is a bigint. */
export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export interface JsonObject {
  [key: string]: Json;
}

/** Writes JSON data, without the properties that are `undefined`. With `sortsKeys`, equal data gives equal text. */
export function stringify(value: unknown, sortsKeys = false): string {
  if (typeof value === "bigint") return String(value);
  // Past 2^53 a number's last digits are not exact. With an exponent it is read as the float that it is.
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) return (value as number).toExponential();
  if (typeof value !== "object" || value === null) return JSON.stringify(value ?? null);
  if (Array.isArray(value)) return `[${value.map((item) => stringify(item, sortsKeys)).join()}]`;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  if (sortsKeys) entries.sort(([one], [other]) => (one < other ? -1 : 1));
  return `{${entries.map(([key, item]) => `${JSON.stringify(key)}:${stringify(item, sortsKeys)}`).join()}}`;
}

/** Reads JSON text that the engine wrote. Throws a `SyntaxError` if it is not JSON. */
export function parse(text: string): unknown {
  // An integer of fewer digits is always safe.
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  // Each large integer travels through `JSON.parse` as a string, under a prefix that no other string can guess.
  const prefix = crypto.randomUUID();
  const quoteOrNumber = /"|-?\d[\d.eE+-]*/g;
  let [quoted, copiedUpTo] = ["", 0];
  for (let found; (found = quoteOrNumber.exec(text));) {
    const [token] = found;
    if (token === '"') {
      quoteOrNumber.lastIndex = endOfString(text, found.index);
    } else if (/^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token))) {
      quoted += `${text.slice(copiedUpTo, found.index)}"${prefix}${token}"`;
      copiedUpTo = quoteOrNumber.lastIndex;
    }
  }
  return JSON.parse(quoted + text.slice(copiedUpTo), (_, value: unknown) =>
    typeof value === "string" && value.startsWith(prefix) ? BigInt(value.slice(prefix.length)) : value,
  );
}

/** Returns the SHA-256 of JSON data, in hexadecimal. The order of an object's keys does not count. */
export async function digest(value: unknown): Promise<string> {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(stringify(value, true)));
  return Array.from(new Uint8Array(hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Returns the position after the string whose opening quote is at `start`. */
function endOfString(text: string, start: number): number {
  let position = start + 1;
  while (position < text.length && text[position] !== '"') position += text[position] === "\\" ? 2 : 1;
  return position + 1;
}
