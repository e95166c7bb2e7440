/** Tells from an error whether a request may have arrived. HTTP libraries share no class for that. */

const NEVER_SENT = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused)$/;
const LOST_NAME = /Timeout|Connection|Abort|Socket|^E(CONNRESET|CONNABORTED|PIPE|TIMEDOUT)$|^UND_ERR_/;
const LOST_MESSAGE = new RegExp(
  "fetch failed|failed to fetch|^terminated$|socket hang up|ECONNRESET|ETIMEDOUT|timed out|timeout of|" +
    "connection (error|lost|closed|reset|terminated)|network ?error",
  "i",
);

/** How many causes deep an error is searched. This also ends the search if the causes form a circle. */
const MAX_DEPTH = 8;

/** Says whether the error shows that no connection was made, so that nothing can have happened. */
export function wasNeverSent(error: unknown, depth = 0): boolean {
  if (!isObject(error) || depth > MAX_DEPTH) return false;
  const causes = causesOf(error);
  const allCauses = causes.length > 0 && causes.every((cause) => wasNeverSent(cause, depth + 1));
  return NEVER_SENT.test(String(error.code)) || allCauses;
}

/** Says whether the error, or any of its causes, looks like a timeout, an abort or a lost connection. */
export function looksLost(error: unknown, depth = 0): boolean {
  if (!isObject(error) || depth > MAX_DEPTH || wasNeverSent(error)) return false;
  const names = [error.name, error.code, error.constructor?.name];
  return (
    names.some((name) => LOST_NAME.test(String(name))) ||
    LOST_MESSAGE.test(String(error.message)) ||
    causesOf(error).some((cause) => looksLost(cause, depth + 1))
  );
}

/** An `AggregateError` has several causes, as when a host has several addresses. */
function causesOf(error: Record<string, unknown>): unknown[] {
  return [error.cause, ...(Array.isArray(error.errors) ? (error.errors as unknown[]) : [])].filter(isObject);
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}
