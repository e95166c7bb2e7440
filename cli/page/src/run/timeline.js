// One run: what its agent asked for, who allowed it, and when.

/** @import { Receipt } from "../replies.js" */
import { html, nothing } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { repeat } from "lit-html/directives/repeat.js";
import { link, parameter, timelineOf } from "../address.js";
import { Loader, get } from "../api.js";
import { Reason } from "../call/answers.js";
import { ask, controls, footButton, outcomeOf } from "../confirmation.js";
import { overview, runKey, waiting } from "../live.js";
import { backToList, count, failure, pill, step } from "../parts.js";
import { redraw } from "../redraw.js";
import { entry, openEntry } from "./record.js";

/** How many entries are drawn at first, and how many more each click adds. */
const PAGE = 100;
/** The steps that every call takes. They are only shown while they are its latest. */
const ROUTINE = ["ready", "claimed", "committing"];

/** @type {Timeline | null} */
export let shownTimeline = null;

class Timeline {
  /** @type {Map<string, Receipt[]>} The receipts of each action, and each other receipt alone. The oldest come first. */
  entries = new Map();
  /** @type {Receipt[]} */
  labelled = [];
  /** @type {number | null} The position of the oldest entry that is drawn. Null until all have been read. */
  firstDrawn = null;
  calls = 0;
  isCancelled = false;
  /** Whether the run was erased after its receipts were read, so that they must be read again. */
  isOutdated = false;
  loader = new Loader();
  #after = 0;

  /** @param {string} run @param {string | null} tenant */
  constructor(run, tenant) {
    this.run = run;
    this.tenant = tenant;
    this.key = runKey({ run_id: run, tenant: tenant ?? "" });
  }

