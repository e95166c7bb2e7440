// The views of the denials, and of the objections that were only observed.

/** @import { Objection, Objections } from "./replies.js" */
/** @import { View } from "./frame.js" */
import { html, nothing } from "lit-html";
import { guard } from "lit-html/directives/guard.js";
import { repeat } from "lit-html/directives/repeat.js";
import { link, parameter, refine } from "./address.js";
import { Loader, get } from "./api.js";
import { runKey } from "./live.js";
import { clock, count, failure, filterMenu, pill, valueOf } from "./parts.js";
import { entry } from "./run/record.js";

/** How many entries are asked for at first, and how many more each click adds. */
const PAGE = 50;
const HOUR = 3_600_000;
/** @type {[value: string, text: string][]} */
const SPANS = [["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"]];

/** The time that the address names: `hours` before now, or one `day` on this browser's clock. */
function timeFilter() {
  const day = new Date(`${parameter("day")}T00:00`);
  if (day.getTime() > 0) return { since: day.getTime(), until: day.setDate(day.getDate() + 1) };
  const hours = Number(parameter("hours"));
  return { since: hours > 0 ? Math.max(0, Math.round(Date.now() - hours * HOUR)) : 0 };
}

/** @param {Objections["runs"]} runs */
function runMenu(runs) {
  const run = parameter("run");
  const chosen = run === null ? null : runKey({ run_id: run, tenant: parameter("tenant") ?? "" });
  const names = new Map(runs.map(({ id, tenant, name }) => [runKey({ run_id: id, tenant }), name]));
  if (chosen !== null && !names.has(chosen)) names.set(chosen, run ?? "");
  return filterMenu("Run", [...names], chosen, (key) => {
    const [tenant, run] = key === null ? [null, null] : JSON.parse(key);
    refine({ run, tenant });
  });
}

/** @param {Objections["rules"]} rules The busiest first. */
function chart(rules) {
  const bar = (/** @type {Objections["rules"][number]} */ { id, count }) => {
    const isChosen = id === parameter("rule");
    return html`<li><a href=${link({ rule: isChosen ? null : id })} aria-current=${isChosen}>
      <code>${id}</code>
      <span class="bar"><span .style="width: ${(100 * count) / (rules[0]?.count ?? 1)}%"></span></span>
      <b>${count.toLocaleString()}</b>
    </a></li>`;
  };
  return rules.length ? html`<ul class="chart" aria-label="By rule">${repeat(rules, ({ id }) => id, bar)}</ul>` : nothing;
}

/** @param {Objection} objection */
function drawObjection({ at, action, tool, rule, reason, run, observed }) {
  const summary = html`<span class="call"><b>${tool}</b> <span class="faint">in ${run}</span></span>
    <span class="step">${clock(at)} ${observed ? pill("observed", `would ${observed}`) : pill("denied")}
      <span><code>${rule}</code> ${reason}</span></span>`;
  return html`<li>${action ? entry(action, 0, summary) : html`<div class="event">${summary}</div>`}</li>`;
}

/**
 * @param {{ label: string, observed: boolean, noun: string, advice: unknown }} kind
 * @returns {View}
 */
function objectionsView({ label, observed, noun, advice }) {
  const loader = new Loader();
  /** @type {Objections | null} */
  let reply = null;
  let [address, most] = ["", PAGE];
  const refresh = () => {
    const [run, tenant, rule] = ["run", "tenant", "rule"].map(parameter);
    return loader.load(get("objections", { observed, run, tenant, rule, most, ...timeFilter() }), (latest) => (reply = latest));
  };
  const showMore = () => {
    most += PAGE;
    refresh();
  };
  const chooseDay = (/** @type {Event} */ event) => refine({ day: valueOf(event) || null, hours: null });
  return {
    label,
    follow() {
      if (address === link({})) return;
      [address, most] = [link({}), PAGE];
      refresh();
    },
    refresh,
    detail() {
      const { total = 0, entries = [], rules = [], runs = [] } = reply ?? {};
      const rule = parameter("rule");
      return html`<article tabindex="0" aria-label=${label}>
        <div class="menus">
          ${guard([runs.length, address], () => runMenu(runs))}
          ${filterMenu("Time", SPANS, parameter("hours"), (hours) => refine({ hours, day: null }))}
          <input type="date" aria-label="Day" .value=${guard([parameter("day")], () => parameter("day") ?? "")} @change=${chooseDay} />
        </div>
        ${failure(loader.problem)} ${chart(rules)}
        <div>
          <h2>${reply ? count(total, noun) : "Loading…"}${rule && ` by ${rule}`}</h2>
          <p class="faint">${advice}</p>
        </div>
        ${rule && html`<a class="button" href=${link({ rule: null })}>All rules</a>`}
        <ol class="timeline">${repeat(entries, ({ seq }) => seq, drawObjection)}</ol>
        ${entries.length < total ? html`<button type="button" @click=${showMore}>Show earlier ones (${(total - entries.length).toLocaleString()} more)</button>` : nothing}
      </article>`;
    },
  };
}

export const denialsView = objectionsView({
  label: "Denials",
  observed: false,
  noun: "denial",
  advice: html`The latest come first. If they are ordinary work, <code>harness check --explain</code> says what to change.`,
});

export const observedView = objectionsView({
  label: "Observed",
  observed: true,
  noun: "objection",
  advice: html`These asks and denials were only recorded. If they are ordinary work, <code>harness suggest</code> drafts the edits.`,
});
