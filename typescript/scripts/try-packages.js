// Tests the packages as a user gets them: installed in a new project outside the checkout, with no network.
//
//     node scripts/try-packages.js TARBALL…

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const cwd = mkdtempSync(join(tmpdir(), "agent-boundary-"));
process.on("exit", () => rmSync(cwd, { recursive: true, force: true }));
// The engine must come from the platform's package.
const env = { ...process.env, HARNESS_BIN: undefined };
const run = (program, ...words) => execFileSync(program, words, { cwd, env, encoding: "utf8" });
const exampleOf = (page) => /^```ts\n(.*?)^```$/ms.exec(readFileSync(new URL(page, import.meta.url), "utf8"))[1];

writeFileSync(join(cwd, "package.json"), '{"type": "module"}');
run("npm", "install", "--offline", "--no-audit", "--no-fund", ...process.argv.slice(2).map((path) => resolve(path)));

// The README's example must compile and work as it is printed.
const example = exampleOf("../../README.md");
assert.equal(exampleOf("../README.md"), example);
const tools = new URL("../node_modules/", import.meta.url).pathname;
const tsc = [`${tools}typescript/bin/tsc`, "--strict", "--module", "nodenext", "--target", "es2022"];
const approval = /^.*boundary\.approve\(.*$/m;
assert.match(example, approval);
writeFileSync(join(cwd, "example.ts"), example);
// This copy stops for good right after the approval.
const pause = 'console.log("approved"); await new Promise((resolve) => setTimeout(resolve, 1e9));';
writeFileSync(join(cwd, "killed.ts"), example.replace(approval, `$&\n${pause}`));
run("node", ...tsc, "--typeRoots", `${tools}@types`, "--types", "node", "example.ts", "killed.ts");

const OUTPUT = "refunding 2500\nrefunded refunded\n";
const events = () =>
  run("npx", "--offline", "harness", "log", "--json", "--journal", "refunds.db").match(/"event":"\w+"/g);
const count = (event) => events().filter((found) => found === `"event":"${event}"`).length;
assert.equal(run("node", "example.js"), OUTPUT);

for (const suffix of ["", "-wal", "-shm"]) rmSync(join(cwd, `refunds.db${suffix}`), { force: true });
const killed = spawn("node", ["killed.js"], { cwd, env, stdio: ["ignore", "pipe", "inherit"] });
assert.equal(String(await once(killed.stdout, "data")), "approved\n");
const engine = Number(run("pgrep", "-P", String(killed.pid)));
for (const pid of [engine, killed.pid]) process.kill(pid, "SIGKILL");
await once(killed, "exit");
assert.deepEqual([count("approved"), count("succeeded")], [1, 0]);

// The next process uses that approval, and asks for no other.
assert.equal(run("node", "example.js"), OUTPUT);
assert.deepEqual([count("pending"), count("approved"), count("succeeded")], [1, 1, 1]);
console.log("The README's example runs from the packages, and its approval survives kill -9.");
