/** `Boundary`, which guards functions, names runs and takes a person's answers. */

import { platform } from "#platform";

import { findingKeys, RunClient } from "./client.js";
import { Http } from "./engines/http.js";
import type { Engine, Keys, Principal } from "./engines/protocol.js";
import { Server } from "./engines/server.js";
import { BoundaryError, unwrap } from "./errors.js";
import type { AnyFunction, AnyGuardOptions, Guarded, GuardOptions, PositionalGuardOptions } from "./guard.js";
import { Definition } from "./guard.js";
import type { Entry, Finding, Receipt } from "./records.js";
import { Run, type RunOptions } from "./run.js";
import { encode } from "./values.js";

export interface BoundaryOptions extends Pick<RunOptions, "scope" | "cwd"> {
  /** The policy file. By default it is found as the `harness` command finds it. */
  policy?: string;
  /** A SQLite file or a Postgres URL. By default it is found as the `harness` command finds it. */
  journal?: string;
  /** A team's server, which has the policy and the journal. The default is `HARNESS_SERVER`. */
  url?: string;
  /** An agent's token makes calls, and an approver's answers them. The default is `HARNESS_TOKEN`. */
  token?: string;
  /** Sends the requests to the server, in place of the global `fetch`. */
  fetch?: typeof fetch;
  /** Whom a run acts for, unless it says otherwise. The default is `agent`, or on a server the token's name. */
  principal?: string;
  roles?: readonly string[];
  /** The only tenant that the boundary works in and sees. The default is `HARNESS_TENANT`. */
  tenant?: string;
}

/** Who answers, and why. */
export interface Answer {
  /** The person's name. The default is the operating system's user, or on a server the token's name. */
  by?: string;
  roles?: readonly string[];
  reason?: string;
  /** If set, the answer reaches only this tenant's actions. */
  tenant?: string;
}

type InTenant = Pick<Answer, "tenant">;

/**
 * Checks tool calls against a policy, and records them in a journal.
 *
 * The engine starts on first use, and does not keep an idle program alive. An edit of the policy applies to the
 * next call. With `tools.refund.decision = "ask"` in `harness.toml`:
 *
 * ```ts
 * const boundary = new Boundary();
 * const refund = boundary.guard(async function refund({ cents }: { cents: number }) {
 *   return `refunded ${cents}`;
 * });
 * await refund({ cents: 2500 }); // Rejects as `pending`, until a person has approved it.
 * ```
 */
export class Boundary {
  readonly #engine: Engine;
  readonly #options: BoundaryOptions;
  readonly #principal: Principal | undefined;
  /** Whether this boundary is not confined to one tenant, and a run has named one. */
  #servesTenants = false;
  #sharedRun: Run | undefined;

  constructor(options: BoundaryOptions = {}) {
    const tenant = options.tenant ?? platform.environment().HARNESS_TENANT;
    this.#options = { ...options, tenant, cwd: options.cwd && platform.absolutePath(options.cwd) };
    this.#engine = engineFor(this.#options);
    const { principal = "agent", roles = [] } = options;
    const actsForToken = this.#engine.isRemote && !options.principal && roles.length === 0;
    this.#principal = actsForToken ? undefined : { name: principal, roles };
  }

