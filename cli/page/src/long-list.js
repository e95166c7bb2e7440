// The list beside the shown item. Only the rows near the screen are drawn, so it may have any length.

import { html } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { repeat } from "lit-html/directives/repeat.js";
import { currentView } from "./address.js";
import { redraw } from "./redraw.js";

/** @typedef {{ key: string, draw: () => unknown }} Line */

/** The height of every line. page.css has the same number. */
const LINE_REM = 4;
/** How many lines are drawn above and below the screen. */
const SPARE = 15;

/** The view and the line that were last brought onto the screen. */
let revealed = "";

function linePixels() {
  return LINE_REM * parseFloat(getComputedStyle(document.documentElement).fontSize);
}

/**
 * @param {string} label
 * @param {Line[]} lines
 * @param {string | null} shownKey The line whose item is shown. The list scrolls to it once.
 */
export function longList(label, lines, shownKey) {
  const position = lines.findIndex(({ key }) => key === shownKey);
  if (position >= 0 && revealed !== `${currentView()} ${shownKey}`) queueMicrotask(() => reveal(position));
  revealed = position >= 0 ? `${currentView()} ${shownKey}` : "";

  const scroller = document.querySelector(`#list[aria-label="${label}"]`);
  const onScreen = Math.ceil(innerHeight / linePixels());
  const top = Math.min(Math.floor((scroller?.scrollTop ?? 0) / linePixels()), lines.length - onScreen);
  const first = Math.max(0, top - SPARE);
  const draw = (/** @type {Line} */ line, /** @type {number} */ index) =>
    html`<li aria-setsize=${lines.length} aria-posinset=${first + index + 1}>${line.draw()}</li>`;
  const size = `height: ${lines.length * LINE_REM}rem; padding-top: ${first * LINE_REM}rem`;
  return keyed(label, html`<div id="list" role="region" aria-label=${label} @scroll=${redraw}>
    <ul .style=${size}>${repeat(lines.slice(first, first + onScreen + 2 * SPARE), ({ key }) => key, draw)}</ul>
  </div>`);
}

/**
 * Scrolls to a line, unless most of it is on the screen. A line that was just clicked thus stays where it is.
 * @param {number} position
 */
function reveal(position) {
  const scroller = document.getElementById("list");
  const middle = (position + 0.5) * linePixels();
  if (scroller && (middle < scroller.scrollTop || middle > scroller.scrollTop + scroller.clientHeight)) {
    scroller.scrollTop = middle - scroller.clientHeight / 2;
  }
}
