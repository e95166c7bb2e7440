/**
 * Guards the tool calls of a LangChain agent or a LangGraph graph. See {@link boundaryMiddleware}.
 *
 * @module
 */

import { type AIMessage, type BaseMessage, type ToolCall, ToolMessage } from "@langchain/core/messages";
import { isStructuredTool, type StructuredToolInterface } from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { interopParseAsync, isInteropZodSchema } from "@langchain/core/utils/types";
import { type Command, getConfig, interrupt, isCommand, isGraphBubbleUp, task } from "@langchain/langgraph";
import { type AgentMiddleware, createMiddleware } from "langchain";

import type { Boundary } from "../boundary.js";
import type { Call } from "../call.js";
import { isRefusal, isWaiting } from "../errors.js";
import { parse, stringify } from "../json.js";
import type { Run } from "../run.js";
import { encode, isPlainObject } from "../values.js";
import {
  builtInNames,
  decisionsOf,
  lastTurn,
  question,
  readInput,
  readTurn,
  type Shown,
} from "./langchain-messages.js";
import type { FrameworkOptions } from "./options.js";
import { callForModel, failureText, Wrapper } from "./wrapper.js";

export type { FrameworkOptions };

type ToolResult = ToolMessage | Command;
type Handler = (toolCall: ToolCall) => Promise<ToolResult> | ToolResult;

/**
 * Returns middleware that sends each tool call of an agent through a boundary.
 *
 * ```ts
 * const agent = createAgent({ model, tools, checkpointer, middleware: [boundaryMiddleware(boundary)] });
 * ```
 *
 * A call that needs a person pauses the graph with `interrupt`, in LangChain's own format. Each thread is a run,
 * unless you give or enter one. Put this last, so that no other middleware changes a call after it is checked.
 */
export function boundaryMiddleware(target: Boundary | Run, options: FrameworkOptions = {}): AgentMiddleware {
  const guard = new GraphGuard(new Wrapper(target, options));
  return createMiddleware({
    name: "AgentBoundary",
    beforeAgent: ({ messages }) => guard.reportInput(messages, { isNew: true }),
    wrapModelCall: (request, handler) => {
      guard.learnTools(request.tools);
      return handler(request);
    },
    afterModel: ({ messages }) => guard.registerTurn(messages),
    wrapToolCall: (request, handler) => {
      guard.learnTools(request.tool ? [request.tool] : []);
      return guard.runCall(request.state.messages, request.toolCall, (toolCall) => handler({ ...request, toolCall }));
    },
  });
}

/**
 * Returns a node for a graph of your own, in the place of `new ToolNode(tools)`. It works as the middleware does.
 *
 * ```ts
 * graph.addNode("tools", boundaryToolNode(boundary, tools));
 * ```
 */
export function boundaryToolNode(
  target: Boundary | Run,
  tools: readonly StructuredToolInterface[],
  options: FrameworkOptions = {},
): (state: { messages: BaseMessage[] }) => Promise<{ messages: ToolMessage[] }> {
  const guard = new GraphGuard(new Wrapper(target, options));
  guard.learnTools(tools);
  return async (state) => {
    const [config, turn] = [{ ...getConfig(), state }, lastTurn(state.messages)];
    const handler: Handler = (toolCall) => {
      const tool = tools.find(({ name }) => name === toolCall.name);
      if (!tool) throw new Error(`there is no tool ${JSON.stringify(toolCall.name)}`);
      return tool.invoke({ ...toolCall, type: "tool_call" }, config) as Promise<ToolResult>;
    };
    await guard.reportInput(state.messages.slice(0, state.messages.lastIndexOf(turn)), { isNew: false });
    await guard.registerTurn(state.messages);
    // If one call pauses the graph, the others still end first, so that a resume can replay them.
    const calls = (turn.tool_calls ?? []).map((toolCall) => guard.runCall(state.messages, toolCall, handler));
    await Promise.allSettled(calls);
    const results = await Promise.all(calls);
    if (results.every((result) => ToolMessage.isInstance(result))) return { messages: results };
    // A node may also return a list of commands and updates, for which LangGraph has no type.
    return results.map((result) => (isCommand(result) ? result : { messages: [result] })) as never;
  };
}

