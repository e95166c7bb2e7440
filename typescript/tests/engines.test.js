// What happens when the engine, the server or the network fails.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { Boundary, currentAction } from "agent-boundary";

import { enginePids, gate, project, refused, until } from "./support.js";

function node(options, program, env) {
  const file = fileURLToPath(new URL(`programs/${program}`, import.meta.url));
  return promisify(execFile)(process.execPath, [...options, file], { env });
}

test("a broken policy refuses calls with its line, until it is mended", async (t) => {
  const { boundary, setPolicy } = await project(t, "tools.pay.decision = 'maybe'");
  const pay = boundary.guard(() => "paid", { name: "pay" });
  assert.match((await refused("unavailable", pay())).message, /harness\.toml:3/);
  setPolicy("");
  assert.equal(await pay(), "paid");
});

test("an engine that is missing or is something else refuses calls", async (t) => {
  const { options, env } = await project(t, "");
  for (const program of ["/nowhere/harness", "/bin/echo", "/bin/true", "/dev/null/harness"]) {
    process.env.HARNESS_BIN = program;
    const boundary = new Boundary(options);
    process.env.HARNESS_BIN = env.HARNESS_BIN;
    await refused("unavailable", boundary.guard(() => assert.fail("it ran"), { name: "pay" })());
  }
});

test("if the engine is killed under a tool, the call is unknown, and the next one gets a new engine", async (t) => {
  const { boundary } = await project(t, "tools.pay.key = 'order'");
  const [ledger, mayGoOn] = [[], gate()];
  const pay = boundary.guard(async function pay() {
    for (const pid of enginePids()) process.kill(pid, "SIGKILL");
    await mayGoOn;
    return ledger.push(1);
  });
  const { action } = await refused("unknown", pay({ order: 7 }));
  mayGoOn.open();
  await until(async () => (await boundary.find(action)).state === "succeeded");
  assert.deepEqual([await pay({ order: 7 }), ledger], [1, [1]]);
});

test("a program ends by itself, without `close`", async (t) => {
  assert.equal((await node([], "one-call.js", (await project(t, "")).env)).stdout, "paid\n");
});

test("where no process can be started and nothing keeps a context, `fetch` is enough", async (t) => {
  const { options } = await project(t, "", { isRemote: true });
  const permission = process.allowedNodeEnvironmentFlags.has("--permission") ? "" : "experimental-";
  const flags = ["--conditions=worker", `--${permission}permission`, "--allow-fs-read=*"];
  const { stdout } = await node(flags, "edge.js", { HARNESS_SERVER: options.url, HARNESS_TOKEN: options.token });
  assert.equal(stdout, "paid\n");
});

test("a token is sent only over TLS or loopback, and an agent's cannot approve", async (t) => {
  assert.throws(() => new Boundary({ url: "http://example.com", token: "t" }), /in the clear/);
  assert.throws(() => new Boundary({ url: "http://127.0.0.1.example.com", token: "t" }), /in the clear/);
  const { boundary, options } = await project(t, "tools.pay.decision = 'ask'", { isRemote: true });
  const pay = (of) => of.guard(() => assert.fail("it ran"), { name: "pay" })();
  await assert.rejects(boundary.approve((await refused("pending", pay(boundary))).action), { code: "forbidden" });
  await refused("unavailable", pay(new Boundary({ ...options, token: "wrong" })));
});

for (const lostOp of ["call", "commit", "finish"]) {
  test(`a lost reply to \`${lostOp}\` causes one effect`, async (t) => {
    // After a lost `go`, the call can run again only once that lease has ended.
    const config = lostOp === "call" ? "limits.lease = '5s'" : "";
    const { options } = await project(t, "", { isRemote: true, config });
    let isLost = false;
    const lossy = async (url, request) => {
      const response = await fetch(url, request);
      if (isLost || !url.endsWith(lostOp)) return response;
      isLost = true;
      throw new TypeError("fetch failed");
    };
    const ledger = [];
    const effect = async () => (await currentAction().commit(), ledger.push(1));
    const pay = new Boundary({ ...options, fetch: lossy }).guard(effect, { name: "pay", fenced: true, waitMs: 60_000 });
    if (lostOp === "call") await refused("unavailable", pay());
    assert.deepEqual([await pay(), ledger, isLost], [1, [1], true]);
  });
}

test("a tool that outlasts its lease keeps it", async (t) => {
  const { options } = await project(t, "", { isRemote: true, config: "limits.lease = '5s'" });
  const renewed = gate();
  let renewals = 0;
  const counting = (url, request) => (
    url.endsWith("renew") && ++renewals > 5 && renewed.open("paid"),
    fetch(url, request)
  );
  assert.equal(await new Boundary({ ...options, fetch: counting }).guard(() => renewed, { name: "pay" })(), "paid");
});

test("a result that is too large for the server is returned, and recorded as done", async (t) => {
  const { boundary } = await project(t, "tools.pay.key = 'order'", { isRemote: true });
  const pay = boundary.guard(() => "x".repeat(30 << 20), { name: "pay" });
  assert.equal((await pay({ order: 7 })).length, 30 << 20);
  await refused("already_done", pay({ order: 7 }));
});
