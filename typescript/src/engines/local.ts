/** Starts the engine (`harness serve`) as a child process, and exchanges lines of JSON with it. */

import { type ChildProcess, spawn } from "node:child_process";
import type { Socket } from "node:net";

import { parse, stringify } from "../json.js";
import { Deferred } from "../promises.js";
import { binary } from "./binary.js";
import { type CallRequest, type Engine, type Exchange, type Go, type Keys, type Reply } from "./protocol.js";
import { unavailable } from "./protocol.js";

const PROTOCOL_VERSION = 1;

type Listener = (reply: Reply) => void;

/** Starts the engine's process on first use, and again after it has ended. */
export class LocalEngine implements Engine {
  readonly isRemote = false;
  // These are captured now, so that a restart finds the same policy and journal even if the program has moved on.
  readonly #folder = process.cwd();
  readonly #environment: NodeJS.ProcessEnv;
  #connection: Connection | undefined;

  constructor(variables: Record<string, string>) {
    this.#environment = { ...process.env, ...variables, HARNESS_SERVER: undefined };
  }

  request(op: string, keys: Keys): Promise<Reply> {
    return this.#connect().request({ op, ...keys });
  }

  begin(request: CallRequest): Exchange {
    const connection = this.#connect();
    const [go, ended] = [new Deferred<Go | undefined>(), new Deferred<Reply>()];
    const of = connection.send({ op: "call", ...request }, (reply) => {
      go.resolve(reply.go);
      if (!reply.go) ended.resolve(reply);
    });
    return {
      go: go.promise,
      ended: ended.promise,
      commit: () => connection.request({ op: "commit", of }),
      finish: (outcome) => connection.send({ op: "finish", of, ...outcome }),
      abandon: () => connection.send({ op: "abandon", of }),
    };
  }

  async close(): Promise<void> {
    await this.#connection?.close();
  }

  #connect(): Connection {
    if (!this.#connection?.isOpen) this.#connection = new Connection(this.#folder, this.#environment);
    return this.#connection;
  }
}

/** The pipes to one engine process. Once the process has ended, each request gets an error. */
class Connection {
  isOpen = true;
  readonly #process: ChildProcess | undefined;
  readonly #listeners = new Map<number, Listener>();
  readonly #exited = new Deferred<void>();
  #lastId = 0;
  #failure = unavailable("the engine has ended");
  /** The start of a line whose end has not come yet. */
  #partialLine = "";

  constructor(cwd: string, env: NodeJS.ProcessEnv) {
    try {
      // It is detached so that Ctrl-C does not reach it, since it still has to record how each call ended.
      this.#process = spawn(binary(env), ["serve"], { cwd, env, stdio: ["pipe", "pipe", "inherit"], detached: true });
    } catch (error) {
      this.#failToStart(error);
      return;
    }
    this.#process.on("error", (error) => this.#failToStart(error));
    this.#process.on("close", () => this.#failAll());
    // A write to an engine that has died fails, and `close` follows.
    this.#process.stdin?.on("error", () => (this.isOpen = false));
    this.#process.stdout?.setEncoding("utf8").on("data", (text: string) => this.#read(text));
    this.send({ op: "hello", version: PROTOCOL_VERSION }, (reply) => {
      if (!reply.error) return;
      // An engine whose policy did not load stays useless. The next request starts another.
      this.#failure = unavailable(reply.error.message);
      this.#failAll();
    });
  }

  /** Writes a request and returns its id. `listener` gets each reply, and always a last one. */
  send(request: Keys, listener?: Listener): number {
    const id = ++this.#lastId;
    if (!this.isOpen) {
      listener?.(this.#failure);
      return id;
    }
    this.#process?.stdin?.write(`${stringify({ id, ...request })}\n`);
    if (listener) this.#listeners.set(id, listener);
    this.#keepProgramAliveIfBusy();
    return id;
  }

  request(request: Keys): Promise<Reply> {
    return new Promise((resolve) => this.send(request, resolve));
  }

  /** Closes the engine's input. The engine then abandons each running call, and exits. */
  close(): Promise<void> {
    this.isOpen = false;
    this.#process?.stdin?.end();
    this.#keepProgramAliveIfBusy();
    return this.#exited.promise;
  }

  /** Splits at `\n` alone. `node:readline` also splits at U+2028, which a JSON string may hold. */
  #read(text: string): void {
    const lines = text.split("\n");
    lines[0] = this.#partialLine + lines[0];
    this.#partialLine = lines.pop() ?? "";
    for (const line of lines) {
      let reply: Reply & { id: number };
      try {
        reply = { ...(parse(line) as typeof reply) };
      } catch {
        this.#failure = unavailable("the engine's reply is not JSON. Is HARNESS_BIN the program `harness`?");
        return this.#failAll();
      }
      const listener = this.#listeners.get(reply.id);
      // Every reply but a `go` is the last one to its request.
      if (!reply.go) this.#listeners.delete(reply.id);
      listener?.(reply);
    }
    this.#keepProgramAliveIfBusy();
  }

  #failToStart(error: unknown): void {
    const advice = `Install @agent-boundary/${process.platform}-${process.arch}, or set HARNESS_BIN`;
    this.#failure = unavailable(`the engine cannot be started (${String(error)}). ${advice}`);
    this.#failAll();
  }

  #failAll(): void {
    this.isOpen = false;
    this.#process?.stdin?.end();
    const listeners = [...this.#listeners.values()];
    this.#listeners.clear();
    for (const listener of listeners) listener(this.#failure);
    this.#exited.resolve();
  }

  /** Lets a program that has nothing left to do exit without `close`. The engine then sees its input end. */
  #keepProgramAliveIfBusy(): void {
    const method = this.#listeners.size > 0 || !this.isOpen ? "ref" : "unref";
    for (const handle of [this.#process, this.#process?.stdout as Socket | null]) handle?.[method]();
  }
}