  /**
   * Returns a function that runs `original` only if the engine allows it, and otherwise rejects with a refusal.
   *
   * The first parameter is an object with the call's arguments, unless `parameters` names them one by one. The
   * rules do not see any later parameter, such as a connection. An `AbortSignal` there aborts the call.
   */
  guard<Params extends unknown[], Result>(
    original: (...params: Params) => Result,
    options: PositionalGuardOptions<Awaited<Result>>,
  ): Guarded<Params, Result>;
  guard<Params extends [args?: object, ...own: unknown[]], Result>(
    original: (...params: Params) => Result,
    options?: GuardOptions<Params[0], Awaited<Result>>,
  ): Guarded<Params, Result>;
  guard(original: AnyFunction, options: AnyGuardOptions = {}): AnyFunction {
    return new Definition(original, options).guarded(() => this.runOfCall() ?? this.#shared());
  }

  /** Returns the run of this name. The first call in it starts the run, or resumes it. */
  run(name: string, options: RunOptions = {}): Run {
    const { tenant, barrier, scope = this.#options.scope } = options;
    if (tenant && this.#options.tenant === undefined) this.#servesTenants = true;
    const principal = principalOf(options.principal, options.roles) ?? this.#principal;
    const spec = { name, tenant: this.#tenantOfName(tenant), principal, scope, barrier, read_only: options.readOnly };
    const cwd = options.cwd ? platform.absolutePath(options.cwd) : this.#options.cwd;
    return new Run(this, new RunClient(this.#engine, { ...spec, children: [] }, cwd, options.signal));
  }

  /** Does `Run.said` for the run that has been entered. */
  async said(text: string, options?: { untrusted?: boolean }): Promise<void> {
    const run = Run.entered(this);
    if (run) return run.said(text, options);
    throw new BoundaryError("call `said` on a run. Outside one, one user's words would vouch for another's calls");
  }

  /** Lists the pending and the unknown actions, oldest first. Each needs a person. */
  pending({ tenant }: InTenant = {}): Promise<Entry[]> {
    return this.#request("pending", tenant);
  }

  /** Lists what `pending` does, and also each error that blocks a business key until it is resolved. */
  inbox({ tenant }: InTenant = {}): Promise<Entry[]> {
    return this.#request("inbox", tenant);
  }

  find(action: string, { tenant }: InTenant = {}): Promise<Entry> {
    return this.#request("find", tenant, { action });
  }

  /** Lets a pending call run once, the next time that it is made. With `args`, it runs with those instead. */
  async approve(entry: Entry | string, answer: Answer & { args?: object } = {}): Promise<Entry> {
    const args = answer.args && encode(answer.args);
    return this.#request("approve", answer.tenant, { ...answerKeys(entry, answer), args });
  }

  /** Refuses a call. When it is next made, it is refused as `rejected`, with this reason. */
  async reject(entry: Entry | string, answer: Answer = {}): Promise<Entry> {
    return this.#request("reject", answer.tenant, { ...answerKeys(entry, answer), revision: undefined });
  }

  /** Settles an unknown action, or an error under a business key, by what a person found. */
  async resolve(entry: Entry | string, finding: Finding, answer: Omit<Answer, "reason"> = {}): Promise<Entry> {
    return this.#request("resolve", answer.tenant, { ...answerKeys(entry, answer), ...(await findingKeys(finding)) });
  }

  /** Ends a run for good. Returns the actions that it came too late to stop. */
  async cancel(run: Run | string, answer: Omit<Answer, "roles"> = {}): Promise<Entry[]> {
    const keys = { run: this.#named(run, answer.tenant), by: principalOf(answer.by), reason: answer.reason };
    return this.#request("cancel", answer.tenant, keys);
  }

  /** Yields the audit log in order: all of it, or only the receipts of `run`. */
  async *receipts(run?: Run | string, { tenant }: InTenant = {}): AsyncGenerator<Receipt, void> {
    const named = run === undefined ? undefined : this.#named(run, tenant);
    let after: number | undefined = 0;
    while (after !== undefined) {
      const page: Receipt[] = await this.#request("receipts", tenant, { run: named, after });
      yield* page;
      after = page.at(-1)?.seq;
    }
  }

  /** Stops the local engine, and gives up the calls that are under way. A later call starts it again. */
  close(): Promise<void> {
    return this.#engine.close();
  }

  /**
   * @internal Returns the entered run, if any. Throws if a call outside a run may be some tenant's: it would fall
   * to the tenant with the empty name, where one customer's call could get another's result.
   */
  runOfCall(): Run | undefined {
    const run = Run.entered(this);
    if (run || !this.#servesTenants) return run;
    throw new BoundaryError("this boundary serves tenants, so each call needs a run: `boundary.run(NAME, { tenant })`");
  }

  /** The run of all calls outside any other. They are unrelated, so a pending one must not hold the rest. */
  #shared(): Run {
    if (!this.#sharedRun) {
      const name = `typescript:${new Date().toISOString()}:${crypto.randomUUID().slice(0, 8)}`;
      this.#sharedRun = this.run(name, { barrier: "per-action" });
      // The engine then refuses any call that depends on one user's words or labels.
      this.#sharedRun.client.run.shared = true;
    }
    return this.#sharedRun;
  }

  /** Work that starts inside a tenant's run stays in that tenant. */
  #tenantOfName(tenant: string | undefined): string {
    return tenant ?? Run.entered(this)?.tenant ?? this.#options.tenant ?? "";
  }

  #named(run: Run | string, tenant: string | undefined): Keys {
    if (typeof run === "string") return { name: run, tenant: this.#tenantOfName(tenant) };
    return { name: run.name, tenant: run.tenant };
  }

  async #request<Value>(op: string, tenant: string | undefined, keys: Keys = {}): Promise<Value> {
    return unwrap(await this.#engine.request(op, { tenant: tenant ?? this.#options.tenant, ...keys }));
  }
}

/** Returns the keys that `approve`, `reject` and `resolve` requests have in common. */
export function answerKeys(entry: Entry | string, { by, roles, reason }: Answer): Keys {
  const seen = typeof entry === "string" ? { action: entry } : { action: entry.id, revision: entry.revision };
  return { ...seen, by: principalOf(by, roles), reason: reason?.toWellFormed() };
}

function principalOf(name: string | undefined, roles: readonly string[] = []): Principal | undefined {
  if (name) return { name, roles };
  if (roles.length > 0) throw new TypeError("`roles` needs the name of the person who holds them");
  return undefined;
}

/** Returns the server that the options or the environment name, and otherwise a local engine. */
function engineFor({ policy, journal, tenant, url, token, fetch }: BoundaryOptions): Engine {
  const environment = platform.environment();
  const namesFiles = Boolean(policy || journal);
  if (namesFiles && url) throw new TypeError("a server has its own policy and journal; give `url` or those, not both");
  const address = url ?? (namesFiles ? undefined : environment.HARNESS_SERVER || undefined);
  if (address === undefined) {
    if (token !== undefined) throw new TypeError("`token` needs the `url` of a server");
    // These go into the engine's environment. On its command line, other users could read a Postgres password.
    return platform.localEngine({
      ...(policy && { HARNESS_POLICY: policy }),
      ...(journal && { HARNESS_JOURNAL: journal }),
      ...(tenant !== undefined && { HARNESS_TENANT: tenant }),
    });
  }
  const file = environment.HARNESS_TOKEN_FILE;
  const secret = (token ?? (file ? platform.readFile(file) : environment.HARNESS_TOKEN))?.trim();
  if (!secret) throw new BoundaryError("a server needs a token; give `token`, or set HARNESS_TOKEN");
  return new Server(new Http(address, secret, fetch));
}
