// An entry of an audit, which opens to all that the journal has about its call.

/** @import { ActionRecord, Receipt } from "../replies.js" */
import { html, nothing } from "lit-html";
import { Loader, get } from "../api.js";
import { argument, clock, failure, marked } from "../parts.js";
import { redraw } from "../redraw.js";

/** @type {Map<string, { loader: Loader, version: number, record: ActionRecord | null }>} The open entries. */
const opened = new Map();

/** @param {string} id */
export function openEntry(id) {
  if (!opened.has(id)) opened.set(id, { loader: new Loader(), version: -1, record: null });
}

/**
 * @param {string} id The action's id.
 * @param {number} version A number that changes whenever the action has.
 * @param {unknown} summary What the entry shows while it is closed.
 * @param {Receipt[]} labelled The receipts by which its run got labels, as far as they are known.
 */
export function entry(id, version, summary, labelled = []) {
  const open = opened.get(id);
  if (open && open.version !== version) {
    open.version = version;
    open.loader.load(get("record", { id }), (record) => (open.record = record));
  }
  const toggle = (/** @type {Event} */ event) => {
    if (/** @type {HTMLDetailsElement} */ (event.target).open) openEntry(id);
    else opened.delete(id);
    redraw();
  };
  return html`<details id="entry-${id}" ?open=${open !== undefined} @toggle=${toggle}>
    <summary>${summary}</summary>
    ${open && html`<div class="record">${failure(open.loader.problem)}${open.record && evidence(id, open.record, labelled)}</div>`}
  </details>`;
}

/**
 * @param {string} id
 * @param {ActionRecord} record
 * @param {Receipt[]} labelled
 */
function evidence(id, record, labelled) {
  const request = record.receipts.find(({ event }) => event === "requested");
  const about = html`<p class="faint">
    <code>${id}</code>, for ${record.requester}${record.cwd && `, from ${record.cwd}`}${request &&
    html`, under the policy <code title=${request.policy}>${request.policy.slice(0, 12)}</code>`}
  </p>`;
  if (record.is_erased) return html`${about}<p>Its arguments and its result were erased.</p>`;
  const label = (/** @type {Receipt} */ { seq, at, reason }) =>
    html`<p>${reason}, ${clock(at)}, ${request && seq < request.seq ? "before" : "after"} this call was requested</p>`;
  const otherLabels = record.labels.filter((name) => !labelled.some(({ reason }) => reason.startsWith(`${name}, `)));
  const ifNoOrigins = request ? "None." : "Not known here. Its first receipts are in another run, or archived.";
  return html`${about}
    ${section(record.edit ? "Arguments as requested, which did not run" : "Arguments", record.arguments.map(argument), "None.")}
    ${record.edit && section("The approver’s edit", record.edit.map(argument), "No arguments.")}
    ${section("Result", record.result ? [argument(record.result)] : [], whyNoResult(record.state))}
    ${section("Labels of the run", [...labelled.map(label), ...otherLabels.map((name) => html`<p>${name}</p>`)], "None.")}
    ${section("Origins that the approver was shown", record.origins.map((text) => html`<pre>${marked(text)}</pre>`), ifNoOrigins)}
    ${section("Changed files", (record.files ?? []).map(changedFile), whyNoFiles(record))}`;
}

/**
 * @param {string} title
 * @param {unknown[]} items
 * @param {string} ifEmpty
 */
function section(title, items, ifEmpty) {
  return html`<div><h3>${title}</h3>${items.length ? items : html`<p class="faint">${ifEmpty}</p>`}</div>`;
}

/** @param {string} state */
function whyNoResult(state) {
  if (state === "released" || state === "delegated") return "The coding agent runs its own tools, so the journal has no result.";
  return state === "succeeded" ? "It is not stored." : `None. The call’s state is ${state.replaceAll("_", " ")}.`;
}

/** @param {ActionRecord} record */
function whyNoFiles({ files, files_problem }) {
  if (files_problem) return `The undo record cannot be read: ${files_problem}`;
  return files ? "None." : "Not recorded on this machine. With [undo] in its policy, a coding agent’s hook records them.";
}

/** @param {NonNullable<ActionRecord["files"]>[number]} file */
function changedFile({ path, change, diff, is_only_listed }) {
  return html`<p>${change} <code>${path}</code>${is_only_listed ? html` <span class="faint">(<code>harness changes --diff</code> has its diff)</span>` : nothing}</p>
    ${diff && html`<pre>${marked(diff)}</pre>`}`;
}
