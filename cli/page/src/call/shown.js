// The call that is on the screen, as the server last described it.

/** @import { Card } from "../replies.js" */
import { Loader, get } from "../api.js";
import { waiting } from "../live.js";

export class ShownCall {
  /** @type {Card | null} The latest card. Answers go by this one. */
  card = null;
  /** @type {Card | null} The last card from when the call was pending. It stays drawn after the call has ended. */
  lastPending = null;
  /** @type {string | null} What has changed since the person opened the call, if anything has. */
  change = null;
  loader = new Loader();

  /** @param {string} id An id, or the start of one. */
  constructor(id) {
    this.id = id;
  }

  refresh() {
    return this.loader.load(get("card", { id: this.id, unless: this.card?.heading.revision }), (card) => {
      if (!card) return;
      const [before, now] = [this.lastPending && substanceOf(this.lastPending), substanceOf(card)];
      this.card = card;
      if (card.heading.state !== "pending") return;
      this.lastPending = card;
      if (!before || before === now) return;
      // A revision is the call's own, a dot, and the stamp of its file.
      const what = before.split(".")[0] === now.split(".")[0] ? "The file" : "The call";
      this.change = `${what} has changed since you opened this, at ${new Date().toLocaleTimeString()}. It is redrawn.`;
    });
  }

  /** The row in the inbox stands in until the card has loaded. */
  get heading() {
    return this.card?.heading ?? waiting.items.get(this.id);
  }

  get isPending() {
    return this.heading?.state === "pending";
  }

  /** Whether a person has to find out if the call took effect. */
  get isInDoubt() {
    const { state, id = "" } = this.card?.heading ?? {};
    return state === "unknown" || (state === "errored" && waiting.current.has(id));
  }

  /**
   * Why an answer to this card would not be to what is on the screen, if it would not.
   * @param {Card} seen
   * @param {string} opener The button that asks anew.
   */
  whyNot(seen, opener) {
    if (this.loader.problem) return `The call cannot be read: ${this.loader.problem}`;
    const waits = this.isPending || this.isInDoubt;
    if (!waits || this.card?.heading.state !== seen.heading.state) return "This call no longer waits for that answer.";
    if (substanceOf(this.card) === substanceOf(seen)) return null;
    return `What you saw has changed. Read it again, and then choose “${opener}” again.`;
  }
}

/**
 * A card's revision without the `+` of each approval so far. Somebody else's approval does not change the call.
 * @param {Card} card
 */
function substanceOf({ heading }) {
  return heading.revision.replaceAll("+", "");
}

/**
 * The keys by which the server refuses an answer to anything but this card.
 * @param {Card} card
 */
export function answerTo({ heading, digest }) {
  return { id: heading.id, revision: heading.revision, digest };
}

/**
 * The call in a few words, so that a message cannot be taken for one about another call.
 * @param {ShownCall} call
 */
export function nameOf({ heading }) {
  return heading ? `${heading.tool} ${heading.gist} in ${heading.run}` : "this call";
}
