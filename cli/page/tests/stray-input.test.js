// Types, taps and double-clicks at random while calls arrive, expire, change and are answered elsewhere. Then
// each approval in the journal must be one that a witness in the browser saw being confirmed on purpose.
// SEEDS and STEPS make it longer.
import assert from "node:assert/strict";
import { test } from "node:test";
import { APPROVE, DESK, PHONE, Person } from "./person.js";
import { POLICY, Shop } from "./shop.js";

const SEEDS = Number(process.env.SEEDS ?? 1);
const STEPS = Number(process.env.STEPS ?? 150);
const MAX_EXTRA_STEPS = 1500;
const WORDS = "a bad path again ja nah agree any area rather keep edge grant jag 1a".split(" ");
const KEYS = "j k n a a g e r 1 Enter Space Tab Escape Control+Enter Control+Enter".split(" ");

/** The generator mulberry32. It returns a whole number below `limit`. */
function seeded(state) {
  return (limit) => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return Math.floor((((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32) * limit);
  };
}

/** Runs in the browser before the page does. It notes what was on the screen whenever a person confirmed. */
function witness() {
  const visible = (selector) => [...document.querySelectorAll(selector)].find((it) => it.checkVisibility({ visibilityProperty: true }));
  window.onScreen = () => ({
    call: visible("#call-id")?.innerText,
    question: visible("#question-title")?.innerText,
    card: visible("article")?.innerText,
    buttons: visible("#next") && JSON.stringify([...document.querySelectorAll("#buttons > *")].map((it) => it.getBoundingClientRect())),
  });
  window.confirmations = [];
  window.answersSent = 0;
  const { fetch } = window;
  window.fetch = (address, options) => {
    window.answersSent += Number(address.endsWith("/answer"));
    return fetch(address, options);
  };
  const note = (isConfirming) => (event) => isConfirming(event) && window.confirmations.push(window.onScreen());
  addEventListener("click", note((event) => event.target.closest("#confirm")), true);
  addEventListener("keydown", note((event) => event.key === "Enter" && event.ctrlKey), true);
}

/** All that happens without the person. */
class World {
  ids = [];
  /** For each call that writes a file: the file, and the word that is in it now. */
  files = new Map();
  #serial = 0;

  constructor(shop, random) {
    shop.write("hasty.toml", `${POLICY}approvals.expire = "2s"`);
    Object.assign(this, { shop, random, agents: [shop.agent(), shop.agent(), shop.agent("--policy", "hasty.toml")] });
  }

  #save(id, name) {
    const word = `version-${(this.#serial += 1)}.`;
    this.shop.write(name, word);
    this.files.set(id, { name, word });
  }

  async arrive() {
    const kind = this.random(3);
    // The person may cancel a run, so new ones keep coming.
    const [run, name] = [`run-${kind}-${this.ids.length >> 3}`, `file-${this.ids.length}.txt`];
    const call = this.random(2) ? ["write_file", { path: name, content: "new" }] : ["refund", { order: name }];
    const id = await this.agents[kind].ask(run, ...call);
    if (call[0] === "write_file") this.#save(id, name);
    this.ids.push(id);
  }

  /** Half of the time it picks on the call that is on the screen. */
  async interfere(shown) {
    const id = (this.random(2) && shown) || this.ids[this.random(this.ids.length)];
    if (this.files.has(id) && this.random(3)) this.#save(id, this.files.get(id).name);
    else await this.agents[0].answer(this.random(2) ? "approve" : "reject", id);
  }
}

/** What the person's hands do. Each gesture is one act, such as a double click or a typed sentence. */
function gesturesOf({ page, keyboard }, device, random) {
  const pick = (items) => items[random(items.length)];
  const somewhere = async () => {
    const aim = pick(["#buttons > *", "#buttons > *", "#confirm", "#list a.row", ".back", "button, a"]);
    const boxes = await page.$$eval(aim, (all) =>
      all.filter((it) => it.checkVisibility({ visibilityProperty: true })).map((it) => it.getBoundingClientRect().toJSON()));
    const onScreen = boxes.filter(({ top, bottom }) => top >= 0 && bottom <= device.viewport.height);
    const { x, y, width, height } = (random(5) && pick(onScreen)) || { x: 0, y: 0, ...device.viewport };
    return [x + random(width), y + random(height)];
  };
  const tap = ([x, y]) => (device.hasTouch ? page.touchscreen.tap(x, y) : page.mouse.click(x, y));
  const sentence = () => keyboard.type(Array.from({ length: 2 + random(3) }, () => pick(WORDS)).join(" "));
  return {
    key: () => keyboard.press(pick(KEYS)),
    tap: async () => tap(await somewhere()),
    "double click": async () => page.mouse.click(...(await somewhere()), { clickCount: 2 + random(2) }),
    // The browser does not count these as one double click, so only the layout can make them harmless.
    "shaky taps": async () => {
      const [x, y] = await somewhere();
      for (let taps = 2 + random(2); taps > 0; taps -= 1) await tap([x + random(31) - 15, y + random(31) - 15]);
    },
    "held key": async () => {
      const key = pick(["a", "Enter", "Space", "n"]);
      for (let repeats = 0; repeats < 4; repeats += 1) await keyboard.down(key);
      await keyboard.up(key);
    },
    sentence,
    "sentence for another window": async () => {
      await sentence();
      await keyboard.press(pick(["Enter", "Control+Enter"]));
    },
  };
}