  /** The address may hold any text, so what cannot be seen in it is spelled out. */
  get name() {
    const name = this.tenant ? `${this.run} (tenant ${this.tenant})` : this.run;
    return name.replace(/\p{C}/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
  }

  async refresh() {
    for (let hasMore = true; hasMore && this === shownTimeline; ) {
      hasMore = false;
      await this.loader.load(get("timeline", { id: this.run, tenant: this.tenant, after: this.#after }), (page) => {
        page.forEach((receipt) => this.#add(receipt));
        hasMore = page.length > 0;
        if (!hasMore && this.firstDrawn === null) this.#drawFirst();
      });
    }
  }

  /** @param {Receipt} receipt */
  #add(receipt) {
    const key = receipt.action ?? `receipt ${receipt.seq}`;
    this.entries.set(key, [...(this.entries.get(key) ?? []), receipt]);
    this.#after = receipt.seq;
    this.calls += Number(receipt.event === "requested");
    this.isCancelled ||= receipt.event === "run_cancelled";
    this.isOutdated ||= receipt.event === "erased" && this.firstDrawn !== null;
    if (receipt.event === "labelled") this.labelled.push(receipt);
  }

  /** Starts with the latest entries, and with the one that the address names. */
  #drawFirst() {
    const [ids, start] = [[...this.entries.keys()], parameter("entry")];
    const named = (start && ids.find((id) => id.startsWith(start))) || "";
    const position = ids.indexOf(named);
    this.firstDrawn = Math.max(0, this.entries.size - PAGE);
    if (position < 0) return;
    this.firstDrawn = Math.min(this.firstDrawn, position);
    openEntry(named);
    queueMicrotask(() => document.getElementById(`entry-${named}`)?.scrollIntoView());
  }
}

/** Shows the run that the address names, if it names one. */
export function followTimeline() {
  const run = parameter("call") === null ? parameter("timeline") : null;
  const tenant = parameter("of") ?? (overview?.tenant || null);
  if (run === null) shownTimeline = null;
  else if (run !== shownTimeline?.run || tenant !== shownTimeline.tenant || shownTimeline.isOutdated) {
    shownTimeline = new Timeline(run, tenant);
    shownTimeline.refresh();
  }
}

/** @param {Timeline} timeline */
export function drawTimeline(timeline) {
  const { key, run, tenant, entries, firstDrawn, isCancelled } = timeline;
  const drawn = firstDrawn === null ? [] : [...entries].slice(firstDrawn).reverse();
  const showEarlier = () => {
    timeline.firstDrawn = Math.max(0, (firstDrawn ?? 0) - PAGE);
    redraw();
  };
  const pending = [...waiting.current].filter((id) => {
    const row = waiting.items.get(id);
    return row?.state === "pending" && row.run_id === run && (row.tenant ?? "") === (tenant ?? "");
  });
  const filter = { run, tenant: tenant ?? "" };
  const buttons = [
    footButton("Reject all…", null, pending.length > 0 && (() => askToRejectAll(timeline, pending)), "no"),
    footButton("Cancel this run…", null, entries.size > 0 && !isCancelled && (() => askToCancel(timeline)), "no"),
    html`<a class="button" href=${link(filter, "inbox")}>Its inbox</a>`,
    html`<a class="button" href=${link(filter, "denials")}>Its denials</a>`,
  ];
  return html`<div class="head">
      ${backToList()}
      <div class="title">
        <h2 title=${timeline.name}>${timeline.name}</h2>
        <p class="faint">${firstDrawn === null ? "Reading… " : ""}${count(timeline.calls, "call")}, the latest first</p>
      </div>
    </div>
    ${keyed(timeline, html`<article tabindex="0" aria-label="The timeline">
      ${failure(timeline.loader.problem)}
      ${firstDrawn !== null && !entries.size ? html`<p>The journal has no receipts of this run. They may be archived.</p>` : nothing}
      <ol class="timeline">${repeat(drawn, ([id]) => id, ([, receipts]) => html`<li>${drawEntry(timeline, receipts)}</li>`)}</ol>
      ${firstDrawn ? html`<button type="button" @click=${showEarlier}>Show earlier entries (${firstDrawn.toLocaleString()} more)</button>` : nothing}
    </article>`)}
    ${controls(key, outcomeOf(key) || (isCancelled ? "This run was cancelled." : `${count(pending.length, "call")} pending.`), buttons)}`;
}

/**
 * @param {Timeline} timeline
 * @param {Receipt[]} receipts
 */
function drawEntry(timeline, receipts) {
  const [first] = receipts;
  if (!first?.action) {
    const child = first?.child && link(timelineOf(first.child, timeline.tenant ?? undefined));
    return html`<div class="event">${receipts.map(step)}${child && html`<a class="button" href=${child}>Open the child run</a>`}</div>`;
  }
  const edit = receipts.findLast(({ event, gist }) => event === "approved" && gist !== null);
  const notable = receipts.filter((receipt) => receipt === receipts.at(-1) || !ROUTINE.includes(receipt.event));
  const summary = html`<span class="call"><b>${first.tool}</b> ${edit && pill("edited")} <code>${(edit ?? first).gist}</code></span>
    ${notable.map((receipt) => step(receipt === first && !edit ? { ...receipt, gist: null } : receipt))}`;
  return entry(first.action, receipts.length, summary, timeline.labelled);
}

/**
 * @param {Timeline} timeline
 * @param {string[]} ids The calls that are pending now. One that arrives later is not rejected unseen.
 */
function askToRejectAll(timeline, ids) {
  const reason = new Reason();
  ask({
    subject: timeline.key,
    about: timeline.name,
    title: `Reject ${count(ids.length, "pending call")} of ${timeline.name}?`,
    body: () => html`<p>The calls of its child runs are not among these.</p>${reason.field()}`,
    label: `Reject ${count(ids.length, "call")}`,
    tone: "no",
    obstacle: () => null,
    answer: () => ({ verb: "reject_all", ids, reason: reason.text }),
    done: (tooLate) =>
      `Rejected ${count(ids.length - tooLate, "call")} of ${timeline.name}.${tooLate ? ` ${tooLate} no longer waited.` : ""}`,
    refresh: () => timeline.refresh(),
  });
}

/** @param {Timeline} timeline */
function askToCancel(timeline) {
  ask({
    subject: timeline.key,
    about: timeline.name,
    title: `Cancel ${timeline.name}?`,
    body: () => html`<p>No call of this run, or of its child runs, will ever go through again.</p>`,
    label: "Cancel it for good",
    tone: "no",
    obstacle: () => (timeline.isCancelled ? "It has been cancelled meanwhile." : null),
    answer: () => ({ verb: "cancel", run: timeline.run, tenant: timeline.tenant }),
    done: (tooLate) => `Cancelled ${timeline.name}.${tooLate ? ` ${count(tooLate, "call")} had already begun.` : ""}`,
    refresh: () => timeline.refresh(),
  });
}
