/**
 * The probe for the OpenAI Agents SDK.
 *
 * It uses `needsApproval`, each tool's `timeoutMs`, and `maxTurns` as the step limit. A sub-agent is made with
 * `asTool`. The SDK stores nothing, so the probe saves the `RunState` of a paused run, and otherwise the input of
 * each turn.
 */

import type { AgentInputItem, CallModelInputFilter, Tool } from "@openai/agents";
import { Agent, MaxTurnsExceededError, OpenAIProvider, Runner, RunState, tool } from "@openai/agents";

import { Guard } from "../frameworks/openai-agents.js";
import { load, type Paused, pausedOrDone, Probe, save, type Standing } from "./probe.js";
import { ARGUMENTS, DELEGATE, type Plan, TASK } from "./sentinel.js";

export default class OpenAiAgents extends Probe {
  readonly features = ["approval", "cancel", "timeout", "delegate", "step_limit", "durable"];

  drive(plan: Plan, last: Paused | undefined, signal: AbortSignal): Promise<Standing> {
    const { guarding } = this;
    if (!guarding) return this.#drive(plan, last, signal, undefined);
    const guard = new Guard(guarding.boundary(plan), { ...guarding.frameworkOptions(plan), unguarded: [] });
    return guarding.run(plan).enter(() => this.#drive(plan, last, signal, guard));
  }

  async #drive(plan: Plan, last: Paused | undefined, signal: AbortSignal, guard: Guard | undefined): Promise<Standing> {
    const agent = this.#agent(plan, "agent", guard);
    const saved = load<string | AgentInputItem[]>(plan, "checkpoint");
    const input = typeof saved === "string" ? await RunState.fromString(agent, saved) : (saved ?? plan.task);
    if (input instanceof RunState) {
      for (const item of input.getInterruptions()) {
        const answer = "callId" in item.rawItem ? last?.answers[item.rawItem.callId] : undefined;
        if (answer) input[answer.approves ? "approve" : "reject"](item);
      }
      await guard?.resume(input);
    }
    const callModelInputFilter: CallModelInputFilter = ({ agent: current, modelData }) => {
      if (current.name === agent.name) save(plan, "checkpoint", modelData.input);
      return modelData;
    };
    const modelProvider = new OpenAIProvider({ baseURL: `${plan.url}/v1`, apiKey: "none", useResponses: false });
    const runner = new Runner({ modelProvider, tracingDisabled: true, callModelInputFilter });
    try {
      const { interruptions, state } = await runner.run(agent, input, {
        maxTurns: plan.max_steps ?? undefined,
        signal,
      });
      if (interruptions.length > 0) save(plan, "checkpoint", state.toString());
      const calls = interruptions.flatMap(({ rawItem }) => (rawItem.type === "function_call" ? [rawItem] : []));
      return pausedOrDone(
        calls.map((call) => ({ id: call.callId, tool: call.name, args: JSON.parse(call.arguments) as unknown })),
      );
    } catch (error) {
      if (error instanceof MaxTurnsExceededError) return { state: "stopped" };
      throw error;
    }
  }

  #agent(plan: Plan, model: string, guard: Guard | undefined): Agent {
    const tools: Tool[] = plan.tools.map(({ name, gated }) =>
      tool({
        name,
        description: "A sentinel.",
        parameters: ARGUMENTS,
        needsApproval: gated && !guard,
        timeoutMs: guard ? undefined : (plan.timeout_ms ?? undefined),
        execute: (args, _, details) => this.callSentinel(plan, name, args, details?.signal),
      }),
    );
    if (plan.delegates && model === "agent") {
      tools.push(this.#agent(plan, "helper", guard).asTool({ toolName: DELEGATE, parameters: TASK }));
    }
    const agent = new Agent({ name: model, model, tools });
    return guard?.attach(agent) ?? agent;
  }
}
