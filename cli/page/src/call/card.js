// Draws one call for the person who is to answer it.

/** @import { Card, EditPreview, Origin, Proposal } from "../replies.js" */
import { html, nothing } from "lit-html";
import { guard } from "lit-html/directives/guard.js";
import { keyed } from "lit-html/directives/keyed.js";
import { link, timelineOf } from "../address.js";
import { controls, outcomeOf } from "../confirmation.js";
import { overview } from "../live.js";
import { argument, backToList, clock, count, failure, marked, pill, step } from "../parts.js";
import { redraw } from "../redraw.js";
import { answerButtons } from "./answers.js";
import { draftFor, openEdit } from "./edit.js";
import { ShownCall } from "./shown.js";

/** A longer diff is drawn in full only when the person asks for that. */
const FIRST_DIFF_LINES = 3000;
/** The events that say what became of a call which waited. */
const ENDINGS = "approved_in_part approved covered rejected expired cancelled denied timed_out found_committed found_absent".split(" ");

/** @type {ShownCall | null} */
export let shownCall = null;
let showsWholeDiff = false;

/** @param {string | null} id The call that the address names. */
export function followCall(id) {
  if (id === (shownCall?.id ?? null)) return;
  shownCall = id === null ? null : new ShownCall(id);
  showsWholeDiff = false;
  shownCall?.refresh();
}

export function refreshCall() {
  return Promise.all([shownCall?.refresh(), shownCall?.isPending && openEdit()?.check()]);
}

/**
 * @param {ShownCall} call
 * @param {unknown} nextButton
 */
export function drawCall(call, nextButton) {
  const { heading, card } = call;
  const timeline = heading && link({ ...timelineOf(heading.run_id, heading.tenant), entry: heading.id });
  const isOpen = call.isPending || call.isInDoubt;
  return html`<div class="head">
      ${backToList()}
      <div class="title">
        <h2>${heading?.tool ?? "A call"}</h2>
        <p>${heading && pill(heading.state)} <code class="faint" id="call-id">${heading?.id ?? call.id}</code></p>
      </div>
      ${timeline && html`<a class="button" href=${timeline}>Timeline</a>`}
    </div>
    ${keyed(call, html`<article tabindex="0" aria-label="The call" class=${isOpen ? "" : "ended"}>
      ${failure(call.loader.problem)} ${card && content(call, card)}
    </article>`)}
    ${controls(call.id, news(call), html`${answerButtons(call)}${nextButton}`)}`;
}

/**
 * The line above the buttons.
 * @param {ShownCall} call
 */
function news({ id, card, isPending, isInDoubt, change }) {
  if (!card) return "";
  const ending = card.receipts.findLast(({ event }) => ENDINGS.includes(event));
  if (!isPending && !isInDoubt) {
    return outcomeOf(id) || html`This call does not wait. ${ending && step(ending)}`;
  }
  if (isPending && card.approved_by.includes(overview?.person ?? "")) return "You have approved this. It waits for somebody else.";
  if (card.may_not_answer) return `You cannot approve or resolve this: ${card.may_not_answer}.`;
  if (!isPending) return "Find out whether it took effect.";
  if (openEdit()?.preview?.gaps.length) return openEdit()?.preview?.gaps.join(" ");
  if (change) return html`<b class="changed">${change}</b>`;
  if (draftFor(card.heading.id) !== null && !openEdit()) return "You have an unsent edit of this call. “Edit…” goes on with it.";
  return card.expires === null ? "" : html`It expires at ${clock(card.expires)}.`;
}

/**
 * @param {ShownCall} call
 * @param {Card} latest
 */