/**
 * Returns a node that takes a graph's new prompt for the person's words. Put it right after `START`, where no other
 * node can have added a message. You need it only if the policy uses the source `user`.
 */
export function boundaryEntryNode(
  target: Boundary | Run,
): (state: { messages: BaseMessage[] }) => Promise<Record<string, never>> {
  const guard = new GraphGuard(new Wrapper(target, {}));
  return ({ messages }) => guard.reportInput(messages, { isNew: true }).then(() => ({}));
}

/** Carries a `ToolMessage` whose status is an error, so that the call is recorded as failed. */
class FailedMessage extends Error {
  constructor(readonly toolMessage: ToolMessage) {
    super(typeof toolMessage.content === "string" ? toolMessage.content : JSON.stringify(toolMessage.content));
  }

  /** The engine masks this text, so it must be what the model would read. */
  override toString(): string {
    return this.message;
  }
}

class GraphGuard {
  readonly #wrapper: Wrapper;
  /** The tools that the model has been offered, by name. */
  readonly #tools = new Map<string, StructuredToolInterface>();

  constructor(wrapper: Wrapper) {
    this.#wrapper = wrapper;
  }

  /** Remembers each tool for its schema, and throws for one whose calls would not reach the guard. */
  learnTools(tools: readonly unknown[]): void {
    for (const tool of tools) {
      if (isStructuredTool(tool as StructuredToolInterface)) {
        this.#tools.set((tool as StructuredToolInterface).name, tool as StructuredToolInterface);
      } else if (isPlainObject(tool)) {
        const why = "the model's provider runs it. Use a tool of your own";
        for (const name of builtInNames(tool)) this.#wrapper.requireUnguarded(name, why);
      }
    }
  }

  async reportInput(messages: readonly BaseMessage[], { isNew }: { isNew: boolean }): Promise<void> {
    // The input of a nested graph comes from another node, and so perhaps from a model.
    const isNested = String(getConfig().configurable?.checkpoint_ns).includes("|");
    await this.#wrapper.report(this.#run(), () => readInput(messages, { isNew: isNew && !isNested }));
  }