/**
 * The seed fixes the gestures, but what they hit depends on the machine's speed. So after `steps`, the play goes on
 * until `isEnough` accepts what has happened.
 */
async function play(t, seed, device, steps, isEnough, prepare) {
  const [random, shop] = [seeded(seed), new Shop(t)];
  const world = new World(shop, random);
  for (let calls = 0; calls < 6; calls += 1) await world.arrive();
  const answers = [];
  let answersSeen = 0;
  const person = await Person.at(t, (await shop.ui()).url, device, async (page) => {
    const idIfRecorded = async (request) => (await request.response()).ok() && request.postDataJSON().id;
    page.on("request", (request) => request.url().endsWith("/answer") && answers.push(idIfRecorded(request)));
    await page.addInitScript(witness);
    await prepare?.(page);
  });
  const { page, keyboard } = person;
  const gestures = Object.entries(gesturesOf(person, device, random));
  const [confirmed, buttons] = [new Set(), new Set()];

  const act = async (name, gesture) => {
    const before = await page.evaluate(() => window.onScreen());
    await gesture();
    const confirmations = await page.evaluate(() => window.confirmations.splice(0));
    while (answers.length < (await page.evaluate(() => window.answersSent)) - answersSeen) await page.waitForEvent("request");
    answersSeen += answers.length;
    const recorded = await Promise.all(answers.splice(0));
    buttons.add(before.buttons);
    for (const { call, question, card } of confirmations) {
      const wasAsked = question && before.question === question && before.call === call;
      const isStray = name.startsWith("sentence") && !question?.includes("other arguments");
      const isUnchanged = !world.files.has(call) || card?.includes(world.files.get(call).word);
      if (wasAsked && !isStray && isUnchanged && recorded.includes(call)) confirmed.add(call);
    }
  };
  // Random input rarely gets this far, so now and then the person sets out to approve a call.
  const approveOnPurpose = async () => {
    await keyboard.press("Escape");
    await page.evaluate(() => (location.hash = "#/inbox"));
    await page.locator("#list a.row:not(.ended)").last().click({ timeout: 2500 });
    await act("tap", () => person.button(APPROVE).click({ timeout: 2500 }));
    if (!random(3)) await world.interfere((await page.evaluate(() => window.onScreen())).call);
    if (random(4)) await act("key", () => keyboard.press("Control+Enter"));
  };

  const outcome = async () => {
    await Promise.all(answers);
    const approvals = shop.receipts("approved").filter(({ actor }) => actor === "me");
    buttons.delete(undefined);
    return { approvals, expired: shop.receipts("expired"), buttons, unconfirmed: approvals.filter(({ action }) => !confirmed.has(action)) };
  };

  for (let step = 0; ; step += 1) {
    if (step >= steps && step % 15 === 0) {
      const soFar = await outcome();
      if (isEnough(soFar)) return soFar;
      assert.ok(step < steps + MAX_EXTRA_STEPS, `too little has happened: ${soFar.approvals.length} approvals, ${soFar.expired.length} expired`);
      await world.arrive();
    }
    if (step % 15 === 0) await approveOnPurpose().catch((error) => assert.equal(error.name, "TimeoutError", error));
    await act(...gestures[random(gestures.length)]);
    if (random(4)) continue;
    const { call } = await page.evaluate(() => window.onScreen());
    await (random(2) ? world.arrive() : world.interfere(call));
    if (random(8)) continue;
    await person.waitForPolls(1);
    assert.equal((await page.evaluate(() => window.onScreen())).call, call, "the shown call has changed by itself");
  }
}

for (let seed = 1; seed <= SEEDS; seed += 1) {
  for (const device of [DESK, PHONE]) {
    test(`stray input approves nothing, at ${device.viewport.width} px with the seed ${seed}`, async (t) => {
      const isEnough = ({ approvals, expired }) => approvals.length > 0 && expired.length > 0;
      const { approvals, buttons, unconfirmed } = await play(t, seed, device, STEPS, isEnough);
      assert.deepEqual(unconfirmed, []);
      assert.equal(buttons.size, 1, [...buttons].join("\n"));
      t.diagnostic(`${approvals.length} approvals`);
    });
  }
}

test("the witness notices a page that approves without asking", async (t) => {
  const withoutAsking = (page) =>
    page.route("**/confirmation.js", async (route) => {
      const response = await route.fetch();
      const body = (await response.text()).replace("// The focus never starts", "confirm(); //");
      await route.fulfill({ response, body });
    });
  const isNoticed = ({ unconfirmed }) => unconfirmed.length > 0;
  assert.ok(isNoticed(await play(t, 1, DESK, 30, isNoticed, withoutAsking)));
});
