/** Stands in for `node.ts` in a runtime that has no processes or files, such as an edge function. */

import { BoundaryError } from "../errors.js";
import type { Platform, Storage } from "./types.js";

interface AsyncHooks {
  AsyncLocalStorage?: new <Value>() => Storage<Value>;
}

/** An import of `node:async_hooks` would break a bundle for a runtime that lacks it, so it is looked up here. */
const runtime = globalThis as AsyncHooks & {
  process?: { env?: Record<string, string>; getBuiltinModule?(name: string): AsyncHooks | undefined };
};

export const platform: Platform = {
  environment: () => runtime.process?.env ?? {},
  absolutePath: (path) => path,
  readFile: () => {
    throw new BoundaryError("this runtime cannot read HARNESS_TOKEN_FILE; give `token`");
  },
  localEngine: () => {
    throw new BoundaryError("this runtime cannot start the engine; give the `url` and the `token` of a server");
  },
  asyncStorage: <Value>() => {
    const { AsyncLocalStorage } = runtime.process?.getBuiltinModule?.("node:async_hooks") ?? runtime;
    return AsyncLocalStorage && new AsyncLocalStorage<Value>();
  },
};