  /** Registers the calls of the model's last turn, and pauses while any of them is pending. */
  async registerTurn(messages: readonly BaseMessage[]): Promise<void> {
    const [wrapper, run, turn] = [this.#wrapper, this.#run(), lastTurn(messages)];
    await wrapper.report(run, () => readTurn(messages));
    const calls: Call[] = [];
    for (const toolCall of turn.tool_calls ?? []) {
      if (wrapper.isUnguarded(toolCall.name)) continue;
      const call = await this.#call(toolCall, turn);
      // A call whose arguments are invalid never runs, so nobody is asked about it.
      if (!(await this.#schemaRefusal(run, call))) calls.push(call);
    }
    if (calls.length === 0) return;

    // On a resume, LangGraph runs this node again from its start, and replays every earlier resume value. So each
    // list is made in a task, whose result is checkpointed. Otherwise a decision could land on the wrong call, since
    // the list shrinks when somebody answers elsewhere. A checkpoint cannot hold a bigint, so the list is text.
    const nextList = task("agent_boundary_shown", async (shown: Shown[], resumed: unknown): Promise<string> => {
      const refusals = new Map<string, string | undefined>();
      for (const { entry, decision } of decisionsOf(shown, resumed)) {
        refusals.set(entry.id, await wrapper.recordAnswer(run, entry, decision));
      }
      const pending = (await wrapper.waiting(run, calls)).filter((entry) => entry?.state === "pending");
      return stringify(pending.map((entry) => ({ entry, refused: entry && refusals.get(entry.id) })));
    });
    let shown = parse(await nextList([], undefined)) as Shown[];
    while (shown.length > 0) shown = parse(await nextList(shown, interrupt(question(shown)))) as Shown[];
  }

  /** Runs one tool call if the engine allows it. The model gets a refusal or an error as the tool's message. */
  async runCall(messages: readonly BaseMessage[], toolCall: ToolCall, handler: Handler): Promise<ToolResult> {
    const [wrapper, run] = [this.#wrapper, this.#run()];
    // A graph can be resumed at this node. If the engine cannot be used, this throws and the checkpoint stays,
    // whereas a refusal would send the model on without the call.
    await wrapper.report(run, () => readTurn(messages));
    const inside: Handler = (checked) => wrapper.insideTool(run, () => handler(checked));
    const call = wrapper.isUnguarded(toolCall.name) ? undefined : await this.#call(toolCall, lastTurn(messages));
    const refusal = call && (await this.#schemaRefusal(run, call));
    if (refusal) return messageFor(toolCall, refusal, "error");
    for (;;) {
      try {
        return await (call ? this.#checked(run, call, toolCall, inside) : inside(toolCall));
      } catch (error) {
        if (isGraphBubbleUp(error) || getConfig().signal?.aborted) throw error;
        if (error instanceof FailedMessage) return error.toolMessage;
        if (!isWaiting(error) && !isRefusal(error, "unknown")) return messageFor(toolCall, failureText(error), "error");
        // This pause asks for no decision. Any resume value makes the call try again.
        interrupt({ actionRequests: [], reviewConfigs: [], waiting: error.action, reason: error.message });
      }
    }
  }

  async #checked(run: Run, call: Call, toolCall: ToolCall, handler: Handler): Promise<ToolResult> {
    let output: ToolResult | undefined;
    const { result, notice, isOriginal } = await callForModel(run, call, {
      run: async (args) => {
        output = await handler({ ...toolCall, args });
        if (ToolMessage.isInstance(output) && output.status === "error") throw new FailedMessage(output);
        // A command cannot be masked or replayed. A function in its place is no JSON data, so the engine withholds it.
        return ToolMessage.isInstance(output) ? output.content : () => output;
      },
      signals: [getConfig().signal],
      isPause: isGraphBubbleUp,
    });
    if (output && isOriginal && (!notice || isCommand(output))) return output;
    const text = typeof result === "string" ? result : stringify(result);
    const isBlocks = Array.isArray(result) && result.every((block) => isPlainObject(block) && "type" in block);
    const blocks = isBlocks
      ? [...(notice ? [{ type: "text", text: notice }] : []), ...(result as unknown[])]
      : undefined;
    const message = messageFor(toolCall, (blocks as ToolMessage["content"]) ?? (notice ? `${notice}\n${text}` : text));
    return Object.assign(message, {
      artifact: ToolMessage.isInstance(output) ? (output.artifact as unknown) : undefined,
    });
  }

  async #schemaRefusal(run: Run, call: Call): Promise<string | undefined> {
    const schema = this.#schemaOf(call.name);
    return schema ? this.#wrapper.schemaRefusal(run, call, schema) : undefined;
  }

  #schemaOf(name: string): unknown {
    const tool = this.#tools.get(name);
    return tool && toJsonSchema(tool.schema);
  }

  async #call({ name, args, id }: ToolCall, turn: AIMessage): Promise<Call> {
    const checked = await asToolGets(this.#tools.get(name)?.schema, args);
    return this.#wrapper.call(name, checked, [id, turn.id], this.#schemaOf(name));
  }

  #run(): Run {
    const thread = getConfig().configurable?.thread_id as string | number | undefined;
    return this.#wrapper.run(thread?.toString());
  }
}

/**
 * Applies a schema's defaults and conversions, so that the rules and the approver see what the tool will get.
 * LangChain applies the schema again. So if that would change the outcome, the arguments are left as they are.
 */
async function asToolGets(schema: unknown, args: unknown): Promise<unknown> {
  if (!isInteropZodSchema(schema)) return args;
  try {
    const once: unknown = await interopParseAsync(schema, args);
    const results = [once, await interopParseAsync(schema, once), await interopParseAsync(schema, args)];
    return new Set(results.map((result) => stringify(encode(result), true))).size === 1 ? encode(once) : args;
  } catch {
    return args;
  }
}

function messageFor(
  call: ToolCall,
  content: ToolMessage["content"],
  status: "success" | "error" = "success",
): ToolMessage {
  return new ToolMessage({ content, status, name: call.name, tool_call_id: call.id ?? "" });
}
