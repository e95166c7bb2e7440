/** What the package needs from Node. `#platform` is this file there, and `portable.ts` elsewhere. */

import { AsyncLocalStorage } from "node:async_hooks";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";

import { LocalEngine } from "../engines/local.js";
import type { Platform } from "./types.js";

export const platform: Platform = {
  environment: () => process.env,
  absolutePath: (path) => resolve(path),
  readFile: (path) => readFileSync(path, "utf8"),
  localEngine: (variables) => new LocalEngine(variables),
  asyncStorage: () => new AsyncLocalStorage(),
};
