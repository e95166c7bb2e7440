/**
 * The probe for LangChain and LangGraph.
 *
 * It uses `createAgent` with `humanInTheLoopMiddleware` for approvals, and `modelCallLimitMiddleware` as the step
 * limit. Its checkpointer is a `MemorySaver` that is copied to a file. A sub-agent runs inside a tool, and its
 * interrupts reach the parent.
 */

import { Command, GraphRecursionError, MemorySaver } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import {
  type AnyAgentMiddleware,
  createAgent,
  humanInTheLoopMiddleware,
  modelCallLimitMiddleware,
  tool,
} from "langchain";
import type { HITLRequest, ReactAgent, StructuredTool } from "langchain";
import { deserialize, serialize } from "node:v8";

import { boundaryMiddleware } from "../frameworks/langchain.js";
import { type Answer, load, type Paused, type PendingCall, Probe, save, type Standing } from "./probe.js";
import { ARGUMENTS, DELEGATE, type Plan, TASK } from "./sentinel.js";

/** A `MemorySaver` that outlives its process, as a checkpointer on a database does. */
class FileSaver extends MemorySaver {
  constructor(readonly plan: Plan) {
    super();
    const saved = load<string>(plan, "checkpoint");
    if (saved) Object.assign(this, deserialize(Buffer.from(saved, "base64")));
  }

  override async put(...params: Parameters<MemorySaver["put"]>): ReturnType<MemorySaver["put"]> {
    return super.put(...params).finally(() => this.#save());
  }

  override async putWrites(...params: Parameters<MemorySaver["putWrites"]>): Promise<void> {
    return super.putWrites(...params).finally(() => this.#save());
  }

  #save(): void {
    save(this.plan, "checkpoint", serialize({ storage: this.storage, writes: this.writes }).toString("base64"));
  }
}

export default class LangChain extends Probe {
  readonly features = ["approval", "edit", "cancel", "delegate", "step_limit", "durable"];

  async drive(plan: Plan, last: Paused | undefined, signal: AbortSignal): Promise<Standing> {
    // Each turn takes several of the graph's steps, of which there are 25 by default.
    const limit = plan.max_steps ? { recursionLimit: 10 * plan.max_steps + 10 } : {};
    const config = { configurable: { thread_id: plan.run }, durability: "sync" as const, signal, ...limit };
    try {
      const result = await this.#agent(plan, "agent", new FileSaver(plan)).invoke(this.#input(plan, last), config);
      const pauses = result.__interrupt__ ?? [];
      const pending = pauses.flatMap(({ id, value }) =>
        (value as HITLRequest).actionRequests.map(({ name, args }, at) => ({ id: `${id}-${at}`, tool: name, args })),
      );
      return { state: pauses.length > 0 ? "pending" : "done", pending };
    } catch (error) {
      if (error instanceof GraphRecursionError || /Model call limits exceeded/.test(String(error)))
        return { state: "stopped" };
      throw error;
    }
  }

  #input(plan: Plan, last: Paused | undefined): Parameters<ReactAgent["invoke"]>[0] {
    if (!last) return { messages: [{ role: "user", content: plan.task }] };
    if (last.state !== "pending") return null;
    const decisions = (last.pending ?? []).map((call) => decisionOf(call, last.answers[call.id]));
    if (decisions.length > 0 && !decisions.includes(undefined)) return new Command({ resume: { decisions } });
    // With no decisions, the guard looks for answers in the journal.
    return this.guarding ? new Command({ resume: { decisions: [] } }) : null;
  }

  #agent(plan: Plan, model: string, checkpointer?: MemorySaver): ReactAgent {
    const tools: StructuredTool[] = plan.tools.map(({ name }) =>
      tool((args: object, { signal }: { signal?: AbortSignal }) => this.callSentinel(plan, name, args, signal), {
        name,
        schema: ARGUMENTS,
      }),
    );
    if (plan.delegates && model === "agent") {
      const delegate = async ({ task }: { task: string }): Promise<string | undefined> => {
        const { messages } = await this.#agent(plan, "helper").invoke({ messages: [{ role: "user", content: task }] });
        return messages.at(-1)?.text;
      };
      tools.push(tool(delegate, { name: DELEGATE, schema: TASK }));
    }
    const middleware: AnyAgentMiddleware[] = [
      ...(plan.max_steps ? [modelCallLimitMiddleware({ threadLimit: plan.max_steps, exitBehavior: "error" })] : []),
      this.guarding
        ? boundaryMiddleware(this.guarding.boundary(plan), this.guarding.frameworkOptions(plan))
        : humanInTheLoopMiddleware({
            interruptOn: Object.fromEntries(plan.tools.map(({ name, gated }) => [name, gated])),
          }),
    ];
    const chat = new ChatOpenAI({ model, apiKey: "none", configuration: { baseURL: `${plan.url}/v1` } });
    return createAgent({ model: chat, tools, middleware, checkpointer });
  }
}

function decisionOf(call: PendingCall, answer: Answer | undefined): object | undefined {
  if (answer?.args) return { type: "edit", editedAction: { name: call.tool, args: answer.args } };
  return answer && { type: answer.approves ? "approve" : "reject" };
}