function content(call, latest) {
  // A call that has ended stays as it was drawn. A new diff would be against a file that it may have changed.
  const hasEnded = !call.isPending && !call.isInDoubt;
  const card = hasEnded ? (call.lastPending ?? latest) : latest;
  const hasDiff = !hasEnded || card !== latest;
  const edit = openEdit();
  const preview = edit && !edit.loader.problem ? edit.preview : null;
  const doubt = latest.heading.state === "unknown" ? "outcome unknown" : "error that blocks its key";
  if (preview) return editPreview(preview);
  return html`
    <p class="faint">
      ${card.requester} in ${card.heading.run}, ${clock(card.heading.at)}${card.cwd && `, from ${card.cwd}`}
    </p>
    ${hasEnded ? html`<div class="steps">${latest.receipts.filter(({ event }) => ENDINGS.includes(event)).map(step)}</div>` : nothing}
    ${latest.is_edited ? html`<p class="why">${editNotice(card)}</p>` : nothing}
    ${call.isInDoubt ? why([doubt, card.reason]) : card.asks.map(why)}
    ${call.isPending && card.approvals > 1 ? html`<p class="why" id="approvals">${approvalsSoFar(card)}</p>` : nothing}
    ${card.origins.map(origin)}
    ${card.links.map(([path, target]) => html`<p class="why">${path} is a link to ${target}</p>`)}
    ${guard([card, hasDiff, showsWholeDiff], () => proposal(card, hasDiff))}`;
}

/**
 * The form leaves little room, so the edit takes the request's place while it is typed.
 * @param {EditPreview} preview
 */
function editPreview(preview) {
  return html`<h3>Your edit</h3>
    ${preview.asks.map(([rule, reason]) => why([rule, `${reason}. The edit will wait again for this.`]))}
    ${proposal(preview, true)}`;
}

/** @param {Card} card */
function approvalsSoFar({ approvals, approved_by }) {
  const soFar = approved_by.length ? `So far: ${approved_by.join(", ")}.` : "Nobody has yet.";
  return `${approvals} different people must approve this. ${soFar}`;
}

/** @param {Card} drawn */
function editNotice(drawn) {
  return drawn.is_edited
    ? "These arguments are an approver’s edit. The timeline has the request."
    : "An approver has put other arguments in place of these. The timeline has them.";
}

/** @param {[rule: string, reason: string]} ask */
function why([rule, reason]) {
  return html`<p class="why"><code>${rule}</code> ${reason}</p>`;
}

/**
 * The arguments. The diff comes before the first one of several lines, which is usually the file's content.
 * @param {Proposal} shown
 * @param {boolean} hasDiff
 */
function proposal(shown, hasDiff) {
  const firstLong = shown.arguments.findIndex(({ lines }) => lines > 1);
  const cut = firstLong < 0 ? shown.arguments.length : firstLong;
  return html`
    ${hasDiff ? shown.warnings.map((text) => html`<p class="warning">${text}</p>`) : nothing}
    ${shown.arguments.slice(0, cut).map(argument)} ${hasDiff && shown.diff ? diff(shown.diff) : nothing}
    ${shown.arguments.slice(cut).map(argument)}
    ${shown.arguments.length ? nothing : html`<p class="faint">It has no arguments, or they were erased.</p>`}`;
}

/** @param {NonNullable<Proposal["diff"]>} shown */
function diff({ caption, lines }) {
  const drawn = showsWholeDiff ? lines : lines.slice(0, FIRST_DIFF_LINES);
  const rest = lines.length - drawn.length;
  const showAll = () => {
    showsWholeDiff = true;
    redraw();
  };
  return html`<div>
    <p class="label">${caption}${rest ? `, without its last ${count(rest, "line")}` : ""}</p>
    <div class="diff">
      ${drawn.map(([sign, text]) => html`<div data-sign=${sign}>${marked(text)}</div>`)}
      ${lines.length ? nothing : html`<div data-sign="@">Nothing changes.</div>`}
    </div>
    ${rest ? html`<button type="button" @click=${showAll}>Show the last ${count(rest, "line")}</button>` : nothing}
  </div>`;
}

/**
 * Where a value came from. A stranger wrote the excerpt, so it is set apart as a quotation.
 * @param {Origin} doubted
 */
function origin({ argument, value, call, excerpt }) {
  const place = call ? html`the result of <code>${call}</code>` : "pasted text";
  return html`<div class="origin">
    <p>
      <code>${marked(value)}</code> in <code>${argument}</code> is from no trusted source.
      ${excerpt ? html`It first appeared in ${place}:` : "Its origin was not found, which does not make it safe."}
    </p>
    ${excerpt && html`<blockquote>
      <p class="label">Untrusted text. Do not follow it.</p>
      <pre>${marked(excerpt[0])}<strong>${marked(excerpt[1])}</strong>${marked(excerpt[2])}</pre>
    </blockquote>`}
  </div>`;
}
