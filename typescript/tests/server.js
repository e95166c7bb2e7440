// Starts `harness serve --listen` on loopback.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

process.env.HARNESS_BIN ??= fileURLToPath(new URL("../../target/debug/harness", import.meta.url));
export const HARNESS = process.env.HARNESS_BIN;

/** `options` are those of the processes: the server finds its policy and its journal by `cwd` and `env`. */
export async function startServer(options, ...words) {
  const listen = ["--json", "serve", "--listen", "127.0.0.1:0", ...words];
  const child = spawn(HARNESS, listen, { ...options, stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(child, "exit");
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  return {
    url: JSON.parse(line).url,
    token: (...words) => execFileSync(HARNESS, ["token", "create", ...words], { ...options, stdio: "pipe" }).toString(),
    stop: (signal = "SIGTERM") => (child.kill(signal), exited),
  };
}
