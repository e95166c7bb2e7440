// The approver's page. It polls /api/state, and shows a list on the left and the selected item on the right.
//
// A model wrote much of what is shown. So all of it enters the page as text nodes, through `make`, and
// nothing is ever parsed as HTML.

const POLL_MS = 700;
// How long the buttons of a newly shown item stay disabled. Without this, a key or a click that was meant
// for the previous call could approve the call that has just replaced it.
const SETTLE_MS = 500;
const MAX_DIFF_LINES = 3000;
const MAX_TIMELINE = 500;

const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
// The id of the selected item in each view.
const selectedIds = {};
let view = "inbox";
// The last reply of /api/state.
let state = null;
// What each part of the page was last drawn from, as JSON. See `changed`.
let drawn = {};
// The receipts that have been loaded for the selected run, grouped by action.
let timeline = null;

/** Creates an element. `tag` may have classes, as in "span.pill". A function in `attributes` is an event listener. */
function make(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** Sends a GET, or with a `body` a POST. Throws the server's message if the request is refused. */
async function callApi(path, body) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
// The server splits text so that every second part is a spelled-out hidden character.
const marked = (parts) => parts.map((part, at) => (at % 2 ? make("mark", { title: "A hidden character" }, part) : part));
const clock = (at) => make("time", { title: new Date(at).toLocaleString() }, new Date(at).toLocaleTimeString());

function age(at) {
  const minutes = Math.floor((Date.now() - at) / 60000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

/** A coloured label for a state or an event. */
function pill(event) {
  const tones = {
    good: "succeeded released approved granted covered replayed found_committed accepted",
    waits: "pending held delegated labelled observed",
    bad: "denied rejected unknown errored conflict refused expired cancelled timed_out run_cancelled",
  };
  const tone = Object.keys(tones).find((tone) => tones[tone].split(" ").includes(event));
  return make(tone ? `span.pill.${tone}` : "span.pill", {}, event.replaceAll("_", " "));
}

/** A button that the keyboard shortcut `key` also clicks. */
function button(tag, label, key, click) {
  const attributes = { type: "button", click, ...(key && { "data-key": key }) };
  return make(tag, attributes, label, key && [" ", make("kbd", {}, key)]);
}

// Answers

/** Replaces the buttons and fields under the selected item. */
function showControls(...controls) {
  const form = make("form", { submit: (event) => event.preventDefault() }, make("p", { role: "alert" }), controls);
  byId("detail").querySelector("form")?.remove();
  byId("detail").append(form);
  form.querySelector("input, textarea")?.focus();
}

function showStatus(text) {
  const line = make("span", {}, text);
  byId("status").replaceChildren(line);
  setTimeout(() => line.remove(), 8000);
}

/** Sends an answer, and shows the text `done` if it was recorded. */
async function answer(body, done) {
  try {
    const { too_late } = await callApi("answer", body);
    showStatus(done + (too_late ? ` ${count(too_late, "call")} had already begun.` : ""));
  } catch (error) {
    showStatus(`Not done: ${error.message}`);
    byId("detail").querySelector("form [role=alert]")?.replaceChildren(error.message);
  }
  await refresh();
}

/** Shows the answers for a card. Each sends the card's digest and revision, so a changed action is refused. */
function offerAnswers(card) {
  const { id, revision, tool } = card.heading;
  const give = (verb, done, more) => answer({ id, digest: card.digest, revision, verb, ...more }, `${done} ${tool}.` + (/^(Approved|Granted)/.test(done) ? " If the agent no longer waits, have it try again." : ""));
  const back = () => button("button", "Back", "Esc", () => offerAnswers(card));
  const edit = () => {
    const text = make("textarea", { "aria-label": "Arguments", spellcheck: "false" }, card.editable);
    showControls(text, button("button.yes", "Approve the edit", "Ctrl+Enter", () => give("edit", "Approved an edit of", { args: text.value })), back());
  };
  const reject = () => {
    const text = make("input", { "aria-label": "Reason", placeholder: "Why not? The model reads this. It may be empty." });
    showControls(text, button("button.no", "Reject", "Enter", () => give("reject", "Rejected", { reason: text.value })), back());
  };
  const grant = () => {
    const terms = [["For this run", "run", "u"], ["For 15 minutes", "15m", "m"], ["For an hour", "1h", "h"], ["For a day", "24h", "d"]];
    showControls(
      make("p", {}, "Approves this call, and each later ", make("b", {}, card.grantable), ". A deny still holds."),
      terms.map(([label, term, key]) => button("button", label, key, () => give("grant", "Granted", { term }))),
      back(),
    );
  };
  const absent = () => showControls(
    make("p", {}, "The call may then run once more. Are you sure that the first one can no longer land?"),
    button("button.no", "It did not happen", "y", () => give("absent", "Resolved")),
    back(),
  );
  if (["unknown", "errored"].includes(card.heading.state)) {
    return showControls(button("button", "It happened", "c", () => give("committed", "Resolved")), button("button", "It did not…", "n", absent));
  }
  showControls(
    button("button.yes", "Approve", "a", () => give("approve", "Approved")),
    card.grantable && button("button", "Approve for…", "g", grant),
    button("button", "Edit…", "e", edit),
    button("button.no", "Reject…", "r", reject),
  );
}

// Details. Each `…Detail` function returns the item's content and, optionally, a function that shows its controls.

function diff({ caption, lines }) {
  const rest = lines.length - MAX_DIFF_LINES;
  const shown = lines.slice(0, MAX_DIFF_LINES).map(([sign, text]) => make("div", { "data-sign": sign }, marked(text)));
  return make("div", {}, make("h3", {}, caption, rest > 0 && ` (without its last ${count(rest, "line")})`),
    make("pre.diff", {}, lines.length ? shown : make("div", { "data-sign": "@" }, "Nothing changes.")));
}

/** Where a value came from. A stranger wrote the excerpt, so it is set apart as a quotation. */
function origin({ argument, value, call, action, excerpt }) {
  const place = call ? ["the result of ", make("code", { title: action ?? "" }, call)] : "pasted text";
  const [before, planted, after] = excerpt?.map(marked) ?? [];
  return make("div.origin", {},
    make("p", {}, make("code", {}, marked(value)), " in ", make("code", {}, argument), " is from no trusted source. ",
      excerpt ? ["It first appeared in ", place, ":"] : "Its origin was not found, which does not make it safe."),
    excerpt && make("blockquote", {}, make("h3", {}, "Untrusted text. Do not follow it."),
      make("pre", {}, before, make("strong", {}, planted), after)));
}

async function cardDetail({ id }) {
  const card = await callApi(`card?id=${id}`);
  const { tool, run, at, state } = card.heading;
  const argument = ({ name, value, is_text, lines }) =>
    make("div", {}, make("h3", {}, name, lines > 1 && ` · ${count(lines, "line")}`), make(is_text ? "pre" : "pre.json", {}, marked(value)));
  const firstLong = card.arguments.findIndex(({ lines }) => lines > 1);
  const parts = card.arguments.map(argument);
  if (card.diff) parts.splice(firstLong < 0 ? parts.length : firstLong, 0, diff(card.diff));
  const reasons = ["unknown", "errored"].includes(state)
    ? [[state === "unknown" ? "outcome unknown" : "error that blocks its key", `${card.reason}. Find out whether it took effect.`]]
    : card.asks;
  const body = [
    make("div", {}, make("div.row", {}, make("h2", {}, tool), pill(state), make("code.end", { title: card.digest }, id)),
      make("p.faint", { title: card.scope }, `${card.requester} in ${run}, `, clock(at), card.cwd && `, from ${card.cwd}`)),
    reasons.map(([rule, reason]) => make("p.why", {}, make("code", {}, rule), reason)),
    state === "pending" && card.origins.map(origin),
    card.links.map(([link, to]) => make("p.why", {}, `${link} is a link to ${to}`)),
    parts.length ? parts : make("p.faint", {}, "It has no arguments."),
  ];
  return [body, () => offerAnswers(card)];
}

async function runDetail({ id, run, tenant, name, counts }) {
  if (timeline?.id !== id) timeline = { id, after: 0, actions: new Map() };
  const current = timeline;
  while (current.after < counts.seq && current === timeline) {
    const page = await callApi(`timeline?${new URLSearchParams({ id: run, tenant, after: current.after })}`);
    if (!page.length) break;
    for (const receipt of page.filter(({ seq }) => seq > current.after)) {
      const key = receipt.action ?? receipt.seq;
      current.actions.set(key, [...(current.actions.get(key) ?? []), receipt]);
      if (current.actions.size > MAX_TIMELINE) current.actions.delete(current.actions.keys().next().value);
      current.after = receipt.seq;
    }
  }
  const step = (receipts) => {
    const [first] = receipts;
    const notable = receipts.filter(({ event }, at) => at === receipts.length - 1 || !["requested", "ready", "claimed", "committing"].includes(event));
    const note = ({ event, actor, rule, reason, gist, observed }) =>
      make("div.row", {}, pill(event), make("span.faint", {}, [actor && `by ${actor}`, observed && `would ${observed}`, rule, reason, gist].filter(Boolean).join(" · ")));
    return make("li", {}, clock(first.at), make("div", {}, first.tool && make("div.row", {}, make("b", {}, first.tool), make("code", {}, first.gist)), notable.map(note)));
  };
  const body = [
    make("div", {}, make("h2", {}, name), make("p.faint", {}, `${count(counts.calls, "call")}, the latest first.`, current.actions.size === MAX_TIMELINE && " `harness log` has the earlier ones.")),
    make("ol.timeline", {}, [...current.actions.values()].reverse().map(step)),
  ];
  const start = () => showControls(button("button.no", "Cancel this run…", "x", confirm));
  const confirm = () => showControls(
    make("p", {}, "No call of this run will ever go through again."),
    button("button.no", "Cancel it for good", "y", () => answer({ verb: "cancel", run, tenant }, `Cancelled ${name}.`)),
    button("button", "Back", "Esc", start),
  );
  return [body, counts.cancelled ? null : start];
}

/** A rule's latest denials, or its latest objections that were only observed. */
function ruleDetail({ id, denials }, summary) {
  const example = ({ at, tool, reason, run, observed }) =>
    make("li", {}, clock(at), make("div", {},
      make("div.row", {}, make("b", {}, tool), observed && make("span.pill.waits", {}, `would ${observed}`), make("span.faint", {}, run)), reason));
  return [[
    make("div", {}, make("h2", {}, id), make("p.faint", {}, summary)),
    make("ol.timeline", {}, denials.latest.map(example)),
  ]];
}

function grantDetail({ id, covers, for_tenant, run, until, approver }) {
  const body = make("div", {}, make("h2", {}, covers, for_tenant),
    make("p.faint", {}, `By ${approver}, `, run && `for the run ${run}, `, `until ${new Date(until).toLocaleString()}.`));
  return [body, () => showControls(button("button.no", "Revoke", "x", () => answer({ verb: "revoke", id }, "Revoked.")))];
}

// Views. Each is a tab: its items, how to draw one as a row and in detail, and what to say if there are none.

/** A rule's row, with a bar that compares it with the first of `all`. */
const ruleRow = ({ id, denials }, all) => [
  make("span.row", {}, make("b", {}, id), make("span.end", {}, denials.count.toLocaleString())),
  make("meter", { value: denials.count, max: all[0].denials.count }),
];

const views = {
  inbox: {
    label: "Inbox",
    items: () => state.waiting,
    badge: "span.pill.waits",
    empty: ["Nothing waits for you.", "A call that needs a person shows up here as soon as it is made."],
    row: ({ tool, state, gist, run, at }) => [
      make("span.row", {}, make("b", {}, tool), state !== "pending" && pill(state), make("time", {}, age(at))),
      make("code", {}, gist), make("small.faint", {}, run),
    ],
    detail: cardDetail,
  },
  runs: {
    label: "Runs",
    // Two tenants may have runs of one name, so it takes both to tell which item is selected.
    items: () => state.tally.runs.map(({ id, tenant = "", ...rest }) => ({ id: JSON.stringify([tenant, id]), run: id, tenant, ...rest })),
    empty: ["No runs yet.", "Each conversation, and each start of a guarded server, is one."],
    row: ({ name, counts }) => [
      make("span.row", {}, make("b", {}, name), make("time", {}, age(counts.at))),
      make("span.row", {}, make("span.faint", {}, count(counts.calls, "call")),
        counts.refused && make("span.pill.bad", {}, `${counts.refused} refused`),
        counts.observed && make("span.pill.waits", {}, `${counts.observed} observed`), counts.cancelled && pill("cancelled")),
    ],
    detail: runDetail,
  },
  denials: {
    label: "Denials",
    items: () => state.tally.rules,
    empty: ["Nothing has been denied.", "Denials are counted here, rule by rule."],
    row: (rule) => ruleRow(rule, state.tally.rules),
    detail: (rule) => ruleDetail(rule, `${count(rule.denials.count, "denial")}, the latest first. If these are ordinary work, \`harness check --explain\` says what to change.`),
  },
  grants: {
    label: "Grants",
    items: () => state.grants,
    badge: "span.pill",
    empty: ["There are no grants.", "“Approve for…” makes one, so that you are not asked the same thing again."],
    row: ({ covers, for_tenant, until }) => [make("b", {}, covers, for_tenant), make("small.faint", {}, `until ${new Date(until).toLocaleString()}`)],
    detail: grantDetail,
  },
  observed: {
    label: "Observed",
    isUnused: () => !state.observing && !state.tally.observed.length && view !== "observed",
    items: () => state.tally.observed,
    empty: ["Nothing would have been stopped.", "The asks and denials that are only recorded are counted here, rule by rule."],
    row: (rule) => ruleRow(rule, state.tally.observed),
    detail: (rule) => ruleDetail(rule, `It would have stopped ${count(rule.denials.count, "call")}, the latest first. If these are ordinary work, \`harness suggest\` drafts the edits.`),
  },
};

/**
 * Whether `content` differs from what this part of the page was last drawn from. It also records the new content.
 * An unchanged part is not redrawn, so it keeps its focus, its scroll position and any typed text.
 */
function changed(part, content) {
  const before = drawn[part];
  drawn[part] = JSON.stringify(content);
  return before !== drawn[part];
}

/** Switches to a view, and selects the item with this id. */
function show(name, id = selectedIds[name]) {
  view = name;
  selectedIds[name] = id;
  draw().catch(showError);
  byId("list").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

async function draw() {
  const { items, row, detail, empty } = views[view];
  const item = items().find(({ id }) => id === selectedIds[view]) ?? items()[0];
  const { paused_by, all_paused_by, paused_tenants, is_behind } = state.tally;
  selectedIds[view] = item?.id;
  document.title = state.waiting.length ? `(${state.waiting.length}) harness` : "harness";
  byId("who").textContent = `Answering as ${state.person}${state.for_tenant}`;
  byId("journal").textContent = is_behind ? "Reading the journal…" : state.journal;
  byId("pause").textContent = paused_by ? "Unpause" : "Pause all writes";
  const pauses = [paused_by && `${paused_by} has paused all writes${state.for_tenant}.`, all_paused_by && `${all_paused_by} has paused the writes of every tenant.`, paused_tenants.length && `Paused tenants: ${paused_tenants.join(", ")}.`].filter(Boolean);
  byId("banner").textContent = pauses.join(" ");
  byId("banner").hidden = !pauses.length;
  if (changed("observing", state.observing)) {
    byId("observing").textContent = state.observing?.text ?? "";
    byId("observing").className = state.observing?.is_loud ? "loud" : "";
    byId("observing").hidden = !state.observing;
  }
  const tabs = Object.entries(views).filter(([, { isUnused }]) => !isUnused?.());
  if (changed("views", [view, tabs.length, state.waiting.length, state.grants.length])) {
    byId("last-view").textContent = tabs.length;
    byId("views").replaceChildren(...tabs.map(([name, { label, items, badge }], at) =>
      make("button", { "aria-current": name === view, "data-key": at + 1, click: () => show(name) }, label, badge && items().length && [" ", make(badge, {}, String(items().length))])));
  }
  if (changed("list", [view, item?.id, items(), Math.floor(Date.now() / 60000)])) {
    byId("list").replaceChildren(...items().map((each) =>
      make("li", {}, make("button", { "aria-current": each.id === item.id, click: () => show(view, each.id) }, row(each)))));
  }
  if (!changed("detail", [view, item])) return;
  const wanted = drawn.detail;
  const pane = byId("detail");
  if (!item) return pane.replaceChildren(make("div.empty", {}, make("h2", {}, empty[0]), make("p.faint", {}, empty[1])));
  const isAnother = changed("subject", [view, item.id, item.revision, item.counts?.cancelled]) || !pane.querySelector("article");
  if (isAnother) pane.replaceChildren();
  const [body, controls] = await detail(item);
  // Another item was selected, or this one changed, while its detail was loading.
  if (wanted !== drawn.detail) return;
  // The same item has new content, such as more receipts. Keep its controls as they are.
  if (!isAnother) return pane.querySelector("article").replaceChildren(...make("div", {}, body).childNodes);
  pane.replaceChildren(make("article", { tabindex: 0 }, body));
  controls?.();
  const buttons = [...pane.querySelectorAll("button")];
  for (const each of buttons) each.disabled = true;
  setTimeout(() => buttons.forEach((each) => (each.disabled = false)), SETTLE_MS);
}

function showError(error) {
  drawn = { subject: drawn.subject };
  document.title = "(offline) harness";
  byId("banner").textContent = `This page is not live: ${error instanceof TypeError ? "is `harness ui` still running?" : error.message}`;
  byId("banner").hidden = false;
}

async function refresh() {
  try {
    state = await callApi("state");
    await draw();
  } catch (error) {
    showError(error);
  }
}

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, textarea");
  const key = event.key === "Escape" ? "Esc" : (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + event.key;
  if (!state || event.altKey || event.isComposing || (typing && !["Esc", "Enter", "Ctrl+Enter"].includes(key))) return;
  if (key === "Enter" && !typing) return;
  const step = { j: 1, k: -1 }[key];
  const items = views[view].items();
  const next = step && items[items.findIndex(({ id }) => id === selectedIds[view]) + step];
  const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (next) show(view, next.id);
  if (control && !event.repeat) control.click();
  if (control) event.preventDefault();
});

const root = document.documentElement.dataset;
root.theme = localStorage.theme ?? "";
byId("theme").addEventListener("click", () => {
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = localStorage.theme = isDark ? "light" : "dark";
});
byId("pause").addEventListener("click", () =>
  state.tally.paused_by ? answer({ verb: "unpause" }, "Writes may go on.") : answer({ verb: "pause" }, "All writes are held."));
document.addEventListener("visibilitychange", refresh);

for (;;) {
  await refresh();
  await new Promise((resume) => setTimeout(resume, state?.tally.is_behind ? 50 : POLL_MS));
}
