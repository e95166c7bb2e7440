// What stands around every view: the tabs, the state of the journal, the pause and the settings.

import { html, nothing } from "lit-html";
import { placeIn } from "./address.js";
import { signOut } from "./api.js";
import { JOURNAL, acknowledgeLostAnswer, ask, dismiss, isTypingAstray, lostAnswer, openQuestion, questionAbout } from "./confirmation.js";
import { hasShortcuts } from "./keyboard.js";
import { overview, refreshOverview, whyNotLive } from "./live.js";
import { redraw } from "./redraw.js";

/**
 * @typedef {object} View
 * @property {string} label
 * @property {() => number} [badge] The number on its tab.
 * @property {() => void} [follow] Called before each drawing. It starts to load what the address now names.
 * @property {() => Promise<unknown> | undefined} [refresh] Called again and again while the view is shown.
 * @property {() => string[]} [addresses] The address of each item in its list, for the keys j and k.
 * @property {() => unknown} [list]
 * @property {() => unknown} detail
 */

let showsSettings = false;

/**
 * @param {Record<string, View>} views
 * @param {View} current
 */
export function drawFrame(views, current) {
  const tab = (/** @type {[string, View]} */ [name, view], /** @type {number} */ index) =>
    html`<a href=${placeIn(name)} data-key=${index + 1} aria-current=${view === current ? "page" : "false"}>
      ${view.label} ${view.badge?.() ? html`<span class="pill waits">${view.badge().toLocaleString()}</span>` : nothing}
    </a>`;
  const trouble = troubles();
  const observing = overview?.observing;
  return html`<header>
      <h1>harness</h1>
      <nav aria-label="Views">${Object.entries(views).map(tab)}</nav>
      <p id="banner" role="status" tabindex="0" class=${trouble ? "trouble" : ""}>${trouble || calmStatus()}</p>
      <button type="button" id="pause" ?disabled=${!overview || overview.is_viewer} @click=${askToPause}>${overview?.paused_by ? "Unpause…" : "Pause…"}</button>
      <button type="button" @click=${() => setShowsSettings(true)}>Settings</button>
      ${observing ? html`<p id="observing" class=${observing.is_loud ? "loud" : ""}>${observing.text}</p>` : nothing}
    </header>
    <dialog aria-label="A question, or the settings" @close=${closeDialog}>${dialogContent()}</dialog>`;
}

/** Opens or closes the dialog, which a template cannot do. */
export function syncDialog() {
  const dialog = document.querySelector("dialog");
  if (dialogContent() === nothing) dialog?.close();
  else if (!dialog?.open) dialog?.showModal();
}

function troubles() {
  if (whyNotLive()) return `This page is not live: ${whyNotLive()}`;
  if (isTypingAstray) return "You seem to be typing, so the keys are off. Press Esc.";
  if (!overview) return "";
  const { missing, paused_by, all_paused_by, paused_tenants, for_tenant } = overview;
  const sentences = [
    missing,
    paused_by && `${paused_by} has paused all writes${for_tenant}.`,
    all_paused_by && `${all_paused_by} has paused the writes of every tenant.`,
    paused_tenants.length > 0 && `Paused tenants: ${paused_tenants.join(", ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function calmStatus() {
  if (!overview) return "Loading…";
  return overview.is_behind ? "Reading the journal…" : `Live, as ${overview.person}${overview.for_tenant}`;
}

function askToPause() {
  const isPaused = Boolean(overview?.paused_by);
  const words = isPaused ? "The writes that were held go on at once." : "Every agent’s writes are held until somebody ends the pause.";
  ask({
    subject: JOURNAL,
    about: "The pause",
    title: `${isPaused ? "End the pause" : "Pause all writes"}${overview?.for_tenant}?`,
    body: () => html`<p>${words}</p>`,
    label: isPaused ? "Unpause" : "Pause all writes",
    tone: isPaused ? "yes" : "no",
    obstacle: () => null,
    answer: () => ({ verb: isPaused ? "unpause" : "pause" }),
    done: () => "",
    refresh: refreshOverview,
  });
}

/** @param {boolean} value */
function setShowsSettings(value) {
  showsSettings = value;
  redraw();
}

/** The browser closes a dialog by itself on Esc. */
function closeDialog() {
  if (document.querySelector("dialog")?.open) return;
  showsSettings = false;
  if (openQuestion()?.subject === JOURNAL) dismiss();
  acknowledgeLostAnswer();
}

function dialogContent() {
  if (lostAnswer) {
    return html`<div class="words"><h2>An answer has failed</h2><p>${lostAnswer}</p>
      <button type="button" @click=${acknowledgeLostAnswer}>Close</button></div>`;
  }
  return showsSettings ? settings() : questionAbout(JOURNAL);
}

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
}

function settings() {
  const theme = localStorage.getItem("theme");
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  /** @param {string} name @param {string} value */
  const set = (name, value) => () => {
    localStorage.setItem(name, value);
    applyTheme();
    redraw();
  };
  return html`<div class="words">
    <h2>Settings</h2>
    ${overview?.is_on_server
      ? html`<p>You are signed in as <b>${overview.person}${overview.for_tenant}</b>${overview.is_viewer ? ", and may only view" : ""}.</p>
          <button type="button" @click=${signOut}>Sign out</button>`
      : html`<p>You answer as <b>${overview?.person}${overview?.for_tenant}</b>, on the journal <code>${overview?.journal}</code>.</p>`}
    <button type="button" aria-pressed=${isDark} @click=${set("theme", isDark ? "light" : "dark")}>Dark theme</button>
    <button type="button" aria-pressed=${hasShortcuts()} @click=${set("shortcuts", hasShortcuts() ? "off" : "on")}>Keyboard shortcuts</button>
    <p class="faint">
      <kbd>j</kbd> and <kbd>k</kbd> move through a list, <kbd>/</kbd> searches, and <kbd>1</kbd> to <kbd>5</kbd> change the view.
      A button’s letter asks a question, and <kbd>Ctrl+Enter</kbd> confirms it.
    </p>
    <button type="button" @click=${() => setShowsSettings(false)}>Close</button>
  </div>`;
}
