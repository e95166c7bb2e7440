// The keyboard. A letter can move, or ask a question. Only Ctrl+Enter inside a question confirms one.
//
// A text that is typed outside any field was meant for another place. Its first letter that is no shortcut
// gives it away, and from then on the keys do nothing until Esc is pressed or the page is clicked.

import { confirm, dismiss, isTypingAstray, openQuestion, setTypingAstray } from "./confirmation.js";
import { redraw } from "./redraw.js";

export function hasShortcuts() {
  return localStorage.getItem("shortcuts") !== "off";
}

/** @param {(step: number) => void} move Shows the next item of the list, or with -1 the one before. */
export function listenToKeys(move) {
  addEventListener("pointerdown", () => setTypingAstray(false));
  addEventListener("keydown", (event) => {
    // A link that was just followed may not have been drawn yet.
    redraw();
    if (!event.isComposing && event.target instanceof Element && handle(event, event.target, move)) {
      event.preventDefault();
    }
  });
}

/**
 * Returns whether the key is used up.
 * @param {KeyboardEvent} event
 * @param {Element} target
 * @param {(step: number) => void} move
 */
function handle({ key, ctrlKey, metaKey, altKey, repeat }, target, move) {
  const isInQuestion = target.closest("#question") !== null;
  if (key === "Escape") {
    setTypingAstray(false);
    if (openQuestion()) dismiss();
    else if (target instanceof HTMLInputElement) target.blur();
    else return false;
    return true;
  }
  if (key === "Enter" && (ctrlKey || metaKey)) {
    if (isInQuestion && !repeat) confirm();
    return true;
  }
  // A message for another window may start with "r" and end with Enter, so this only leads to the button.
  if (key === "Enter" && target.matches("input.reason")) {
    document.getElementById("confirm")?.focus();
    return true;
  }
  if (ctrlKey || metaKey || altKey || target.matches("input, textarea, select:not(#question *)")) return false;
  if (key === "Enter" || key === " ") return isTypingAstray || (repeat && isInQuestion);
  // The name of any key that types no letter is longer, such as "Tab".
  if ([...key].length > 1) return false;
  // Under an open question a letter is no shortcut, unless it asks anew because the call has changed.
  const isAskingAnew = "ag".includes(key) && Boolean(openQuestion()?.obstacle());
  const isShortcut = !isTypingAstray && (!openQuestion() || isAskingAnew) && hasShortcuts() && takeShortcut(key, repeat, move);
  if (!isShortcut) setTypingAstray(true);
  return true;
}

/**
 * Returns whether the key is a shortcut. One whose button is off still counts, and does nothing.
 * @param {string} key
 * @param {boolean} isHeld
 * @param {(step: number) => void} move
 */
function takeShortcut(key, isHeld, move) {
  const control = document.querySelector(key === "/" ? "#search" : `[data-key="${CSS.escape(key)}"]`);
  if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (!(control instanceof HTMLElement)) return false;
  else if (key === "/") control.focus();
  else if (!isHeld) control.click();
  return true;
}
