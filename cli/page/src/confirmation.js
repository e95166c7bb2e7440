// Every change to the journal takes two steps: a button asks a question, and another button confirms it.
// This is the only module that sends an answer.
//
// The confirming button is never where a button that asks is, so no double click or tap does both. A
// question is about what was on the screen when it was asked. If that changes, it cannot be confirmed.

import { html, nothing } from "lit-html";
import { Refusal, explain, post } from "./api.js";
import { overview, refreshOverview, whyNotLive } from "./live.js";
import { redraw } from "./redraw.js";

/**
 * @typedef {object} Question
 * @property {string} subject What it is about, such as a call's id. It is dropped when that leaves the screen.
 * @property {string} about The same in words.
 * @property {string} title
 * @property {() => unknown} body Draws what stands above the buttons.
 * @property {string} label The text of the confirming button.
 * @property {"yes" | "no"} tone
 * @property {() => string | null} obstacle Why it cannot be confirmed now, if it cannot.
 * @property {() => object} answer The body of the request.
 * @property {(tooLate: number) => string} done Called once the answer is recorded. Returns what to tell the person.
 * @property {() => Promise<unknown>} [refresh] Loads its subject again.
 */

/** The subject of a question about the whole journal. */
export const JOURNAL = "the journal";

/** @type {{ question: Question, opener: Element | null, problem: string | null, isSending: boolean } | null} */
let open = null;
/** What came of the last answer. */
let outcome = { subject: "", text: "" };
/** Whether the person seems to be typing a text that is meant for somewhere else. See keyboard.js. */
export let isTypingAstray = false;

/** @param {boolean} value */
export function setTypingAstray(value) {
  if (isTypingAstray === value) return;
  isTypingAstray = value;
  redraw();
}

export function openQuestion() {
  return open?.question;
}

/** @param {string} subject */
export function outcomeOf(subject) {
  return outcome.subject === subject ? outcome.text : "";
}

/** @param {Question} question */
export function ask(question) {
  if (open?.isSending) return;
  open = { question, opener: document.activeElement, problem: null, isSending: false };
  redraw();
  // The focus never starts on the confirming button, where a held Enter would press it.
  const panel = document.getElementById("question");
  /** @type {HTMLElement | null | undefined} */ (panel?.querySelector("input, textarea") ?? panel)?.focus();
}

export function dismiss() {
  const opener = open?.opener;
  open = null;
  redraw();
  if (opener instanceof HTMLElement) opener.focus();
}

/** @param {string | null} subject What the page shows now. */
export function dropQuestionUnlessAbout(subject) {
  if (open && ![subject, JOURNAL].includes(open.question.subject)) open = null;
}

/** @param {Question} question */
function obstacleTo(question) {
  if (isTypingAstray) return "You seem to be typing, so nothing is confirmed. Press Esc.";
  if (overview?.is_viewer) return "You may only view.";
  return whyNotLive() ? "The page is not live, so nothing can be confirmed." : question.obstacle();
}

export async function confirm() {
  const asked = open;
  if (!asked || asked.isSending || obstacleTo(asked.question)) return;
  const { question } = asked;
  const reply = post("answer", question.answer());
  Object.assign(asked, { isSending: true, problem: null });
  redraw();
  try {
    outcome = { subject: question.subject, text: question.done((await reply).too_late) };
  } catch (error) {
    const start = error instanceof Refusal ? "Not done" : "It may or may not be done";
    asked.problem = `${start}: ${explain(error)}`;
    // The person may have moved on meanwhile, and must still hear of it.
    if (open !== asked) lostAnswer = `${question.about}. ${asked.problem}`;
  }
  refreshOverview();
  await question.refresh?.();
  asked.isSending = false;
  const hasFocus = document.activeElement?.closest("#question") || document.activeElement === document.body;
  const isOver = open === asked && !asked.problem;
  if (isOver) open = null;
  redraw();
  if (isOver && hasFocus) document.getElementById("next")?.focus();
}

/** An answer that failed after its question had left the screen. It is shown until it is acknowledged. */
export let lostAnswer = "";

export function acknowledgeLostAnswer() {
  lostAnswer = "";
  redraw();
}

/**
 * Draws the open question, if it is about this subject.
 * @param {string | null} subject
 */
export function questionAbout(subject) {
  if (!open || open.question.subject !== subject) return nothing;
  const { question, problem, isSending } = open;
  const obstacle = isSending ? null : obstacleTo(question);
  // `detail` counts the clicks in quick succession. The second of a double click was aimed at something else.
  const click = (/** @type {MouseEvent} */ event) => event.detail <= 1 && confirm();
  return html`<section id="question" tabindex="-1" aria-labelledby="question-title">
    <div class="words">
      <h3 id="question-title">${question.title}</h3>
      ${question.body()}
    </div>
    <p role="alert">${[problem, obstacle].filter(Boolean).join(". ")}</p>
    <div class="choices">
      <button type="button" @click=${dismiss}>Back <kbd>Esc</kbd></button>
      <button type="button" id="confirm" class=${question.tone} aria-disabled=${isSending || obstacle !== null} @click=${click}>
        ${question.label} <kbd>Ctrl+Enter</kbd>
      </button>
    </div>
  </section>`;
}

/**
 * The foot of the shown item: its open question, a line of news, and its buttons. The line and the buttons
 * have fixed sizes and the question grows upwards, so no button ever moves.
 * @param {string | null} subject
 * @param {unknown} news
 * @param {unknown} buttons
 */
export function controls(subject, news, buttons) {
  return html`${questionAbout(subject)}
    <p id="status" role="status" tabindex="0">${news}</p>
    <div id="buttons">${buttons}</div>`;
}

/**
 * A button at the foot. It is off if `action` is false.
 * @param {string} label
 * @param {string | null} key Its shortcut.
 * @param {(() => void) | false} action
 */
export function footButton(label, key, action, tone = "") {
  return html`<button type="button" class=${tone} data-key=${key ?? nothing} ?disabled=${!action} @click=${action || nothing}>
    ${label} ${key && html`<kbd aria-hidden="true">${key}</kbd>`}
  </button>`;
}
