/** What Node 20 lacks for working with promises. */

/** A promise that is fulfilled from outside. Only the first value counts. */
export class Deferred<Value> {
  resolve!: (value: Value) => void;
  readonly promise = new Promise<Value>((resolve) => (this.resolve = resolve));
}

/** Waits for the time to pass, or for the signal to abort. It leaves no timer that would keep the process alive. */
export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, milliseconds);
    const stopListening = onAbort(signal, wake);
    function wake(): void {
      clearTimeout(timer);
      queueMicrotask(() => stopListening());
      resolve();
    }
  });
}

/** Many calls can share one signal, and Node warns of a leak past ten listeners. So each signal gets only one. */
const listenersOf = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls `listener` when the signal aborts, or at once if it has. Returns a function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const listeners = listenersOf.get(signal) ?? new Set();
  if (!listenersOf.has(signal)) signal.addEventListener("abort", () => listeners.forEach((each) => each()));
  listenersOf.set(signal, listeners.add(listener));
  return () => listeners.delete(listener);
}
