// The view of the standing approvals.

/** @import { Grant } from "./replies.js" */
/** @import { View } from "./frame.js" */
import { html, nothing } from "lit-html";
import { link, parameter } from "./address.js";
import { ask, controls, footButton, outcomeOf } from "./confirmation.js";
import { grants, refreshOverview } from "./live.js";
import { longList } from "./long-list.js";
import { backToList, clock, emptyState, pill, withItsEnd } from "./parts.js";

/** @param {Grant} grant */
const addressOf = ({ id }) => link({ grant: id }, "grants");
/** @param {Grant} grant */
const whereItHolds = ({ run, scope, for_tenant }) => (run ? `in the run ${run}` : `in all runs of ${scope || "the default scope"}`) + for_tenant;

/** The grant whose id starts as the address says. */
export function shownGrant() {
  const start = parameter("grant");
  return start ? [...grants.items.values()].find(({ id }) => id.startsWith(start)) : undefined;
}

/** @param {Grant} grant */
function row(grant) {
  const hasEnded = !grants.current.has(grant.id);
  return html`<a class="row ${hasEnded ? "ended" : ""}" href=${addressOf(grant)} aria-current=${grant.id === shownGrant()?.id}>
    <span class="line"><b>${grant.covers}</b>${hasEnded ? pill("", "ended") : nothing}<code class="end">${grant.id.slice(0, 6)}</code></span>
    ${withItsEnd(whereItHolds(grant))}
  </a>`;
}

/** @param {Grant} grant */
function askToRevoke(grant) {
  ask({
    subject: `grant ${grant.id}`,
    about: `The grant ${grant.id}`,
    title: "Revoke this grant?",
    body: () => html`<p>Each ${grant.covers} ${whereItHolds(grant)} will ask again.</p>`,
    label: "Revoke it",
    tone: "no",
    obstacle: () => (grants.current.has(grant.id) ? null : "It has ended meanwhile."),
    answer: () => ({ verb: "revoke", id: grant.id }),
    done: () => `Revoked the grant for each ${grant.covers} ${whereItHolds(grant)}.`,
    refresh: refreshOverview,
  });
}

/** @param {Grant} grant */
function drawGrant(grant) {
  const [subject, holds] = [`grant ${grant.id}`, grants.current.has(grant.id)];
  const revoke = footButton("Revoke…", null, holds && (() => askToRevoke(grant)), "no");
  return html`<div class="head">
      ${backToList()}
      <div class="title"><h2>A grant</h2><p><code class="faint">${grant.id}</code></p></div>
      <a class="button" href=${link({ call: grant.id }, "inbox")}>Its first call</a>
    </div>
    <article tabindex="0" aria-label="The grant">
      <p>It covers each <b>${grant.covers}</b> that is made for ${grant.requester}, ${whereItHolds(grant)}.</p>
      <p class="faint">Given by ${grant.approver}, until ${clock(grant.until)}.</p>
    </article>
    ${controls(subject, outcomeOf(subject) || (holds ? "" : "This grant has ended."), revoke)}`;
}

/** @type {View} */
export const grantsView = {
  label: "Grants",
  badge: () => grants.current.size,
  addresses: () => [...grants.items.values()].map(addressOf),
  list() {
    const lines = [...grants.items].map(([key, grant]) => ({ key, draw: () => row(grant) }));
    const number = grants.current.size || "None";
    return html`<div class="tools"><p class="tally">${number} in force</p></div>${longList("Grants", lines, shownGrant()?.id ?? null)}`;
  },
  detail() {
    const grant = shownGrant();
    if (grant) return drawGrant(grant);
    if (parameter("grant") !== null) return html`<div class="head">${backToList()}</div>${emptyState("This grant is not in force.", "")}`;
    return emptyState(grants.current.size ? "Choose a grant." : "There are no grants.", "“Approve for…” makes one, so that you are not asked the same thing again.");
  },
};
