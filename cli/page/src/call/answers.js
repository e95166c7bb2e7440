// The buttons under a call, and the question that each asks.

/** @import { Card } from "../replies.js" */
/** @import { Question } from "../confirmation.js" */
/** @import { ShownCall } from "./shown.js" */
import { html } from "lit-html";
import { ask, footButton } from "../confirmation.js";
import { overview } from "../live.js";
import { valueOf } from "../parts.js";
import { askToEdit } from "./edit.js";
import { answerTo, nameOf } from "./shown.js";

const TERMS = { run: "For this run", "15m": "For 15 minutes", "1h": "For an hour", "24h": "For a day" };
const TRY_AGAIN = "If the agent no longer waits, have it try again.";

/**
 * Always four buttons, in the same places. Those that do not apply are off.
 * @param {ShownCall | null} call
 */
export function answerButtons(call) {
  const card = call?.card && !call.card.may_not_answer ? call.card : null;
  /** @param {boolean | undefined} applies @param {(call: ShownCall, card: Card) => void} askAbout */
  const when = (applies, askAbout) => (applies && call && card ? () => askAbout(call, card) : false);
  const middle = call?.isInDoubt
    ? [footButton("It did not…", null, when(true, askIfAbsent)), footButton("It happened…", null, when(true, askIfCommitted))]
    : [
        footButton("Edit…", "e", when(call?.isPending, askToEdit)),
        footButton("Approve for…", "g", when(call?.isPending && Boolean(card?.grantable), askToGrant)),
      ];
  return [
    // Saying no needs no role. Nor does it wait for the card, or the letters of the reason would go astray.
    footButton("Reject…", "r", call?.isPending && !overview?.is_viewer ? () => askToReject(call) : false, "no"),
    ...middle,
    footButton("Approve…", "a", when(call?.isPending, askToApprove), "yes"),
  ];
}

/**
 * Asks a question that only holds while the call is as this card shows it.
 * @param {ShownCall} call
 * @param {Card} card
 * @param {string} opener
 * @param {Pick<Question, "title" | "body" | "label" | "answer" | "done">} question
 */
function askAbout(call, card, opener, question) {
  ask({
    ...question,
    subject: call.id,
    about: nameOf(call),
    tone: "yes",
    body: () => html`${question.body()}
      ${[call.change, ...card.warnings].map((text) => text && html`<p class="warning">${text}</p>`)}
      <p><code>${nameOf(call)}</code></p>`,
    obstacle: () => call.whyNot(card, opener),
    answer: () => ({ ...answerTo(card), ...question.answer() }),
    refresh: () => call.refresh(),
  });
}

/** @param {ShownCall} call @param {Card} card */
function askToApprove(call, card) {
  const needsOthers = card.approved_by.length + 1 < card.approvals;
  askAbout(call, card, "Approve…", {
    title: "Let this call run once?",
    body: () => (needsOthers ? html`<p>It runs once ${card.approvals} different people have approved it.</p>` : null),
    label: "Approve this call",
    answer: () => ({ verb: "approve" }),
    done: () => `Approved ${nameOf(call)}. ${TRY_AGAIN}`,
  });
}

/** @param {ShownCall} call @param {Card} card */
function askToGrant(call, card) {
  let term = "run";
  askAbout(call, card, "Approve for…", {
    title: "Approve this call, and others like it?",
    body: () => html`<p>This covers each <b>${card.grantable}</b>, also those that wait now. A deny still holds.</p>
      <select aria-label="For how long" @change=${(/** @type {Event} */ event) => (term = valueOf(event))}>
        ${Object.entries(TERMS).map(([value, text]) => html`<option value=${value} .selected=${value === term}>${text}</option>`)}
      </select>`,
    label: "Approve and grant",
    answer: () => ({ verb: "grant", term }),
    done: () => `Approved ${nameOf(call)}, with a grant. ${TRY_AGAIN}`,
  });
}

/** @param {ShownCall} call @param {Card} card */
function askIfCommitted(call, card) {
  const reason = new Reason("How do you know?");
  askAbout(call, card, "It happened…", {
    title: "Did this call take effect?",
    body: () => html`<p>It will then not run again.</p>${reason.field()}`,
    label: "It happened",
    answer: () => ({ verb: "committed", reason: reason.text }),
    done: () => `Resolved ${nameOf(call)}: it happened.`,
  });
}

/** @param {ShownCall} call @param {Card} card */
function askIfAbsent(call, card) {
  const reason = new Reason("How do you know?");
  askAbout(call, card, "It did not…", {
    title: "Did this call have no effect?",
    body: () => html`<p>It may then run once more. Be sure that the first attempt can no longer land.</p>${reason.field()}`,
    label: "It did not happen",
    answer: () => ({ verb: "absent", reason: reason.text }),
    done: () => `Resolved ${nameOf(call)}: it did not happen.`,
  });
}

/** @param {ShownCall} call */
function askToReject(call) {
  const reason = new Reason();
  ask({
    subject: call.id,
    about: nameOf(call),
    title: "Reject this call?",
    body: () => html`${reason.field()}<p><code>${nameOf(call)}</code></p>`,
    label: "Reject this call",
    tone: "no",
    obstacle: () => (!call.card ? "Loading…" : call.isPending ? null : "This call no longer waits for that answer."),
    answer: () => ({ ...(call.card && answerTo(call.card)), verb: "reject", reason: reason.text }),
    done: () => `Rejected ${nameOf(call)}.`,
    refresh: () => call.refresh(),
  });
}

/** A field for the reason that goes into an answer's receipt. */
export class Reason {
  text = "";

  constructor(hint = "Why not? The model reads this.") {
    this.hint = hint;
  }

  field() {
    const type = (/** @type {Event} */ event) => (this.text = valueOf(event));
    return html`<input class="reason" aria-label="Reason" autocomplete="off" .value=${this.text} @input=${type}
      placeholder=${this.hint} />`;
  }
}
