// Keeps the page up to date, and knows when it is not.

/** @import { Grant, Heading, Overview } from "./replies.js" */
import { Loader, get } from "./api.js";
import { redraw } from "./redraw.js";
import { SteadyList } from "./steady-list.js";

const POLL_MS = 700;
/** A server that has taken this long over one request is taken to hang. */
const HUNG_MS = 4000;

/** @type {Overview | null} */
export let overview = null;
/** @type {SteadyList<Heading>} */
export const waiting = new SteadyList((row) => row.id, groupedByRun);
/** @type {SteadyList<Grant>} */
export const grants = new SteadyList((grant) => grant.id);

const loader = new Loader();
let inboxVersion = 0;
let isHung = false;

/**
 * One text for a run and its tenant. Two tenants may have runs of one name.
 * @param {{ run_id: string, tenant?: string }} row
 */
export function runKey({ run_id, tenant }) {
  return JSON.stringify([tenant ?? "", run_id]);
}

/** @param {Heading[]} rows */
function groupedByRun(rows) {
  /** @type {Map<string, Heading[]>} */
  const groups = new Map();
  for (const row of rows) {
    if (!groups.has(runKey(row))) groups.set(runKey(row), []);
    groups.get(runKey(row))?.push(row);
  }
  return [...groups.values()].flat();
}

/** Why what the page shows may be out of date, or null if it is live. */
export function whyNotLive() {
  return isHung ? "the server has stopped answering." : loader.problem;
}

export function refreshOverview() {
  return loader.load(get("overview", { after: inboxVersion }), (reply) => {
    overview = reply;
    grants.update(reply.grants);
    if (!reply.inbox) return;
    inboxVersion = reply.inbox.version;
    waiting.update(reply.inbox.rows, reply.inbox.ids);
  });
}

/**
 * Runs a task for as long as the page is open, with a pause after each round.
 * @param {() => Promise<unknown> | undefined} task
 */
export async function poll(task) {
  for (;;) {
    await task();
    await new Promise((resume) => setTimeout(resume, overview?.is_behind ? 50 : POLL_MS));
  }
}

export function pollOverview() {
  /** @param {boolean} value */
  const setHung = (value) => {
    if (isHung === value) return;
    isHung = value;
    redraw();
  };
  return poll(async () => {
    const watchdog = setTimeout(() => setHung(true), HUNG_MS);
    await refreshOverview();
    clearTimeout(watchdog);
    setHung(false);
  });
}
