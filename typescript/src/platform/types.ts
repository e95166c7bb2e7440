import type { Engine } from "../engines/protocol.js";

/** All that the package needs beyond the standard library of the web. */
export interface Platform {
  environment(): Record<string, string | undefined>;
  absolutePath(path: string): string;
  readFile(path: string): string;
  localEngine(variables: Record<string, string>): Engine;
  /** Returns a new `AsyncLocalStorage`, if the runtime has that class. */
  asyncStorage<Value>(): Storage<Value> | undefined;
}

/** Keeps a value for a function, and for all that the function starts. */
export interface Storage<Value> {
  run<Result>(value: Value, work: () => Result): Result;
  getStore(): Value | undefined;
}
