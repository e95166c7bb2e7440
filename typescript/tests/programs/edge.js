// Makes a call as a runtime without Node's modules would.

import assert from "node:assert/strict";

delete process.getBuiltinModule;
const { Boundary, currentAction } = await import("agent-boundary");

assert.throws(() => new Boundary({ policy: "harness.toml" }), /cannot start the engine/);
const run = new Boundary().run("r");
assert.throws(() => run.enter(() => 1), /run\.guard/);

async function pay() {
  const action = currentAction();
  await action.commit();
  assert.throws(currentAction, /before the tool's first `await`/);
  return "paid";
}
console.log(await run.guard(pay, { fenced: true })());
