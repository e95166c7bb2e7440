// The view of the calls that wait, grouped by run.

/** @import { Heading } from "./replies.js" */
/** @import { Line } from "./long-list.js" */
/** @import { View } from "./frame.js" */
import { html, nothing } from "lit-html";
import { guard } from "lit-html/directives/guard.js";
import { NOTHING_SHOWN, go, link, parameter, refine, timelineOf } from "./address.js";
import { Loader, get } from "./api.js";
import { answerButtons } from "./call/answers.js";
import { drawCall, shownCall } from "./call/card.js";
import { controls } from "./confirmation.js";
import { overview, runKey, waiting } from "./live.js";
import { longList } from "./long-list.js";
import { age, count, emptyState, failure, filterMenu, pill, searchField, withItsEnd } from "./parts.js";
import { redraw } from "./redraw.js";

/** @type {Record<string, (row: Heading) => [value: string, text: string][]>} What a row has for each filter. */
const FILTERS = {
  run: (row) => [[row.run_id, row.tenant ? row.run.replace(/ \(tenant .*\)$/, "") : row.run]],
  tool: (row) => [[row.tool, row.tool]],
  rule: (row) => row.rules.map((rule) => [rule, rule]),
  tenant: (row) => [[row.tenant ?? "", / \(tenant (.*)\)$/.exec(row.tenant ? row.run : "")?.[1] ?? "No tenant"]],
};

/** @type {Set<string>} The runs whose calls the person has folded away. */
const folded = new Set();
/** The server searches, because only it has the whole arguments. `found` only grows, so an ended row stays. */
const search = { words: "", version: 0, found: new Set(), loader: new Loader() };
/** The list as it was last laid out. That takes long for thousands of rows, so it is only done after a change. */
let layout = { of: "", lines: /** @type {Line[]} */ ([]), rows: /** @type {Heading[]} */ ([]), matching: 0 };

function refreshSearch() {
  if (!search.words || search.version === waiting.version) return undefined;
  const { found, version } = { ...search, version: waiting.version };
  return search.loader.load(get("search", { q: search.words }), (ids) => {
    ids.forEach((id) => found.add(id));
    search.version = version;
  });
}

function layOut() {
  const chosen = Object.entries(FILTERS).flatMap(([name, valuesOf]) => {
    const wanted = parameter(name);
    return wanted === null ? [] : [{ name, wanted, valuesOf }];
  });
  const of = JSON.stringify([waiting.version, chosen, search.words, search.found.size, [...folded]]);
  if (of === layout.of) return;
  const matching = [...waiting.items.values()].filter(
    (row) =>
      (!search.words || search.found.has(row.id)) &&
      chosen.every(({ wanted, valuesOf }) => valuesOf(row).some(([value]) => value === wanted)),
  );
  /** @type {Map<string, number>} */
  const counts = new Map();
  layout = { of, lines: [], rows: [], matching: 0 };
  let group = "";
  for (const row of matching) {
    const [run, waits] = [runKey(row), Number(waiting.current.has(row.id))];
    counts.set(run, (counts.get(run) ?? 0) + waits);
    layout.matching += waits;
    if (run !== group) layout.lines.push({ key: `above ${row.id}`, draw: () => groupHeading(row, counts.get(run) ?? 0) });
    group = run;
    if (folded.has(run)) continue;
    layout.lines.push({ key: row.id, draw: () => callRow(row) });
    layout.rows.push(row);
  }
}

/** @param {Heading} row */
function addressOf({ id }) {
  return link({ ...NOTHING_SHOWN, call: id });
}

/** @param {Heading} row @param {number} calls */
function groupHeading(row, calls) {
  const run = runKey(row);
  const fold = () => {
    if (!folded.delete(run)) folded.add(run);
    redraw();
  };
  return html`<div class="group">
    <button type="button" aria-expanded=${!folded.has(run)} aria-label="The calls of ${row.run}" @click=${fold}></button>
    <a href=${link(timelineOf(row.run_id, row.tenant))}>
      ${withItsEnd(row.run)}<span class="faint">${calls.toLocaleString()} waiting</span>
    </a>
  </div>`;
}

/** @param {Heading} row */
function callRow(row) {
  const waits = waiting.current.has(row.id);
  const mark = !waits ? pill("", "no longer waits") : row.state === "pending" ? nothing : pill(row.state);
  return html`<a class="row ${waits ? "" : "ended"}" href=${addressOf(row)} aria-current=${row.id === shownCall?.heading?.id}>
    <span class="line"><b>${row.tool}</b>${mark}<span class="end">${age(row.at)}</span></span>
    ${withItsEnd(row.gist)}
  </a>`;
}

/** @param {string} name @param {(row: Heading) => [string, string][]} valuesOf */
function menu(name, valuesOf) {
  return guard([waiting.version, parameter(name)], () => {
    const choices = [...new Map([...waiting.items.values()].flatMap(valuesOf))].sort(([a], [b]) => a.localeCompare(b));
    const label = name.replace(/^./, (first) => first.toUpperCase());
    return filterMenu(label, choices, parameter(name), (value) => refine({ [name]: value }));
  });
}

/** The button that shows the next call that waits. After the last one it starts again at the top. */
function nextButton() {
  const after = layout.rows.findIndex(({ id }) => id === shownCall?.heading?.id) + 1;
  const others = [...layout.rows.slice(after), ...layout.rows.slice(0, Math.max(0, after - 1))];
  const next = others.find(({ id }) => waiting.current.has(id));
  return html`<button type="button" id="next" data-key="n" aria-disabled=${!next} @click=${() => next && go(addressOf(next))}>
    Next <kbd aria-hidden="true">n</kbd>
  </button>`;
}

/** @type {View} */
export const inboxView = {
  label: "Inbox",
  badge: () => waiting.current.size,
  follow() {
    const words = parameter("q")?.trim() ?? "";
    if (words !== search.words) {
      Object.assign(search, { words, version: -1, found: new Set(), loader: new Loader() });
      // A search reads every waiting call, so it waits for a pause in the typing.
      setTimeout(() => words === search.words && refreshSearch(), 150);
    }
    layOut();
  },
  refresh: refreshSearch,
  addresses: () => layout.rows.map(addressOf),
  list() {
    const { size } = waiting.current;
    const tidy = () => {
      waiting.tidy();
      redraw();
    };
    const tally = `${layout.matching < size ? `${layout.matching.toLocaleString()} of ` : ""}${size.toLocaleString()} waiting`;
    return html`<div class="tools">
        ${searchField("Search the calls")}
        <div class="menus">${Object.entries(FILTERS).map(([name, valuesOf]) => menu(name, valuesOf))}</div>
        <p class="tally" role="status">${search.words && search.version < 0 ? "Searching…" : tally}</p>
        <button type="button" title="Removes the calls that no longer wait, and groups the rest by run" @click=${tidy}>Tidy up</button>
      </div>
      ${failure(search.loader.problem)} ${longList("Calls", layout.lines, shownCall?.heading?.id ?? null)}`;
  },
  detail() {
    if (shownCall) return drawCall(shownCall, nextButton());
    const { size } = waiting.current;
    const empty = size
      ? emptyState(`${count(size, "call")} waiting.`, "Choose one in the list, or press Next.")
      : emptyState(overview ? "Nothing waits for you." : "Loading…", "A call that needs a person shows up as soon as it is made.");
    return html`${empty}${controls(null, "", html`${answerButtons(null)}${nextButton()}`)}`;
  },
};
