/**
 * Guards the tool calls of the OpenAI Agents SDK. See {@link Guard}.
 *
 * @module
 */

import type { Agent, FunctionTool, protocol, RunContext, RunState, RunToolApprovalItem, Tool } from "@openai/agents";

import type { Boundary } from "../boundary.js";
import type { Call } from "../call.js";
import { Conversation, disown } from "../conversation.js";
import { BoundaryError, isRefusal } from "../errors.js";
import { stringify } from "../json.js";
import { sleep } from "../promises.js";
import type { Entry } from "../records.js";
import { isPlainObject } from "../values.js";
import { readItems } from "./openai-items.js";
import { HandledError, invokeOrThrow, takeDecision } from "./openai-internals.js";
import type { FrameworkOptions } from "./options.js";
import { callForModel, textOf, Wrapper } from "./wrapper.js";

export type { FrameworkOptions };

/* eslint-disable @typescript-eslint/no-explicit-any -- The SDK's own signatures take any agent in this way. */
type AnyAgent = Agent<any, any>;
type AnyState = RunState<any, any>;
/* eslint-enable @typescript-eslint/no-explicit-any */

/** An interruption whose call still cannot run. */
export interface WaitingCall {
  readonly interruption: RunToolApprovalItem;
  /** The call's action. If its state is `pending`, pass it to `Boundary.approve` or `reject`. */
  readonly entry: Entry;
  /** Why the state's approval did not count, if it had one. */
  readonly refused?: string;
}

interface TurnCall {
  tool: FunctionTool;
  id: string;
  args: unknown;
}

/** The guard of each attached agent, of each tool that it has made, and of each tool that runs such an agent. */
const owners = new WeakMap<object, Guard>();

/**
 * Sends each function tool's call through a boundary. A call that needs a person becomes an interruption.
 *
 * ```ts
 * const agent = new Guard(boundary).attach(new Agent({ name: "support", tools }));
 * const result = await boundary.run("ticket-7").enter(() => run(agent, "Refund my order."));
 * ```
 */
export class Guard {
  readonly #wrapper: Wrapper;
  readonly #agentNames = new Set<string>();
  /** The `invoke` of each tool that `asTool` has made of an attached agent. */
  readonly #subAgents = new WeakSet<object>();
  /** The report of each agent's start. The SDK does not wait for a listener, so the model's turn waits for it. */
  readonly #reports = new WeakMap<RunContext, Promise<void>>();
  /** The calls of the turn that the SDK is asking about, and whether each must pause. */
  readonly #turns = new WeakMap<RunContext, { calls: TurnCall[]; pauses: Promise<boolean[]> }>();

  constructor(boundary: Boundary, options: FrameworkOptions = {}) {
    this.#wrapper = new Wrapper(boundary, options);
  }

