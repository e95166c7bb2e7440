import assert from "node:assert/strict";
import { test } from "node:test";

import { BoundaryError, currentAction } from "agent-boundary";

import { CARD, project, refused, testBoth, until } from "./support.js";

const ASK = "tools.pay.decision = 'ask'";
const LARGE = "[[rules]]\nname = 'large'\ntools = ['pay']\nwhen = 'args.cents > 100'\ndecision = 'deny'";

/** Returns a guarded `pay`, and the list of the arguments that it has run with. */
function payer(boundary, options = {}, result = () => "paid") {
  const ledger = [];
  return [boundary.guard((args) => (ledger.push(args), result(args)), { name: "pay", ...options }), ledger];
}

testBoth("a rule stops one call and lets another run", LARGE, async ({ boundary }) => {
  const [pay, ledger] = payer(boundary);
  assert.equal((await refused("denied", pay({ cents: 500 }))).rule, "large");
  assert.equal(await pay({ cents: 5 }), "paid");
  assert.deepEqual(ledger, [{ cents: 5 }]);
});

testBoth("an approval runs one call, as edited and with the caller's types", ASK, async ({ boundary, person }) => {
  const [pay, ledger] = payer(boundary);
  const args = { cents: 500n, due: new Date(0), ids: [1n] };
  const { action } = await refused("pending", pay(args));
  await person.approve(action, { args: { cents: 7, due: "2030-01-01T00:00:00Z", ids: [1, 2] } });
  await pay(args);
  await refused("pending", pay(args));
  assert.deepEqual(ledger, [{ cents: 7n, due: new Date("2030-01-01"), ids: [1n, 2n] }]);
});

testBoth("a rejection reaches the caller with its reason", ASK, async ({ boundary, person }) => {
  const [pay, ledger] = payer(boundary);
  await refused("pending", pay({ cents: 5 }));
  await person.reject((await person.pending())[0], { reason: "not today" });
  assert.match((await refused("rejected", pay({ cents: 5 }))).message, /not today/);
  assert.deepEqual(ledger, []);
});

testBoth("a call with a wait goes on when it is approved", ASK, async ({ boundary, person }) => {
  const [pay] = payer(boundary, { waitMs: 60_000 });
  const paying = pay({ cents: 5 });
  await person.approve(await until(async () => (await person.pending())[0]));
  assert.equal(await paying, "paid");
});

testBoth("a bigint keeps its digits for the rule, the approver, the tool and a replay", ASK, async (it) => {
  const order = 2n ** 63n + 1n;
  const [pay, ledger] = payer(it.boundary, { key: (args) => `order-${args.order}` }, (args) => ({ id: args.order }));
  const args = { order, note: '"12345678901234567890" \\" 12345678901234567890', float: 2 ** 60 };
  await refused("pending", pay(args));
  const [entry] = await it.person.pending();
  assert.deepEqual(entry.args, args);
  assert.match(it.harness("pending"), /9223372036854775809/);
  await it.person.approve(entry);
  assert.deepEqual([await pay(args), await pay(args)], [{ id: order }, { id: order }]);
  assert.deepEqual(ledger, [args]);
  await refused("malformed", pay({ order: 2n ** 64n }));
});

testBoth("any text arrives as it was written", "", async ({ boundary }) => {
  const [pay, ledger] = payer(boundary, { key: () => "k" }, ({ text }) => text);
  const args = JSON.parse('{"__proto__": {"a": 1}}');
  args.text = "a\u2028b\r\n\u0000😀".repeat(20_000);
  assert.deepEqual([await pay(args), await pay(args)], [args.text, args.text]);
  assert.deepEqual(ledger, [args]);
});

test("arguments that JSON cannot hold exactly are refused", async (t) => {
  const [pay, ledger] = payer((await project(t, "")).boundary);
  const circle = {};
  circle.next = circle;
  for (const value of [NaN, new Map(), () => 1, [undefined], new Date(NaN), circle, "\ud800", new (class Money {})()]) {
    await refused("malformed", pay({ value }));
  }
  assert.deepEqual(ledger, []);
});

test("no argument gets past the rules by its position or by a later change", async (t) => {
  const { boundary } = await project(t, LARGE);
  const [pay, ledger] = payer(boundary);
  await refused("malformed", pay(500));
  await refused("malformed", pay({ order: 1 }, 500));
  const args = { cents: 5 };
  const paying = pay(args);
  args.cents = 500;
  await Promise.all([paying, ...[{ cents: 5 }].map(pay)]);
  assert.deepEqual(ledger, [{ cents: 5 }, { cents: 5 }]);

  const bank = { fee: 1 };
  const original = function (order, cents, { tip }) {
    return order + cents + tip + this.fee;
  };
  bank.pay = boundary.guard(original, { name: "pay", parameters: ["order", "cents"] });
  assert.equal(await bank.pay(10, 5, { tip: 2 }), 18);
  await refused("denied", bank.pay(10, 500, { tip: 2 }));
});

