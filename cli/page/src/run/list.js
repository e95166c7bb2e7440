// The view of all runs.

/** @import { Run } from "../replies.js" */
/** @import { View } from "../frame.js" */
import { html, nothing } from "lit-html";
import { link, parameter, timelineOf } from "../address.js";
import { Loader, get } from "../api.js";
import { runKey } from "../live.js";
import { longList } from "../long-list.js";
import { age, count, emptyState, failure, pill, searchField, withItsEnd } from "../parts.js";
import { SteadyList } from "../steady-list.js";
import { shownTimeline } from "./timeline.js";

/** How many runs are asked for at first, and how many more each click adds. */
const PAGE = 200;

/** @param {Run} run */
const keyOf = ({ id, tenant }) => runKey({ run_id: id, tenant });
/** @param {Run} run */
const addressOf = ({ id, tenant }) => link(timelineOf(id, tenant));

const loader = new Loader();
let runs = new SteadyList(keyOf);
/** @type {string | null} The words that the list was made for. */
let words = null;
let [most, total] = [PAGE, 0];

function refresh(thenTidy = false) {
  return loader.load(get("runs", { q: words, most }), (reply) => {
    total = reply.total;
    runs.update(reply.runs);
    if (thenTidy) runs.tidy();
  });
}

/** @param {Run} run */
function row(run) {
  const { calls, refused, observed, cancelled, at } = run.counts;
  return html`<a class="row" href=${addressOf(run)} aria-current=${keyOf(run) === shownTimeline?.key}>
    <span class="line">${withItsEnd(run.name)}<span class="end">${age(at)}</span></span>
    <span class="line">
      <span class="faint">${count(calls, "call")}</span>
      ${refused ? pill("refused", `${refused} refused`) : nothing} ${observed ? pill("observed", `${observed} observed`) : nothing}
      ${cancelled ? pill("cancelled") : nothing}
    </span>
  </a>`;
}

/** @type {View} */
export const runsView = {
  label: "Runs",
  follow() {
    if (words === (parameter("q") ?? "")) return;
    [words, most, runs] = [parameter("q") ?? "", PAGE, new SteadyList(keyOf)];
    refresh();
  },
  refresh: () => refresh(),
  addresses: () => [...runs.items.values()].map(addressOf),
  list() {
    const lines = [...runs.items].map(([key, run]) => ({ key, draw: () => row(run) }));
    const showMore = () => {
      most += PAGE;
      refresh();
    };
    return html`<div class="tools">
        ${searchField("Search the runs")}
        <p class="tally">${lines.length < total ? `${lines.length.toLocaleString()} of ` : ""}${count(total, "run")}</p>
        <button type="button" ?disabled=${lines.length >= total} @click=${showMore}>More</button>
        <button type="button" @click=${() => refresh(true)}>Latest first</button>
      </div>
      ${failure(loader.problem)} ${longList("Runs", lines, shownTimeline?.key ?? null)}`;
  },
  detail: () =>
    total || words
      ? emptyState("Choose a run.", "Its timeline says who allowed each call, when, and on what evidence.")
      : emptyState("No runs yet.", "Each conversation, and each start of a guarded server, is one."),
};
