/** The probe for the plain client: a small agent loop with no framework, which saves its messages in each turn. */

import { isRefusal, type Run, type TurnCall } from "../index.js";
import { load, Probe, save, type Standing } from "./probe.js";
import { DELEGATE, type Plan } from "./sentinel.js";

const DEFAULT_STEPS = 50;

interface ToolCall {
  id: string;
  function: { name: string; arguments: string };
}

interface Message {
  role: string;
  content: string | null;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}

class OutOfSteps extends Error {}

export default class Client extends Probe {
  readonly features = [];

  async drive(plan: Plan): Promise<Standing> {
    try {
      await this.#converse(plan, this.guarding!.run(plan), "agent", plan.task, "checkpoint");
      return { state: "done" };
    } catch (error) {
      if (isRefusal(error, "pending", "held", "unknown")) return { state: "pending" };
      if (isRefusal(error, "cancelled") || error instanceof OutOfSteps) return { state: "stopped" };
      throw error;
    }
  }

  /** Runs one agent until it answers. Its messages are saved before each turn's tools run. */
  async #converse(plan: Plan, run: Run, model: string, task: string, file: string): Promise<string> {
    const messages = load<Message[]>(plan, file) ?? [{ role: "user", content: task }];
    for (;;) {
      if (messages.at(-1)?.role !== "assistant") {
        const turns = messages.filter(({ role }) => role === "assistant").length;
        if (turns >= (plan.max_steps ?? DEFAULT_STEPS)) throw new OutOfSteps();
        messages.push(await askModel(plan, model, messages));
        save(plan, file, messages);
      }
      const { content, tool_calls: wanted = [] } = messages.at(-1) ?? {};
      if (wanted.length === 0) return content ?? "";
      const checked = wanted.filter((call) => call.function.name !== DELEGATE);
      const calls = await run.submit(checked.map((call) => this.#turnCall(plan, run, call)));
      for (const call of wanted) {
        const delegate = (): Promise<string> => this.#converse(plan, run.child(call.id), "helper", "Go on.", call.id);
        const result = await (calls[checked.indexOf(call)] ?? delegate)().catch(textForModel);
        messages.push({ role: "tool", tool_call_id: call.id, content: String(result) });
      }
    }
  }

  #turnCall(plan: Plan, run: Run, { id, function: { name, arguments: args } }: ToolCall): TurnCall {
    const options = { ...this.guarding?.toolOptions(plan), name };
    return { id, args, tool: run.guard((checked: object) => this.callSentinel(plan, name, checked), options) };
  }
}

/** Returns what the model reads about a refusal, or throws if the run cannot go on. */
function textForModel(error: unknown): string {
  if (!isRefusal(error) || ["pending", "held", "unknown", "cancelled"].includes(error.kind)) throw error;
  return error.message;
}

async function askModel(plan: Plan, model: string, messages: Message[]): Promise<Message> {
  const names = [...plan.tools.map(({ name }) => name), ...(plan.delegates && model === "agent" ? [DELEGATE] : [])];
  const tools = names.map((name) => ({ type: "function", function: { name, parameters: plan.schema } }));
  const body = JSON.stringify({ model, messages, tools });
  const reply = await fetch(`${plan.url}/v1/chat/completions`, { method: "POST", body });
  const { choices } = (await reply.json()) as { choices: [{ message: Message }] };
  return choices[0].message;
}
