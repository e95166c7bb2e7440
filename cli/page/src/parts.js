// Small pieces that several views draw.
//
// A model wrote much of what is shown. lit-html puts each value into the page as text, and never parses it.

/** @import { Argument, Marked, Receipt } from "./replies.js" */
import { html, nothing } from "lit-html";
import { live } from "lit-html/directives/live.js";
import { NOTHING_SHOWN, link, parameter, refine } from "./address.js";

/** How many characters at the end of a path or a command stay visible when its row is too narrow. */
const VISIBLE_END = 24;

const TONES = {
  good: "succeeded released approved granted covered replayed found_committed accepted ready",
  waits: "pending held delegated labelled observed edited",
  bad: "denied rejected unknown errored conflict refused expired cancelled timed_out run_cancelled",
};

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {Marked} parts */
export function marked(parts) {
  return parts.map((part, at) => (at % 2 ? html`<mark title="A hidden character">${part}</mark>` : part));
}

/**
 * A time to the second, with its date unless that is today.
 * @param {number | string} at
 */
export function clock(at) {
  const time = new Date(at);
  const isToday = time.toDateString() === new Date().toDateString();
  const text = isToday ? time.toLocaleTimeString() : time.toLocaleString();
  return html`<time datetime=${time.toJSON()} title=${time.toJSON()}>${text}</time>`;
}

/** @param {number} at */
export function age(at) {
  const minutes = Math.floor((Date.now() - at) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

/**
 * A coloured label for a state or an event.
 * @param {string} event
 */
export function pill(event, text = event.replaceAll("_", " ")) {
  const [tone] = Object.entries(TONES).find(([, events]) => events.split(" ").includes(event)) ?? [""];
  return html`<span class="pill ${tone}">${text}</span>`;
}

/**
 * One line that loses its middle if it does not fit. Two paths often differ only at their ends.
 * @param {string} text
 */
export function withItsEnd(text) {
  const letters = [...text];
  const [start, end] = [letters.slice(0, -VISIBLE_END).join(""), letters.slice(-VISIBLE_END).join("")];
  return html`<code class="with-end" title=${text}><span>${start}</span><span>${end}</span></code>`;
}

/** @param {Argument} argument */
export function argument({ name, value, is_text, lines }) {
  return html`<div>
    <p class="label">${name}${lines > 1 ? ` · ${count(lines, "line")}` : ""}</p>
    <pre class=${is_text ? "" : "json"}>${marked(value)}</pre>
  </div>`;
}

/**
 * One receipt: when it was written, what happened, who did it and why.
 * @param {Receipt} receipt
 */
export function step({ at, event, actor, rule, reason, gist, observed }) {
  const isEdit = event === "approved" && gist !== null;
  const words = [actor && `by ${actor}`, observed && `would ${observed}`, rule, reason, isEdit ? null : gist];
  return html`<span class="step">
    ${clock(at)} ${pill(event, isEdit ? "approved with an edit" : undefined)}
    <span class="faint">${words.filter(Boolean).join(" · ")}</span>
  </span>`;
}

/** The link that leads from an item back to its list. It only shows where the two do not fit side by side. */
export function backToList() {
  return html`<a class="button back" href=${link(NOTHING_SHOWN)} aria-label="Back to the list">‹</a>`;
}

/**
 * @param {string} title
 * @param {string} text
 */
export function emptyState(title, text) {
  return html`<div class="empty"><h2>${title}</h2><p class="faint">${text}</p></div>`;
}

/** @param {string | null} problem */
export function failure(problem) {
  return problem ? html`<p class="warning" role="alert">This cannot be shown: ${problem}</p>` : nothing;
}

/**
 * The text in the field that an event came from.
 * @param {Event} event
 */
export function valueOf(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}

/** @param {string} label */
export function searchField(label) {
  const search = (/** @type {Event} */ event) => refine({ q: valueOf(event) || null });
  return html`<input id="search" type="search" aria-label=${label} placeholder=${label} autocomplete="off"
    .value=${live(parameter("q") ?? "")} @input=${search} />`;
}

/**
 * A menu that narrows a list. If the address names a value that is not among the choices, it is added.
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {string | null} chosen
 * @param {(value: string | null) => void} choose
 */
export function filterMenu(label, choices, chosen, choose) {
  const isListed = chosen === null || choices.some(([value]) => value === chosen);
  const all = isListed ? choices : [[chosen, chosen], ...choices];
  // A tenant's name may be empty, so each real value is set apart from "any" by a prefix.
  const change = (/** @type {Event} */ event) => choose(valueOf(event) ? valueOf(event).slice(1) : null);
  return html`<select aria-label=${label} class=${chosen === null ? "" : "active"} @change=${change}>
    <option value="" .selected=${live(chosen === null)}>${chosen === null ? label : "Any"}</option>
    ${all.map(([value, text]) => html`<option value="=${value}" .selected=${live(value === chosen)}>${text}</option>`)}
  </select>`;
}
