/**
 * Guards the tool calls of the Vercel AI SDK. See {@link Guard}.
 *
 * @module
 */

import { asSchema, gateway, wrapLanguageModel } from "ai";
import type { LanguageModel, ModelMessage, PrepareStepFunction, Tool, ToolApprovalResponse, ToolSet } from "ai";

import type { Boundary } from "../boundary.js";
import type { Call } from "../call.js";
import { BoundaryError } from "../errors.js";
import type { Entry } from "../records.js";
import type { Run } from "../run.js";
import {
  approvalRequests,
  hasApprovalRequest,
  readMessages,
  readTurn,
  type TurnPart,
  withOpenCallsClosed,
} from "./ai-messages.js";
import { wholeTurns } from "./ai-turns.js";
import type { FrameworkOptions } from "./options.js";
import { callForModel, Wrapper } from "./wrapper.js";

export type { FrameworkOptions };

/** A call for which the SDK has asked an approval, and which still cannot run. */
export interface WaitingCall {
  /** The id in the SDK's `tool-approval-request`. */
  readonly approvalId: string;
  /** The call's action. If its state is `pending`, pass it to `Boundary.approve` or `reject`. */
  readonly entry: Entry;
  /** Why an approval in the messages did not count, if there was one. */
  readonly refused?: string;
}

/** The parts of the settings of `generateText`, `streamText` and `ToolLoopAgent` that a guard replaces. */
interface Settings {
  tools?: ToolSet;
  prepareStep?: PrepareStepFunction;
  experimental_prepareStep?: PrepareStepFunction;
  prepareCall?: (call: never) => Settings | PromiseLike<Settings>;
}

type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;

/** What each guarded tool and step has wrapped, so that what a `prepareCall` hands back is not guarded twice. */
const originals = new WeakMap<object, unknown>();

const MAX_NOTICES = 1000;

/**
 * Sends each tool call through a boundary. A call that needs a person becomes a `tool-approval-request`.
 *
 * ```ts
 * const guard = new Guard(boundary.run(chatId));
 * const result = await guard.wrap(generateText)({ model, tools, messages });
 * ```
 *
 * A client can write any approval into its messages. So the engine decides again when the tool runs, and by default
 * only an answer in the journal counts.
 */
export class Guard {
  readonly #wrapper: Wrapper;
  /** The sentence for the model about each call that a person has edited, by the run and the call's id. */
  readonly #notices = new Map<string, string>();

  /** With a boundary in place of a run, call the SDK inside a run's `enter`. */
  constructor(target: Boundary | Run, options: FrameworkOptions = {}) {
    this.#wrapper = new Wrapper(target, options);
  }