  /**
   * Guards this agent in place, with its MCP servers' tools, its clones, and each agent that it hands off to.
   * Attach a sub-agent before you call its `asTool`.
   */
  attach<Given extends AnyAgent>(agent: Given): Given {
    if (this.#owns(agent)) return agent;
    agent.tools = agent.tools.map((tool) => this.#guarded(tool));
    owners.set(agent, this);
    this.#agentNames.add(agent.name);
    this.#override(agent);
    agent.on("agent_start", (context: RunContext, _, input) => {
      // After a handoff, a model may have written the input.
      const isNew = context.usage.requests === 0 && !this.#reports.has(context);
      const report = this.#report(() => this.#readInput(agent, input ?? [], isNew));
      this.#reports.set(context, report);
      report.catch(() => undefined);
    });
    agent.on("agent_end", (_, output) => disown(this.#wrapper.run().family, output));
    for (const next of agent.handoffs) this.attach("agent" in next ? next.agent : next);
    return agent;
  }

  /**
   * Records the approvals and rejections of a paused run's state, and returns the calls that still cannot run.
   *
   * Call it before you run the state again, inside the run's `enter`. It takes each approval out of the state, so
   * that the SDK asks the guard again, and pauses again for a call that still waits.
   */
  async resume(state: AnyState): Promise<WaitingCall[]> {
    const wrapper = this.#wrapper;
    const run = wrapper.run();
    const asked: { interruption: RunToolApprovalItem; item: protocol.FunctionCallItem; call: Call }[] = [];
    this.#markAsStarted(state._context);
    for (const interruption of state.getInterruptions()) {
      const { rawItem: item, agent } = interruption;
      if (item.type !== "function_call" || !this.#checks(agent, item.name)) continue;
      const args = parsed(item.arguments);
      // The SDK pauses for such a call without asking the guard.
      if (!args) state.reject(interruption, { message: "Not run: its arguments are not a JSON object." });
      else asked.push({ interruption, item, call: wrapper.call(item.name, args, [item.callId]) });
    }
    const found = readItems(state.history, { isNew: false, agentNames: this.#agentNames });
    for (const { item } of asked) found.addCall(item.name, item.callId);
    await this.#report(() => found);
    const calls = asked.map(({ call }) => call);
    const waiting = await wrapper.recordAnswers(run, calls, (position) => {
      const paused = asked[position];
      return paused && takeDecision(state, paused.interruption, paused.item.callId);
    });
    return asked.flatMap(({ interruption }, at) => (waiting[at] ? [{ interruption, ...waiting[at] }] : []));
  }

  /** The SDK asks an agent for its tools and handoffs in each turn, so those that are added later are guarded too. */
  #override(agent: AnyAgent): void {
    const own = Object.getPrototypeOf(agent) as AnyAgent;
    const methods: Partial<AnyAgent> = {
      getAllTools: async (...params) => (await own.getAllTools.apply(agent, params)).map((tool) => this.#guarded(tool)),
      getEnabledHandoffs: async (...params) => {
        const handoffs = await own.getEnabledHandoffs.apply(agent, params);
        for (const handoff of handoffs) this.attach(handoff.agent);
        return handoffs;
      },
      getSystemPrompt: async (context: RunContext) => {
        await this.#reports.get(context);
        return own.getSystemPrompt.call(agent, context);
      },
      clone: (config) => this.attach(own.clone.call(agent, config)),
      asTool: ((options: never) => {
        const tool = own.asTool.call(agent, options);
        this.#subAgents.add(tool.invoke);
        return tool;
      }) as AnyAgent["asTool"],
    };
    for (const [name, value] of Object.entries(methods)) Object.defineProperty(agent, name, { value, writable: true });
  }

  #guarded(tool: Tool): Tool {
    const wrapper = this.#wrapper;
    if (tool.type !== "function") {
      wrapper.requireUnguarded(tool.name, "it is no function tool. Use one in its place");
      return tool;
    }
    if (this.#owns(tool.invoke)) return tool;
    if ("on" in tool && !this.#subAgents.has(tool.invoke)) {
      wrapper.requireUnguarded(tool.name, "it runs an agent. Attach that agent before you call its `asTool`");
    }
    const isChecked = !("on" in tool) && !wrapper.isUnguarded(tool.name);
    const invoke: FunctionTool["invoke"] = async (context, input, details) => {
      this.#markAsStarted(context);
      await this.#report(() => new Conversation().addCall(tool.name, details?.toolCall?.callId));
      if (isChecked) return this.#invoke(tool, context, input, details);
      return wrapper.insideTool(wrapper.run(), () => original(context, input, details));
    };
    const original = tool.invoke;
    owners.set(invoke, this);
    // The SDK knows the tool of a sub-agent by its identity, so that one is changed in place.
    if ("on" in tool) return Object.assign(tool, { invoke });
    if (!isChecked) return { ...tool, invoke };
    const needsApproval: FunctionTool["needsApproval"] = async (context, args, id = "") => {
      if (await tool.needsApproval(context, args, id)) {
        throw new BoundaryError(`${tool.name}: move \`needsApproval\` into the policy`);
      }
      return this.#mustPause(context, { tool, id, args });
    };
    return { ...tool, invoke, needsApproval };
  }

  /** The SDK asks about all calls of a turn at once. They are gathered, so that a pending one can hold the others. */
  async #mustPause(context: RunContext, call: TurnCall): Promise<boolean> {
    let turn = this.#turns.get(context);
    if (!turn) {
      const calls: TurnCall[] = [];
      const pauses = sleep(0).then(() => {
        this.#turns.delete(context);
        return this.#registerTurn(calls);
      });
      this.#turns.set(context, (turn = { calls, pauses }));
    }
    const position = turn.calls.push(call) - 1;
    return (await turn.pauses)[position] ?? false;
  }

  async #registerTurn(turn: readonly TurnCall[]): Promise<boolean[]> {
    const [wrapper, run] = [this.#wrapper, this.#wrapper.run()];
    const calls = turn.map((call) => this.#call(call));
    const refusals = await Promise.all(
      calls.map((call, at) => wrapper.schemaRefusal(run, call, turn[at]?.tool.parameters)),
    );
    // A call whose arguments are invalid never runs, so nobody is asked about it.
    const valid = calls.filter((_, position) => !refusals[position]);
    const waiting = await wrapper.waiting(run, valid);
    return calls.map((call) => waiting[valid.indexOf(call)] !== undefined);
  }

  async #invoke(
    tool: FunctionTool,
    ...[context, input, details]: Parameters<FunctionTool["invoke"]>
  ): Promise<unknown> {
    const [wrapper, run] = [this.#wrapper, this.#wrapper.run()];
    const call = this.#call({
      tool,
      id: details?.toolCall?.callId ?? crypto.randomUUID(),
      args: parsed(input) ?? input,
    });
    try {
      const refusal = await wrapper.schemaRefusal(run, call, tool.parameters);
      if (refusal) return refusal;
      const { result, notice } = await callForModel(run, call, {
        run: (args, { signal }) =>
          wrapper.insideTool(run, () => invokeOrThrow(tool, context, exactly(args), details, signal)),
        signals: [details?.signal],
      });
      return notice ? withNotice(notice, result) : result;
    } catch (error) {
      details?.signal?.throwIfAborted();
      if (isRefusal(error)) return error.message;
      if (error instanceof HandledError) return error.output;
      throw error;
    }
  }

  #call({ tool, id, args }: TurnCall): Call {
    return this.#wrapper.call(tool.name, args, [id], tool.parameters);
  }

  #readInput(agent: AnyAgent, input: Parameters<typeof readItems>[0], isNew: boolean): Conversation {
    const found = readItems(input, { isNew, agentNames: this.#agentNames });
    // The SDK shows a guard nothing of what these tools find, so the run counts as having read it.
    for (const { type, name } of agent.tools) if (type !== "function") found.addResult(name, "unseen", "");
    return found;
  }

  /** A resumed run has a new context, and its provider may report no usage from which its turns would show. */
  #markAsStarted(context: RunContext): void {
    if (!this.#reports.has(context)) this.#reports.set(context, Promise.resolve());
  }

  async #report(read: () => Conversation): Promise<void> {
    await this.#wrapper.report(this.#wrapper.run(), read);
  }

  /** Says whether the guard decides this agent's calls of this tool. */
  #checks(agent: AnyAgent, name: string): boolean {
    const isSubAgent = agent.tools.some((tool) => tool.name === name && "on" in tool);
    return owners.get(agent) === this && !isSubAgent && !this.#wrapper.isUnguarded(name);
  }

  #owns(part: object): boolean {
    const owner = owners.get(part);
    if (owner && owner !== this) throw new BoundaryError("another guard has this agent or tool; use one guard for all");
    return owner === this;
  }
}

function parsed(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isPlainObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Writes the arguments for the SDK, whose `JSON.parse` would round a large integer that an approver has put in. */
function exactly(args: Record<string, unknown>): string {
  const text = stringify(args);
  if (stringify(JSON.parse(text)) === text) return text;
  throw new HandledError("RangeError: the approved arguments have an integer that the SDK would round");
}

/** Puts the notice of an edit before a tool's result. Parts that the SDK sends as they are, such as images, stay parts. */
function withNotice(notice: string, result: unknown): unknown {
  const parts: unknown[] = [result].flat();
  const isPart = (part: unknown): boolean =>
    isPlainObject(part) && ["text", "image", "file"].some((it) => it === part.type);
  if (parts.length > 0 && parts.every(isPart)) return [{ type: "text", text: notice }, ...parts];
  return `${notice}\n${textOf(result)}`;
}
