// The approver's page. It draws itself from the address and from the server's latest replies.
//
// address.js says what is shown, live.js keeps that fresh, and confirmation.js is the only way to an answer.
// The views are inbox.js, run/list.js, denials.js and grants.js. Beside a list stands a call or a run.

/** @import { View } from "./frame.js" */
import { html, nothing, render } from "lit-html";
import { currentView, go, link, parameter, rememberPlace } from "./address.js";
import { followCall, refreshCall, shownCall } from "./call/card.js";
import { dropQuestionUnlessAbout } from "./confirmation.js";
import { denialsView, observedView } from "./denials.js";
import { applyTheme, drawFrame, syncDialog } from "./frame.js";
import { grantsView, shownGrant } from "./grants.js";
import { inboxView } from "./inbox.js";
import { listenToKeys } from "./keyboard.js";
import { poll, pollOverview, waiting, whyNotLive } from "./live.js";
import { drawWith } from "./redraw.js";
import { runsView } from "./run/list.js";
import { drawTimeline, followTimeline, shownTimeline } from "./run/timeline.js";

/** @type {Record<string, View>} */
const VIEWS = { inbox: inboxView, runs: runsView, denials: denialsView, grants: grantsView, observed: observedView };

/** @type {string | null} What was shown beside the list at the last drawing. */
let lastSubject = null;
/** @type {HTMLElement | null} Its row. */
let lastRow = null;

function shownView() {
  return Object.entries(VIEWS).find(([name]) => name === currentView())?.[1] ?? inboxView;
}

function draw() {
  const view = shownView();
  rememberPlace();
  followCall(view === inboxView ? parameter("call") : null);
  followTimeline();
  view.follow?.();
  const grant = view === grantsView ? (shownGrant()?.id ?? parameter("grant")) : null;
  const subject = shownCall?.id ?? shownTimeline?.key ?? (grant === null ? null : `grant ${grant}`);
  dropQuestionUnlessAbout(subject);

  const [wasOnList, wasOnItem] = ["#list", "#detail"].map((part) => document.activeElement?.closest(part));
  const { size } = waiting.current;
  document.title = `${whyNotLive() ? "(offline) " : size ? `(${size}) ` : ""}${view.label} · harness`;
  const layout = !view.list ? "single" : subject === null ? "on-list" : "on-item";
  render(
    html`${drawFrame(VIEWS, view)}
      <main class=${layout}>
        ${view.list ? html`<div id="side">${view.list()}</div>` : nothing}
        <div id="detail">${shownTimeline ? drawTimeline(shownTimeline) : view.detail()}</div>
      </main>`,
    document.body,
  );
  syncDialog();

  // The focus follows the person from a row to its item and back. On a phone, the other one is hidden.
  if (subject !== lastSubject && wasOnList) document.querySelector("article")?.focus();
  if (subject === null && lastSubject !== null && wasOnItem) (lastRow?.isConnected ? lastRow : document.getElementById("search"))?.focus();
  lastSubject = subject;
  lastRow = document.querySelector('#list [aria-current="true"]');
}

/** @param {number} step */
function move(step) {
  const addresses = shownView().addresses?.() ?? [];
  // Addresses are compared without regard to the order of their parameters.
  const sorted = (/** @type {string} */ address) => address.split(/[?&]/).sort().join();
  const position = addresses.map(sorted).indexOf(sorted(link({ entry: null })));
  const next = addresses[position < 0 ? 0 : position + step];
  if (next) go(next);
}

applyTheme();
drawWith(draw);
draw();
addEventListener("hashchange", draw);
addEventListener("resize", draw);
listenToKeys(move);
pollOverview();
poll(refreshCall);
poll(() => shownTimeline?.refresh());
poll(() => shownView().refresh?.());
