#!/usr/bin/env node
/** `npx harness`: runs the program in this platform's package. */

import { spawn } from "node:child_process";
import { constants } from "node:os";

import { binary } from "./engines/binary.js";

const program = binary(process.env);
// On the PATH, `harness` may be this very script.
if (program === "harness") {
  console.error(`harness: install @agent-boundary/${process.platform}-${process.arch}, or set HARNESS_BIN`);
  // A coding agent takes only status 2 from its hook as a refusal.
  process.exit(2);
}
const child = spawn(program, process.argv.slice(2), { stdio: "inherit" });
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
child.on("error", (error) => {
  console.error(`harness: ${error.message}`);
  process.exit(2);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
