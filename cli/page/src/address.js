// The page's address says what it shows, as in `#/inbox?tool=refund&call=3fa9`. Nothing else does, so a
// reload keeps the place, and nothing but a person's link or key can change it.

import { redraw } from "./redraw.js";

/** @typedef {Record<string, string | null>} Changes A key that is null is taken out of the address. */

/** The changes that close whatever is shown beside the list. */
export const NOTHING_SHOWN = { call: null, timeline: null, of: null, entry: null, grant: null };

export function currentView() {
  return /^#\/(\w+)/.exec(location.hash)?.[1] ?? "inbox";
}

function parameters() {
  return new URLSearchParams(/\?(.*)/.exec(location.hash)?.[1]);
}

/** @param {string} name */
export function parameter(name) {
  return parameters().get(name);
}

/**
 * The address of a view with just these parameters, or else the present address with these changes.
 * @param {Changes} changes
 * @param {string} [view]
 */
export function link(changes, view) {
  const query = view ? new URLSearchParams() : parameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return `#/${view ?? currentView()}${query.size ? `?${query}` : ""}`;
}

/**
 * The changes that show a run's timeline.
 * @param {string} run
 * @param {string | undefined} tenant
 */
export function timelineOf(run, tenant) {
  return { ...NOTHING_SHOWN, timeline: run, of: tenant || null };
}

/** @param {string} address */
export function go(address) {
  history.pushState(null, "", address);
  redraw();
}

/**
 * Changes a filter. That adds no step to the browser's history, since a search changes with each letter.
 * @param {Changes} changes
 */
export function refine(changes) {
  history.replaceState(null, "", link(changes));
  redraw();
}

export function rememberPlace() {
  sessionStorage.setItem(`place in ${currentView()}`, link({}));
}

/**
 * Where the person last was in this view.
 * @param {string} view
 */
export function placeIn(view) {
  return sessionStorage.getItem(`place in ${view}`) ?? link({}, view);
}
