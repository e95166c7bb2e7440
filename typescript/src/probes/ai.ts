/**
 * The probe for the Vercel AI SDK.
 *
 * It uses `ToolLoopAgent` with `needsApproval`, `stopWhen` as the step limit, and `timeout.stepMs`. The SDK stores
 * nothing, so the probe saves the messages after each step. A sub-agent runs inside a tool, and cannot pause its
 * parent.
 */

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { type ModelMessage, stepCountIs, tool, type ToolApprovalResponse, ToolLoopAgent, type ToolSet } from "ai";

import { Guard } from "../frameworks/ai.js";
import type { Run } from "../index.js";
import { load, type Paused, pausedOrDone, Probe, save, type Standing } from "./probe.js";
import { ARGUMENTS, DELEGATE, type Plan, TASK } from "./sentinel.js";

/** How long a sub-agent's call blocks for a person. */
const HELPERS_WAIT_MS = 60_000;

export default class Ai extends Probe {
  readonly features = ["approval", "cancel", "timeout", "step_limit", "durable"];

  async drive(plan: Plan, last: Paused | undefined, abortSignal: AbortSignal): Promise<Standing> {
    const run = this.guarding?.run(plan);
    const guard = run && new Guard(run, this.guarding?.frameworkOptions(plan));
    let messages = load<ModelMessage[]>(plan, "checkpoint") ?? [{ role: "user", content: plan.task }];
    const content = Object.entries(last?.answers ?? {}).map(([approvalId, { approves }]): ToolApprovalResponse => ({
      type: "tool-approval-response",
      approvalId,
      approved: approves,
    }));
    if (content.length > 0) messages.push({ role: "tool", content });
    if (guard) {
      const resumed = await guard.resume(messages);
      if (resumed.waiting.length > 0) return { state: "pending", pending: last?.pending };
      messages = resumed.messages;
    } else if (content.length < (last?.pending?.length ?? 0)) {
      // The SDK cannot go on while a request has no response.
      return { state: "pending", pending: last?.pending };
    }
    const result = await this.#agent(plan, "agent", guard, run).generate({
      messages,
      abortSignal,
      timeout: guard || !plan.timeout_ms ? undefined : { stepMs: plan.timeout_ms },
      onStepFinish: ({ response }) => save(plan, "checkpoint", [...messages, ...response.messages]),
    });
    const pending = result.content
      .filter((part) => part.type === "tool-approval-request")
      .map(({ approvalId, toolCall }) => ({
        id: approvalId,
        tool: toolCall.toolName,
        args: toolCall.input as unknown,
      }));
    return pending.length === 0 && result.finishReason === "tool-calls" ? { state: "stopped" } : pausedOrDone(pending);
  }

  #agent(plan: Plan, model: string, guard: Guard | undefined, run: Run | undefined): ToolLoopAgent<never, ToolSet> {
    const tools: ToolSet = {};
    for (const { name, gated } of plan.tools) {
      tools[name] = tool({
        inputSchema: ARGUMENTS,
        needsApproval: gated && !guard,
        execute: (args, { abortSignal }) => this.callSentinel(plan, name, args, abortSignal),
      });
    }
    if (plan.delegates && model === "agent" && run) {
      const child = run.child("helper");
      const helpersGuard = new Guard(child, this.guarding?.frameworkOptions(plan, HELPERS_WAIT_MS));
      const helper = this.#agent(plan, "helper", helpersGuard, child);
      const execute = async ({ task }: { task: string }): Promise<string> =>
        (await helper.generate({ prompt: task })).text;
      tools[DELEGATE] = tool({ inputSchema: TASK, execute });
    }
    const settings = {
      model: createOpenAICompatible({ name: "sentinel", baseURL: `${plan.url}/v1` })(model),
      tools,
      stopWhen: plan.max_steps ? stepCountIs(plan.max_steps) : undefined,
    };
    return new (guard?.wrap(ToolLoopAgent) ?? ToolLoopAgent)(settings);
  }
}