  /** Returns a guarded `generateText`, `streamText` or `ToolLoopAgent`, which is used just as the original. */
  wrap<Entrance extends ((settings: never) => unknown) | (new (settings: never) => unknown)>(
    original: Entrance,
  ): Entrance {
    return new Proxy(original, {
      apply: (target, self, [settings]: [Settings]): unknown => Reflect.apply(target, self, [this.#guarded(settings)]),
      construct: (target, [settings]: [Settings], subclass) =>
        Reflect.construct(target, [this.#guarded(settings)], subclass) as object,
    });
  }

  /**
   * Looks at the approval requests of the last turn, and records the answers that the messages have.
   *
   * `waiting` has the calls that still cannot run. Once it is empty, go on with the returned `messages`, in which
   * each request has a response. The engine then runs the call, or tells the model why not.
   */
  async resume(messages: readonly ModelMessage[]): Promise<{ messages: ModelMessage[]; waiting: WaitingCall[] }> {
    const waiting = await this.#recordAnswers(messages);
    const content = approvalRequests(messages)
      .filter(({ response, call }) => !response && !this.#wrapper.isUnguarded(call.toolName))
      .map(({ approvalId }): ToolApprovalResponse => ({ type: "tool-approval-response", approvalId, approved: true }));
    if (waiting.length > 0 || content.length === 0) return { messages: [...messages], waiting };
    // The SDK reads responses only from the last message, so any that the client has sent must stay in it.
    const last = messages.at(-1);
    const [earlier, sent] = last?.role === "tool" ? [messages.slice(0, -1), last.content] : [messages, []];
    return { messages: [...earlier, { role: "tool", content: [...sent, ...content] }], waiting };
  }

  #guarded(settings: Settings): Settings {
    const { tools: given = {}, prepareCall, prepareStep = settings.experimental_prepareStep } = settings;
    const entries = Object.entries(given).map(([name, tool]) => [name, this.#guardedTool(name, originalOf(tool))]);
    const tools = Object.fromEntries(entries) as ToolSet;
    return {
      ...settings,
      tools,
      prepareStep: this.#guardedStep(tools, prepareStep && originalOf(prepareStep)),
      // An agent's `prepareCall` may bring other tools.
      prepareCall: prepareCall && (async (call) => this.#guarded((await prepareCall(call)) ?? call)),
    };
  }

  #guardedTool(name: string, tool: Tool): Tool {
    const wrapper = this.#wrapper;
    const { execute } = tool;
    if (!execute) wrapper.requireUnguarded(name, "it has no `execute`. Give it one");
    if (!execute) return tool;
    if (wrapper.isUnguarded(name)) {
      return remember(tool, {
        ...tool,
        execute: (...params) => this.#inside((): unknown => execute.apply(tool, params)),
      });
    }
    if (tool.needsApproval) throw new BoundaryError(`${name}: move \`needsApproval\` into the policy`);
    return remember(tool, {
      ...tool,
      needsApproval: async (input, { toolCallId, messages }) => {
        const [run, call] = [wrapper.run(), await this.#call(name, tool, input, toolCallId)];
        if (!hasApprovalRequest(messages, toolCallId)) return (await wrapper.waiting(run, [call]))[0] !== undefined;
        // On a resume, the SDK asks again, and denies the call unless the answer is still yes. A client can make up
        // a call together with its request, so the answer is no for a call that no model has made in this run.
        await this.#recordAnswers(messages);
        return (await run.client.areRegistered([call]))[0] === true;
      },
      execute: async (input, options) => {
        const call = await this.#call(name, tool, input, options.toolCallId);
        const { result, notice } = await callForModel(wrapper.run(), call, {
          run: (args, { signal }) =>
            this.#inside(() => lastOf(execute.call(tool, args, { ...options, abortSignal: signal }))),
          signals: [options.abortSignal],
        });
        if (notice) this.#keepNotice(options.toolCallId, notice);
        return result;
      },
      toModelOutput: async (options) => {
        const output = (await tool.toModelOutput?.(options)) ?? defaultOutput(options.output);
        const notice = this.#notices.size > 0 && this.#notices.get(this.#noticeKey(options.toolCallId));
        return notice ? withNotice(notice, output) : output;
      },
    });
  }

  /** Returns a `prepareStep` that reports the conversation, and has the step's model register its whole turn. */
  #guardedStep(tools: ToolSet, own: PrepareStepFunction | undefined): PrepareStepFunction {
    return remember<PrepareStepFunction>(own, async (step) => {
      const run = this.#wrapper.run();
      const isFirst = step.stepNumber === 0;
      // If each response was a denial, no tool has heard of them.
      if (isFirst) await this.#recordAnswers(step.messages);
      await this.#wrapper.report(run, () => readMessages(step.messages, { isNew: isFirst }));
      const prepared = await own?.(step);
      const middleware = wholeTurns((turn, offered) => {
        // The SDK refuses a call of a tool that is not active in this step.
        const active = Object.entries(tools).filter(([name]) => offered.includes(name));
        return this.#registerTurn(run, new Map(active), turn);
      });
      const messages = withOpenCallsClosed(prepared?.messages ?? step.messages);
      return {
        ...prepared,
        messages,
        model: wrapLanguageModel({ model: resolved(prepared?.model ?? step.model), middleware }),
      };
    });
  }

  /** The SDK asks about one call at a time, and may start it at once. So all are registered before it sees any. */
  async #registerTurn(run: Run, tools: Map<string, Tool>, turn: readonly TurnPart[]): Promise<void> {
    await this.#wrapper.report(run, () => readTurn(turn));
    const calls = [];
    for (const part of turn) {
      if (part.type !== "tool-call" || part.providerExecuted || this.#wrapper.isUnguarded(part.toolName)) continue;
      const tool = tools.get(part.toolName);
      const parsed = tool && (await parseInput(tool, part.input));
      if (parsed) calls.push(await this.#call(part.toolName, tool, parsed.value, part.toolCallId));
    }
    await run.client.submit(calls);
  }

  async #recordAnswers(messages: readonly ModelMessage[]): Promise<WaitingCall[]> {
    const wrapper = this.#wrapper;
    const claimed = approvalRequests(messages).filter(({ call }) => !wrapper.isUnguarded(call.toolName));
    if (claimed.length === 0) return [];
    const run = wrapper.run();
    const allCalls = claimed.map(({ call }) => wrapper.call(call.toolName, call.input, [call.toolCallId]));
    const areReal = await run.client.areRegistered(allCalls);
    const [requests, calls] = [claimed.filter((_, at) => areReal[at]), allCalls.filter((_, at) => areReal[at])];
    // These calls go on before any model is asked, so the run must first learn what the conversation has read.
    await wrapper.report(run, () => {
      const found = readMessages(messages, { isNew: false });
      for (const { call } of requests) found.addCall(call.toolName, call.toolCallId);
      return found;
    });
    const waiting = await wrapper.recordAnswers(run, calls, (position) => {
      const response = requests[position]?.response;
      return response && { approves: response.approved === true, reason: response.reason };
    });
    return requests.flatMap(({ approvalId }, at) => (waiting[at] ? [{ approvalId, ...waiting[at] }] : []));
  }

  async #call(name: string, tool: Tool, input: unknown, id: string): Promise<Call> {
    return this.#wrapper.call(name, input, [id], await asSchema(tool.inputSchema).jsonSchema);
  }

  #inside<Result>(tool: () => Result): Result {
    return this.#wrapper.insideTool(this.#wrapper.run(), tool);
  }

  #keepNotice(id: string, notice: string): void {
    const [oldest] = this.#notices.keys();
    if (oldest && this.#notices.size >= MAX_NOTICES) this.#notices.delete(oldest);
    this.#notices.set(this.#noticeKey(id), notice);
  }

  #noticeKey(id: string): string {
    return this.#wrapper.run().family + id;
  }
}

function remember<Wrapped extends object>(original: unknown, wrapped: Wrapped): Wrapped {
  originals.set(wrapped, original);
  return wrapped;
}

function originalOf<Value extends object>(value: Value): Value {
  return originals.has(value) ? (originals.get(value) as Value) : value;
}

/** Turns a model's id into the model, as the SDK would. */
function resolved(model: LanguageModel): Parameters<typeof wrapLanguageModel>[0]["model"] {
  const found =
    typeof model === "string" ? (globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway).languageModel(model) : model;
  if (found.specificationVersion === "v3") return found;
  throw new BoundaryError("`prepareStep` has chosen a model of an older provider, which the guard cannot wrap");
}

/** Returns the input as the tool would get it, or nothing if the SDK is going to refuse it. */
async function parseInput(tool: Tool, text: string): Promise<{ value: unknown } | undefined> {
  try {
    const value: unknown = JSON.parse(text.trim() || "{}");
    const checked = (await asSchema(tool.inputSchema).validate?.(value)) ?? { success: true, value };
    return checked.success ? checked : undefined;
  } catch {
    return undefined;
  }
}

/** A tool may yield preliminary results. They are dropped, since no mask has seen them. */
async function lastOf(returned: unknown): Promise<unknown> {
  if (typeof returned !== "object" || returned === null || !(Symbol.asyncIterator in returned)) return returned;
  let last;
  for await (const output of returned as AsyncIterable<unknown>) last = output;
  return last;
}

function defaultOutput(output: unknown): ModelOutput {
  return typeof output === "string"
    ? { type: "text", value: output }
    : { type: "json", value: (output ?? null) as null };
}

function withNotice(notice: string, output: ModelOutput): ModelOutput {
  if (output.type === "content") return { ...output, value: [{ type: "text", text: notice }, ...output.value] };
  if (output.type === "text") return { ...output, value: `${notice}\n${output.value}` };
  return output.type === "json" ? { type: "text", value: `${notice}\n${JSON.stringify(output.value)}` } : output;
}
