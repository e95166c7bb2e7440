// Aborts, cancels, timeouts and lost replies.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { currentAction } from "agent-boundary";

import { gate, project, refused, testBoth, until } from "./support.js";

/** A tool that stops at a gate before its commit token, or with `stopsLate` after it. It ignores its signal. */
function slowPayer(boundary, { stopsLate = false, ...options } = {}) {
  const it = { ledger: [], reached: gate(), mayGoOn: gate(), ended: gate() };
  async function pay(args) {
    const action = currentAction();
    const stop = () => (it.reached.open(action), it.mayGoOn);
    try {
      if (!stopsLate) await stop();
      await action.commit();
      if (stopsLate) await stop();
      it.ledger.push(args);
      return "paid";
    } finally {
      it.ended.open();
    }
  }
  return Object.assign(it, { pay: boundary.guard(pay, { fenced: true, ...options }) });
}

const stateIs = (person, id, state) => until(async () => (await person.find(id)).state === state);

testBoth("an abort before the commit token prevents the effect", "", async ({ boundary }) => {
  const [it, abort] = [slowPayer(boundary), new AbortController()];
  const paying = it.pay({ cents: 5 }, { signal: abort.signal });
  const action = await it.reached;
  abort.abort("gone");
  assert.equal((await refused("cancelled", paying)).cause, "gone");
  assert.ok(action.signal.aborted);
  it.mayGoOn.open();
  await it.ended;
  assert.deepEqual(it.ledger, []);
  assert.equal(await it.pay({ cents: 5 }), "paid");
});

testBoth("an abort after the commit token is unknown, until the tool's late result", "", async ({ boundary }) => {
  const [it, abort] = [slowPayer(boundary, { stopsLate: true }), new AbortController()];
  const paying = it.pay({ cents: 5 }, abort.signal);
  await it.reached;
  abort.abort();
  const { action } = await refused("unknown", paying);
  await refused("unknown", it.pay({ cents: 5 }));
  it.mayGoOn.open();
  await stateIs(boundary, action, "succeeded");
  assert.equal(it.ledger.length, 1);
});

testBoth("an aborted read is cancelled, and not unknown", "tools.pay.effect = 'read'", async ({ boundary }) => {
  const [it, abort] = [slowPayer(boundary, { fenced: false }), new AbortController()];
  const paying = boundary.run("r", { signal: abort.signal }).enter(() => it.pay({}));
  await it.reached;
  abort.abort();
  await refused("cancelled", paying);
  assert.deepEqual(await boundary.pending(), []);
});

testBoth("an abort ends the wait for a person", "tools.pay.decision = 'ask'", async ({ boundary, person }) => {
  const [it, abort] = [slowPayer(boundary, { waitMs: 60_000 }), new AbortController()];
  it.mayGoOn.open();
  await refused("cancelled", it.pay({ cents: 1 }, AbortSignal.abort()));
  assert.deepEqual(await person.pending(), []);
  const paying = it.pay({ cents: 5 }, abort.signal);
  const entry = await until(async () => (await person.pending())[0]);
  abort.abort();
  await refused("cancelled", paying);
  await person.approve(entry);
  assert.deepEqual([await it.pay({ cents: 5 }), it.ledger], ["paid", [{ cents: 5 }]]);
});

testBoth("a cancel of the run reaches a running tool", "", async ({ boundary, person }) => {
  const it = slowPayer(boundary);
  const paying = refused(
    "cancelled",
    boundary.run("r").enter(() => it.pay({})),
  );
  const action = await it.reached;
  await person.cancel("r");
  await paying;
  assert.ok(action.signal.aborted);
  it.mayGoOn.open();
  await it.ended;
  assert.deepEqual(it.ledger, []);
});

testBoth("a timeout stops a fenced tool", "", async ({ boundary }) => {
  const it = slowPayer(boundary, { timeoutMs: 100 });
  await refused("timed_out", it.pay({}));
  it.mayGoOn.open();
  await it.ended;
  assert.deepEqual(it.ledger, []);
});

testBoth("no lookup frees a call whose tool is still running", "", async ({ boundary }) => {
  const [ledger, mayGoOn] = [[], gate()];
  const pay = boundary.guard(async () => (await mayGoOn, ledger.push(1)), {
    name: "pay",
    timeoutMs: 100,
    lookup: () => ({ kind: "absent" }),
  });
  const { action } = await refused("unknown", pay());
  await refused("unknown", pay());
  mayGoOn.open();
  await stateIs(boundary, action, "succeeded");
  assert.equal(ledger.length, 1);
});

/** A bank on loopback that takes each payment, and then hangs up without a reply. */
async function silentBank(t) {
  const ledger = [];
  const server = createServer((request) => (ledger.push(request.url), request.socket.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { ledger, server, url: `http://127.0.0.1:${server.address().port}` };
}

testBoth("a lost reply is not sent again until a person has settled it", "", async ({ boundary, person }, t) => {
  const bank = await silentBank(t);
  const pay = boundary.guard(() => fetch(bank.url, { method: "POST" }), { name: "pay", key: () => "order-7" });
  await refused("unknown", pay());
  await refused("unknown", pay());
  await person.resolve((await person.inbox())[0], { kind: "committed", result: "paid" });
  assert.deepEqual([await pay(), bank.ledger.length], ["paid", 1]);
});

testBoth("a lookup settles a lost reply, and a broken one does not", "", async ({ boundary }, t) => {
  const bank = await silentBank(t);
  const payWith = (lookup) =>
    boundary.guard(() => fetch(`${bank.url}/${currentAction().key}`, { method: "POST" }), {
      name: "pay",
      lookup,
      lookupTimeoutMs: 50,
    })();
  for (const lookup of [() => assert.fail("down"), () => true, gate, () => ({ kind: "conflicting" })]) {
    assert.match((await refused("unknown", payWith(lookup))).message, /Its lookup/);
  }
  assert.equal(await payWith(({ key }) => bank.ledger.includes(`/${key}`) && { kind: "committed", result: 1 }), 1);
  assert.equal(bank.ledger.length, 1);
});

test("a refused connection is a plain error", async (t) => {
  const [{ boundary }, bank] = [await project(t, ""), await silentBank(t)];
  await once(bank.server.close(), "close");
  await assert.rejects(boundary.guard(() => fetch(bank.url), { name: "pay" })(), TypeError);
  assert.deepEqual(await boundary.pending(), []);
});

testBoth("two retries whose lookups both find the effect do not repeat it", "", async ({ boundary }, t) => {
  const bank = await silentBank(t);
  const payWith = (lookup) => boundary.guard(() => fetch(bank.url, { method: "POST" }), { name: "pay", lookup })();
  await refused("unknown", payWith(undefined));
  const [asked, mayAnswer, found] = [gate(), gate(), { kind: "committed", result: "paid" }];
  const slower = payWith(() => (asked.open(), mayAnswer));
  await asked;
  assert.equal(await payWith(() => found), "paid");
  mayAnswer.open(found);
  await refused("already_done", slower);
  assert.equal(bank.ledger.length, 1);
});

test("a timeout ends a call although the server is gone", { timeout: 120_000 }, async (t) => {
  const { boundary, server } = await project(t, "", { isRemote: true });
  const it = slowPayer(boundary, { stopsLate: true, timeoutMs: 3000 });
  const paying = it.pay({});
  const action = await it.reached;
  await server.stop("SIGKILL");
  await refused("unknown", paying);
  assert.ok(action.signal.aborted);
});
