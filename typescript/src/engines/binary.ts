/** Finds the program `harness`. */

import { createRequire } from "node:module";

/** Returns `HARNESS_BIN`, else the program in this platform's package, else a name to look up on the PATH. */
export function binary(environment: Record<string, string | undefined>): string {
  if (environment.HARNESS_BIN) return environment.HARNESS_BIN;
  try {
    return createRequire(import.meta.url).resolve(`@agent-boundary/${process.platform}-${process.arch}/bin/harness`);
  } catch {
    return "harness";
  }
}
