// An edit of a call's arguments. The server checks it as it is typed, and the card shows what it would do.

/** @import { Card, EditPreview } from "../replies.js" */
/** @import { ShownCall } from "./shown.js" */
import { html } from "lit-html";
import { live } from "lit-html/directives/live.js";
import { Loader, post } from "../api.js";
import { ask, openQuestion } from "../confirmation.js";
import { valueOf } from "../parts.js";
import { redraw } from "../redraw.js";
import { answerTo, nameOf } from "./shown.js";

const TITLE = "Run other arguments in place of these?";

/** @type {Edit | null} */
let latest = null;

/** The edit whose question is open, if one is. */
export function openEdit() {
  return openQuestion()?.title === TITLE ? latest : null;
}

/**
 * What the person has typed for this call and not sent. It outlasts a reload, and goes when the tab closes.
 * @param {string} id
 */
export function draftFor(id) {
  return sessionStorage.getItem(`edit of ${id}`);
}

class Edit {
  /** @type {EditPreview | null} */
  preview = null;
  /** @type {string | null} The text that the preview is of. */
  checkedText = null;
  /** Whether the file that the edit writes to has changed under an unchanged text. */
  hasFileChanged = false;
  loader = new Loader();
  #isChecking = false;

  /** @param {Card} card */
  constructor(card) {
    this.card = card;
    this.text = draftFor(card.heading.id) ?? card.editable;
  }

  /** @param {string} text */
  type(text) {
    this.text = text;
    this.check();
    redraw();
    if (text === this.card.editable) this.forget();
    else sessionStorage.setItem(`edit of ${this.card.heading.id}`, text);
  }

  forget() {
    sessionStorage.removeItem(`edit of ${this.card.heading.id}`);
  }

  /** Makes one request at a time, until the latest text has been checked. */
  async check() {
    if (this.#isChecking) return;
    this.#isChecking = true;
    for (let text = null; text !== this.text; ) {
      const args = (text = this.text);
      await this.loader.load(post("edit", { id: this.card.heading.id, args }), (preview) => {
        this.hasFileChanged ||= args === this.checkedText && preview.stamp !== this.preview?.stamp;
        [this.preview, this.checkedText] = [preview, args];
      });
    }
    this.#isChecking = false;
  }

  obstacle() {
    if (this.loader.problem) return this.loader.problem;
    if (this.hasFileChanged) return "The file has changed. Read the diff again, and then choose “Edit…” again.";
    return this.checkedText === this.text ? null : "Checking…";
  }
}

/**
 * @param {ShownCall} call
 * @param {Card} card
 */
export function askToEdit(call, card) {
  const edit = (latest = new Edit(card));
  const type = (/** @type {Event} */ event) => edit.type(valueOf(event));
  ask({
    subject: call.id,
    about: nameOf(call),
    title: TITLE,
    body: () => html`<textarea aria-label="Arguments" spellcheck="false" autocapitalize="off"
      .value=${live(edit.text)} @input=${type}></textarea>`,
    label: "Approve the edit",
    tone: "yes",
    obstacle: () => call.whyNot(card, "Edit…") ?? edit.obstacle(),
    answer: () => ({ ...answerTo(card), verb: "edit", args: edit.text, stamp: edit.preview?.stamp }),
    done: () => {
      edit.forget();
      // From now on the card shows the edit, and not the request that it has replaced.
      call.lastPending = null;
      return `Approved an edit of ${card.heading.tool} in ${card.heading.run}.`;
    },
    refresh: () => call.refresh(),
  });
  edit.check();
}
