// The TypeScript front end of the table of behaviours, in cli/tests/it/behaviours.
// Usage: node bank.js local|server RUN PROMPT, with the calls' arguments as a JSON list on stdin.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { Boundary } from "agent-boundary";

import { startServer } from "../server.js";

const [engine, name, prompt] = process.argv.slice(2);
const { HARNESS_TENANT: tenant, ...ofAllTenants } = process.env;
const server = engine === "server" && (await startServer({ env: ofAllTenants }));
const tokenFile = `../token-${tenant}`;
if (server && !existsSync(tokenFile)) {
  writeFileSync(tokenFile, server.token(`agent-${tenant}`, "--as", "agent", ...(tenant ? ["--tenant", tenant] : [])));
}
const boundary = new Boundary(server ? { url: server.url, token: readFileSync(tokenFile, "utf8") } : {});

const pay = boundary.guard(function pay(args) {
  const { status } = spawnSync("/bin/sh", ["pay.sh", JSON.stringify(args)]);
  if (status !== 0) throw new Error(readFileSync("reply", "utf8"));
  return readFileSync("reply", "utf8");
});

const fetch = boundary.guard(function fetch(args) {
  const { status } = spawnSync("/bin/sh", ["fetch.sh", JSON.stringify(args)]);
  if (status !== 0) throw new Error("the page is broken");
  return JSON.parse(readFileSync("bill", "utf8"));
});

try {
  await boundary.run(name).enter(async (run) => {
    await run.said(prompt);
    for (const args of JSON.parse(readFileSync(0, "utf8"))) {
      console.log(await ("page" in args ? fetch : pay)(args).catch(String));
    }
  });
} finally {
  await boundary.close();
  if (server) await server.stop();
}
