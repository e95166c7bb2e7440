// Checks the built declarations, as a user's compiler sees them. This file is compiled, and never run.

import { Agent } from "@openai/agents";
import { generateText, type LanguageModel, type ModelMessage, stepCountIs, streamText, tool, ToolLoopAgent } from "ai";
import { createAgent } from "langchain";
import { z } from "zod";

import { Boundary, isRefusal, type Refusal } from "agent-boundary";
import { Guard } from "agent-boundary/ai";
import { boundaryMiddleware } from "agent-boundary/langchain";
import { Guard as OpenAiGuard } from "agent-boundary/openai-agents";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function expectType<Wanted>(): <Found>(
  found: Found,
  ...same: Same<Found, Wanted> extends true ? [] : [never]
) => void;
declare const [model, messages, error]: [LanguageModel, ModelMessage[], unknown];

const boundary = new Boundary();
interface Order {
  order: bigint;
}
const refund = boundary.guard((args: Order, signal?: AbortSignal) => ({ id: args.order, signal }), {
  key: (args) => (expectType<Order>()(args), String(args.order)),
});
expectType<bigint>()((await refund({ order: 7n })).id);
// @ts-expect-error The argument keeps its type.
await refund({ order: 7 });
// @ts-expect-error A lookup must find what the function returns.
boundary.guard(() => "paid", { lookup: () => ({ kind: "committed", result: 7 }) });

// @ts-expect-error The rules need names for these.
boundary.guard((order: number, cents: number) => order + cents);
const add = boundary.guard((order: number, cents: number) => order + cents, { parameters: ["order", "cents"] });
expectType<(order: number, cents: number) => Promise<number>>()(add);
const echo = boundary.guard(<Value>(args: { value: Value }) => args.value);
expectType<Date>()(await echo({ value: new Date() }));

if (isRefusal(error)) {
  if (error.kind === "pending") expectType<string>()(error.action);
  else expectType<string | undefined>()(error.action);
  // @ts-expect-error There is no such kind.
  if (error.kind === "forbidden") process.exit(1);
}
if (isRefusal(error, "held", "running")) expectType<Refusal<"held" | "running">>()(error);

const guard = new Guard(boundary.run("r"));
const tools = { pay: tool({ inputSchema: z.object({ cents: z.number() }), execute: ({ cents }) => cents > 0 }) };
const { staticToolResults } = await guard.wrap(generateText)({ model, tools, messages, stopWhen: [stepCountIs(5)] });
expectType<boolean>()(staticToolResults[0]!.output);
guard.wrap(streamText)({ model, tools, prompt: "Go.", onFinish: ({ text }) => expectType<string>()(text) });
new (guard.wrap(ToolLoopAgent))({ model, tools, instructions: "Help.", activeTools: ["pay"] });

expectType<Agent<unknown, "text">>()(new OpenAiGuard(boundary).attach(new Agent({ name: "support" })));
await createAgent({ model: "m", middleware: [boundaryMiddleware(boundary)] }).invoke({ messages: ["Go."] });
