/**
 * A server in the engine's place. It takes the same requests, and gives the same replies.
 *
 * A child process holds a call open, and notices when we die. A server holds nothing open. So this module keeps
 * each running call's lease alive, and sends again whatever is safe to send again.
 */

import { stopOf } from "../errors.js";
import { Deferred, sleep } from "../promises.js";
import { UNSTORED } from "../results.js";
import type { Http } from "./http.js";
import type { CallRequest, Engine, Exchange, Go, Keys, Outcome, Reply } from "./protocol.js";
import { HAS_ENDED } from "./protocol.js";

/** For how long a request is sent again while no server takes it. */
const PATIENCE_MS = 10_000;
/** How long a reply may take. A server lets a call wait for 50 seconds at most. */
const TIMEOUT_MS = 70_000;
/** If the reply to one of these is lost, a second request could mean something else than the first. */
const UNREPEATABLE_OPS = ["call", "approve", "resolve", "reconcile"];

interface Persistence {
  patienceMs?: number;
  timeoutMs?: number;
  /** Once this aborts, the request is not sent again. */
  signal?: AbortSignal;
}

export class Server implements Engine {
  readonly isRemote = true;
  readonly #http: Http;
  #client: string | undefined;
  #isObserving = false;

  constructor(http: Http) {
    this.#http = http;
  }

