// What the tests share: a folder with a policy, and a boundary on the local engine or on a server.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { Boundary, isRefusal } from "agent-boundary";

import { HARNESS, startServer } from "./server.js";

/**
 * Sets up a policy that allows what `policy` does not mention. `boundary` is the agent's, and `person` answers.
 * With `isRemote`, both reach a server, each with a token of its kind.
 */
export async function project(t, policy, { isRemote = false, config = "" } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "agent-boundary-"));
  const files = { policy: join(folder, "harness.toml"), journal: join(folder, "journal.db") };
  const env = { ...process.env, HARNESS_POLICY: files.policy, HARNESS_JOURNAL: files.journal };
  const setPolicy = (text) => writeFileSync(files.policy, `version = 1\ndefault = "allow"\n${text}`);
  setPolicy(policy);
  writeFileSync(join(folder, "server.toml"), `version = 1\n${config}`);
  const server = isRemote && (await startServer({ cwd: folder, env }, "--config", "server.toml"));
  const options = server
    ? { url: server.url, token: server.token("bot", "--as", "agent", "--may", "reconcile") }
    : files;
  const boundary = new Boundary(options);
  const person = server ? new Boundary({ url: server.url, token: server.token("ada", "--as", "approver") }) : boundary;
  t.after(async () => {
    await Promise.all([boundary.close(), server && server.stop("SIGKILL")]);
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  });
  const harness = (...words) => execFileSync(HARNESS, words, { cwd: folder, env, stdio: "pipe" }).toString();
  const journalBytes = () =>
    readdirSync(folder)
      .filter((name) => /^journal\.db(-wal)?$/.test(name))
      .map((name) => readFileSync(join(folder, name), "latin1"))
      .join();
  return { boundary, person, options, server, folder, env, harness, setPolicy, journalBytes };
}

/** Runs a test once with the local engine, and once with a server. */
export function testBoth(name, policy, body) {
  for (const isRemote of [false, true]) {
    const title = `${name} (${isRemote ? "server" : "local"})`;
    test(title, { timeout: 120_000 }, async (t) => body(await project(t, policy, { isRemote }), t));
  }
}

/** Returns the refusal with which the promise rejects, which must be of this kind. */
export async function refused(kind, promise) {
  const error = await promise.then(
    (value) => assert.fail(`it returned ${value}`),
    (thrown) => thrown,
  );
  assert.ok(isRefusal(error, kind), `it is ${error.kind}, and not ${kind}: ${error.stack}`);
  return error;
}

/** A promise that the test fulfils, with `open`. */
export function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

/** Reads the journal until it shows something. Nothing announces a change that another caller makes. */
export async function until(read) {
  for (;;) {
    const found = await read();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}

/** The ids of the engines that this process has started. */
export function enginePids() {
  return execFileSync("pgrep", ["-P", String(process.pid), "-f", "serve$"])
    .toString()
    .trim()
    .split("\n")
    .map(Number);
}

export const CARD = ["4111", "1111", "1111", "1111"].join("");
