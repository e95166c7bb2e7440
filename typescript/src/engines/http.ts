/** Sends single requests to a server (`harness serve --listen`), with nothing but `fetch`. */

import { BoundaryError, describe } from "../errors.js";
import { parse, stringify } from "../json.js";
import { wasNeverSent } from "../network-errors.js";
import { type Keys, type Reply, unavailable } from "./protocol.js";

/** A reply, or the error that stands in for one. */
export interface Delivery {
  reply: Reply;
  /** `unsent`: no server has got the request. `lost`: a server may or may not have carried it out. */
  failure?: "unsent" | "lost";
}

/** One server's address and token. */
export class Http {
  readonly #base: string;
  readonly #headers: Record<string, string>;
  readonly #fetch: typeof fetch | undefined;

  constructor(url: string, token: string, ownFetch?: typeof fetch) {
    const address = URL.canParse(url) ? new URL(url) : undefined;
    if (!address || !["http:", "https:"].includes(address.protocol)) {
      throw new BoundaryError("`url` is an address such as https://harness.example.com");
    }
    if (address.protocol === "http:" && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(address.hostname)) {
      throw new BoundaryError("the token would cross the network in the clear; use https://");
    }
    // The error of `fetch` about a bad header would repeat the token.
    if (!/^[!-~]+$/.test(token)) throw new BoundaryError("`token` has characters that no token has");
    this.#base = `${address.origin}${address.pathname.replace(/\/$/, "")}/v1/`;
    this.#headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    this.#fetch = ownFetch;
  }

  async post(op: string, keys: Keys, timeoutMs: number): Promise<Delivery> {
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(new Error(`no reply came within ${timeoutMs} ms`)), timeoutMs);
    try {
      const response = await (this.#fetch ?? fetch)(this.#base + op, {
        method: "POST",
        headers: this.#headers,
        body: stringify(keys),
        // A redirect could send the call to a place that the user has not named.
        redirect: "manual",
        signal: timeout.signal,
      });
      return deliveryOf(response.status, await response.text());
    } catch (error) {
      const why = describe(error instanceof Error ? (error.cause ?? error) : error);
      return wasNeverSent(error)
        ? { reply: unavailable(`the server cannot be reached: ${why}`), failure: "unsent" }
        : { reply: unavailable(`no reply came from the server: ${why}`), failure: "lost" };
    } finally {
      clearTimeout(timer);
    }
  }
}

function deliveryOf(status: number, text: string): Delivery {
  try {
    const reply = parse(text) as Reply;
    if ("ok" in reply || reply.go?.attempt || reply.error?.kind) return { reply };
  } catch {
    // This is not the server's own reply, and is dealt with below.
  }
  // A proxy in front has answered. Only with a 3xx or a 4xx has it certainly not passed the request on.
  const message = `the server has answered ${status}, and not as \`harness serve\` does`;
  const kind = { 413: "too_large", 429: "too_many" }[status] ?? "unavailable";
  return { reply: { error: { kind, message } }, failure: status >= 300 && status < 500 ? undefined : "lost" };
}