test("a mistake in the use of guard is an error at once", async (t) => {
  const { boundary } = await project(t, "");
  assert.throws(() => boundary.guard(() => 1), /no name/);
  assert.throws(() => boundary.guard(async function* pay() {}), /generator/);
  assert.throws(() => boundary.guard(function pay() {}, { waitMs: -1 }), /waitMs/);
  assert.throws(() => currentAction(), BoundaryError);
});

const OVER = "[[rules]]\nname = 'over'\ntools = ['pay']\nwhen = 'args.cents > facts.paid'\ndecision = 'deny'";
testBoth("a rule reads facts, and a call whose facts or key fail does not run", OVER, async ({ boundary }) => {
  const [pay, ledger] = payer(boundary, { facts: async ({ order }) => ({ paid: { 7: 10 }[order].valueOf() }) });
  await pay({ order: 7, cents: 10 });
  await refused("denied", pay({ order: 7, cents: 11 }));
  await refused("denied", pay({ order: 8, cents: 1 }));
  await refused("denied", payer(boundary, { key: (args) => args.missing })[0]({ cents: 0 }));
  assert.equal(ledger.length, 1);
});

testBoth("a result that would change its type is not replayed", "tools.pay.key = 'order'", async ({ boundary }) => {
  const results = [{ at: new Date(0) }, 5n, new Map()];
  const [pay, ledger] = payer(boundary, {}, ({ order }) => results[order]);
  for (const [order, result] of results.entries()) {
    assert.equal(await pay({ order }), result);
    await refused("already_done", pay({ order }));
  }
  assert.equal(ledger.length, 3);
});

testBoth("only the masked result or error comes back", "tools.pay.mask = 'cards'", async (it) => {
  const results = [{ card: CARD, at: new Date(0), id: 5n }, new Map([["card", CARD]])];
  const [pay] = payer(it.boundary, {}, ({ order }) => results[order] ?? assert.fail(`${CARD} is blocked`));
  assert.deepEqual(await pay({ order: 0 }), { card: "[masked: cards]", at: new Date(0), id: 5n });
  await refused("already_done", pay({ order: 1 }));
  const error = await refused("errored", pay({ order: 2 }));
  assert.ok(!`${error.stack}${error.cause}${it.journalBytes()}`.includes(CARD));
});

testBoth("the tool's own error comes back, and the call may be made again", "", async ({ boundary }) => {
  const declined = new RangeError("declined");
  const [pay, ledger] = payer(boundary, {}, () => Promise.reject(declined));
  for (const cents of [5, 5]) await assert.rejects(pay({ cents }), (error) => error === declined);
  assert.equal(ledger.length, 2);
});

testBoth("a hundred calls at once each get their own result and action", "", async ({ boundary }) => {
  const echo = boundary.guard(
    async ({ n }) => {
      await currentAction().commit();
      return [n, currentAction().id];
    },
    { name: "echo", fenced: true },
  );
  const results = await Promise.all(Array.from({ length: 100 }, (_, n) => echo({ n })));
  assert.ok(results.every(([n], position) => n === position));
  assert.equal(new Set(results.map(([, id]) => id)).size, 100);
});

testBoth("twenty callers with one key cause one effect", "tools.pay.key = 'order'", async ({ boundary }) => {
  const [pay, ledger] = payer(boundary, { waitMs: 60_000 });
  const results = await Promise.all(Array.from({ length: 20 }, () => pay({ order: 7 })));
  assert.deepEqual([new Set(results), ledger.length], [new Set(["paid"]), 1]);
});

testBoth("a fenced tool that pauses for an inner call runs again later", ASK, async ({ boundary, person }) => {
  const [pay, ledger] = payer(boundary);
  const checkout = boundary.guard(() => pay({ cents: 5 }), { name: "checkout", fenced: true });
  await person.approve((await refused("pending", checkout())).action);
  assert.deepEqual([await checkout(), ledger.length], ["paid", 1]);
});

testBoth("a tool whose inner call is refused is not said to have not run", `${ASK}\n${LARGE}`, async ({ boundary }) => {
  const [pay] = payer(boundary);
  const checkout = boundary.guard((args) => pay(args), { name: "checkout" });
  assert.match((await refused("errored", checkout({ cents: 500 }))).message, /^Error: a call inside the tool/);
  await refused("unknown", checkout({ cents: 5 }));
});