  /** The name by which the server knows this process. It is made late, as some runtimes only then allow that. */
  get client(): string {
    return (this.#client ??= crypto.randomUUID());
  }

  /**
   * Call this whenever the server may count a write as running that we no longer follow.
   *
   * The server takes an equal call under the same name for a second one that we want beside the first. Under a
   * new name, that call is told `running` until the first has ended or is unknown.
   */
  rename(): void {
    this.#client = undefined;
  }

  async request(op: string, keys: Keys, persistence: Persistence = {}): Promise<Reply> {
    const { patienceMs = PATIENCE_MS, timeoutMs = TIMEOUT_MS, signal } = persistence;
    const giveUpAt = performance.now() + patienceMs;
    for (let pause = 20; ; pause = Math.min(pause * 2, 1000)) {
      const { reply, failure } = await this.#http.post(op, keys, timeoutMs);
      if (op === "call" && failure === "lost") this.rename();
      const mayRepeat = failure
        ? failure === "unsent" || !UNREPEATABLE_OPS.includes(op)
        : reply.error?.kind === "too_many" || (reply.error?.kind === "unavailable" && "attempt" in keys);
      if (mayRepeat && performance.now() < giveUpAt) {
        await sleep(pause, signal);
        if (!signal?.aborted) continue;
      }
      this.#showWarning(reply);
      return reply;
    }
  }

  begin(request: CallRequest): Exchange {
    return new RemoteCall(this, request);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  /** Each reply of a server that only observes has the warning, so it is shown only when that begins. */
  #showWarning(reply: Reply): void {
    if (reply.error) return;
    if (reply.warning && !this.#isObserving) console.warn(`agent-boundary: ${reply.warning}`);
    this.#isObserving = Boolean(reply.warning);
  }
}

/** One call on a server, from its request to its last reply. */
class RemoteCall implements Exchange {
  readonly go: Promise<Go | undefined>;
  readonly ended: Promise<Reply>;
  readonly #server: Server;
  readonly #lastReply = new Deferred<Reply>();
  readonly #over = new AbortController();
  readonly #waitUntil: number;
  /** The `action` and the `attempt`, once the call has had its `go`. */
  #names: Keys | undefined;
  #mayHaveStarted = false;
  #isFinishing = false;
  /** The reply that refused it the commit token. */
  #refusal: Reply | undefined;

  constructor(server: Server, request: CallRequest) {
    this.#server = server;
    this.#waitUntil = performance.now() + request.wait_ms;
    this.ended = this.#lastReply.promise;
    this.go = this.#askUntilDecided(request);
  }

  async commit(): Promise<Reply> {
    while (!this.#isOver()) {
      const reply = await this.#server.request("commit", { ...this.#names });
      if (stopOf(reply)?.kind === "held" && performance.now() < this.#waitUntil) {
        await sleep(100, this.#over.signal);
        continue;
      }
      // If the call was given up meanwhile, the server has been told that it had no effect.
      if (this.#isOver()) break;
      if (reply.error || stopOf(reply)) this.#refusal = reply;
      else this.#mayHaveStarted = true;
      return reply;
    }
    return HAS_ENDED;
  }

  finish(outcome: Outcome): void {
    this.#isFinishing = true;
    void this.#report(outcome).then((reply) => this.#end(reply));
  }

  abandon(): void {
    if (this.#isOver()) return;
    this.#over.abort();
    if (this.#mayHaveStarted) this.#server.rename();
    // Without names it has had no `go`. If one still comes, `#askUntilDecided` gives that up.
    if (this.#names) void this.#giveUp().then(() => this.#lastReply.resolve(HAS_ENDED));
    else this.#lastReply.resolve(HAS_ENDED);
  }

  async #askUntilDecided(request: CallRequest): Promise<Go | undefined> {
    const { signal } = this.#over;
    const timeLeft = (): number => Math.max(0, Math.floor(this.#waitUntil - performance.now()));
    for (let pause = 50; !this.#isOver(); pause = Math.min(pause * 2, 2000)) {
      const keys = { ...request, wait_ms: timeLeft(), client: this.#server.client };
      const reply = await this.#server.request("call", keys, { signal });
      if (reply.go) return this.#start(reply.go, request.call.fenced === true);
      const isWaiting = ["pending", "held", "running"].includes(stopOf(reply)?.kind ?? "");
      if (isWaiting && timeLeft() > 50) await sleep(Math.min(pause, timeLeft()), signal);
      else this.#end(reply);
    }
    return undefined;
  }

  #start(go: Go, isFenced: boolean): Go | undefined {
    this.#names = { action: go.action, attempt: go.attempt };
    if (this.#isOver()) return void this.#giveUp();
    this.#mayHaveStarted = !isFenced;
    void this.#keepLease(go);
    return go;
  }

  /** Renews the lease until the call is over. That is also how a cancel or a timeout shows. */
  async #keepLease({ lease_ms: lease = 0, timeout_ms: timeout }: Go): Promise<void> {
    let deadline = performance.now() + (timeout ?? Infinity);
    for (;;) {
      await sleep(Math.min(lease / 3, 1000, Math.max(deadline - performance.now(), 10)), this.#over.signal);
      if (this.#isOver()) return;
      const reply = await this.#server.request("renew", { ...this.#names }, { patienceMs: 0, timeoutMs: lease / 3 });
      // Once the call has succeeded or failed, its `finish` brings the last reply.
      if (![undefined, "no_result", "errored"].includes(stopOf(reply)?.kind)) return this.#end(reply);
      if (performance.now() < deadline + 1000) continue;
      // The time is up, and no server has been there to say so.
      if (reply.error && !this.#isFinishing) return this.#end(reply);
      deadline = Infinity;
    }
  }

  async #report(outcome: Outcome): Promise<Reply> {
    // A tool that was refused the commit token has had no effect, whatever it now says.
    if (this.#refusal && !this.#mayHaveStarted) {
      await this.#giveUp();
      return this.#refusal;
    }
    const reply = await this.#server.request("finish", { ...outcome, ...this.#names });
    if (reply.error?.kind !== "too_large" || !("result" in outcome)) return reply;
    return this.#server.request("finish", { result: { [UNSTORED]: "too large for the server" }, ...this.#names });
  }

  #giveUp(): Promise<Reply> {
    const keys = { ...this.#names, started: this.#mayHaveStarted };
    return this.#server.request("abandon", keys, { patienceMs: 0, timeoutMs: 5000 });
  }

  #end(reply: Reply): void {
    if (this.#isOver()) return;
    this.#over.abort();
    if (this.#mayHaveStarted && (reply.error || stopOf(reply))) this.#server.rename();
    this.#lastReply.resolve(reply);
  }

  #isOver(): boolean {
    return this.#over.signal.aborted;
  }
}
