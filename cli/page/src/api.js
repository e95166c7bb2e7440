// Requests to the server.

/** @import { Replies } from "./replies.js" */
import { redraw } from "./redraw.js";

const token = new URLSearchParams(location.search).get("token") ?? localStorage.getItem("token") ?? "";
// The token moves from the address to the storage, so that an address can be shared without it. Storage belongs
// to one port, unlike a cookie. See remembered-token.js.
localStorage.setItem("token", token);
history.replaceState(null, "", `/${location.hash}`);

/** The server has answered, and said no. After any other error it is not known what it did. */
export class Refusal extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  // A server's page has no token. Its requests carry the session's cookie.
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { headers, signal: AbortSignal.timeout(60_000), ...options });
  // The session has ended. The same address now shows how to sign in, and leads back here.
  if (response.status === 401 && !token) location.reload();
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

/**
 * @template {keyof Replies} Route
 * @param {Route} route
 * @param {Record<string, string | number | boolean | null | undefined>} query
 * @returns {Promise<Replies[Route]>}
 */
export function get(route, query) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return request(`${route}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`, {});
}

/**
 * @template {keyof Replies} Route
 * @param {Route} route
 * @param {object} body
 * @returns {Promise<Replies[Route]>}
 */
export function post(route, body) {
  return request(route, { method: "POST", body: JSON.stringify(body) });
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  return `the server does not answer.${token && " Is `harness ui` still running?"}`;
}

export async function signOut() {
  await fetch("/auth/sign-out", { method: "POST" });
  location.reload();
}

/** Makes one kind of request, again and again. Replies can overtake each other, so only the latest counts. */
export class Loader {
  /** @type {string | null} Why the latest request failed, if it did. */
  problem = null;
  #requests = 0;

  /**
   * @template Reply
   * @param {Promise<Reply>} reply
   * @param {(reply: Reply) => void} use
   */
  async load(reply, use) {
    const number = ++this.#requests;
    const [outcome] = await Promise.allSettled([reply]);
    if (number !== this.#requests) return;
    this.problem = outcome.status === "rejected" ? explain(outcome.reason) : null;
    if (outcome.status === "fulfilled") use(outcome.value);
    redraw();
  }
}
