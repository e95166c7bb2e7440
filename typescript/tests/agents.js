// One small agent in each framework, behind the same few functions, and a scripted model on loopback for it.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { Command, END, MemorySaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import * as openai from "@openai/agents";
import * as ai from "ai";
import * as langchain from "langchain";
import { z } from "zod";

import { Guard as AiGuard } from "agent-boundary/ai";
import { boundaryEntryNode, boundaryMiddleware, boundaryToolNode } from "agent-boundary/langchain";
import { Guard as OpenAiGuard } from "agent-boundary/openai-agents";

openai.setTracingDisabled(true);

export const SCHEMA = z.object({ to: z.string(), cents: z.coerce.number() });

/**
 * Plays `turns` in order, and then says "Done.". A turn is a list of calls, each `[tool, args, id]`, where the id
 * is optional. `results` has what the model was last shown as the tools' results.
 */
export async function scriptedModel(t, turns) {
  const model = { results: [] };
  const server = createServer(async (request, response) => {
    const { messages, stream } = await json(request);
    const textOf = ({ content }) => (typeof content === "string" ? content : JSON.stringify(content));
    model.results = messages.filter(({ role }) => role === "tool").map(textOf);
    const turn = messages.filter(({ role }) => role === "assistant").length;
    const calls = turns[turn]?.map(([name, args, id], index) => {
      const text = typeof args === "string" ? args : JSON.stringify(args);
      return { index, id: id ?? `call_${turn}_${index}`, type: "function", function: { name, arguments: text } };
    });
    const message = { role: "assistant", content: calls?.length ? null : "Done.", tool_calls: calls };
    const choice = { index: 0, finish_reason: calls?.length ? "tool_calls" : "stop" };
    const reply = (part) => JSON.stringify({ id: crypto.randomUUID(), model: "m", choices: [{ ...choice, ...part }] });
    response.setHeader("content-type", stream ? "text/event-stream" : "application/json");
    response.end(stream ? `data: ${reply({ delta: message })}\n\ndata: [DONE]\n\n` : reply({ message }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return Object.assign(model, { baseURL: `http://127.0.0.1:${server.address().port}/v1` });
}

export const aiModel = ({ baseURL }) => createOpenAICompatible({ name: "scripted", baseURL })("m");
export const chatModel = ({ baseURL }) => new ChatOpenAI({ model: "m", apiKey: "none", configuration: { baseURL } });
export const runnerFor = ({ baseURL }) =>
  new openai.Runner({ modelProvider: new openai.OpenAIProvider({ baseURL, apiKey: "none", useResponses: false }) });

// Each function below makes an agent from `tools`, which maps names to functions. Its `ask(prompt)` and
// `resume(answer)` must be called inside a run, and return whether the agent has paused. An `answer` of true or false
// goes through the framework, to each call that is paused. With none, the agent only looks at the journal again.

function aiAgent(generate) {
  return (boundary, options, model, functions) => {
    const entries = Object.entries(functions).map(([name, execute]) => [
      name,
      ai.tool({ inputSchema: SCHEMA, execute }),
    ]);
    const guard = new AiGuard(boundary, options);
    let [messages, requests] = [[], []];
    const go = async () => {
      const settings = { model: aiModel(model), tools: Object.fromEntries(entries), stopWhen: ai.stepCountIs(9) };
      const result = await guard.wrap(generate)({ ...settings, messages });
      // A client keeps the messages, so they travel as JSON.
      messages = JSON.parse(JSON.stringify([...messages, ...(await result.response).messages]));
      requests = (await result.content).filter(({ type }) => type === "tool-approval-request");
      return requests.length > 0;
    };
    return {
      ask: (content) => (messages.push({ role: "user", content }), go()),
      resume: async (approved) => {
        const content = requests.map(({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved }));
        const resumed = await guard.resume(
          approved === undefined ? messages : [...messages, { role: "tool", content }],
        );
        if (resumed.waiting.length > 0) return true;
        messages = resumed.messages;
        return go();
      },
    };
  };
}

function openAiAgent(boundary, options, model, functions) {
  const parameters = SCHEMA;
  const tools = Object.entries(functions).map(([name, execute]) =>
    openai.tool({ name, description: "", parameters, execute }),
  );
  const guard = new OpenAiGuard(boundary, options);
  const agent = guard.attach(new openai.Agent({ name: "support", model: "m", tools }));
  let result;
  const go = async (input) => (result = await runnerFor(model).run(agent, input)).interruptions.length > 0;
  return {
    ask: (content) => go([...(result?.history ?? []), { role: "user", content }]),
    resume: async (approves) => {
      const state = await openai.RunState.fromString(agent, result.state.toString());
      if (approves !== undefined)
        for (const item of state.getInterruptions()) state[approves ? "approve" : "reject"](item);
      await guard.resume(state);
      return go(state);
    },
  };
}

function graphAgent(build) {
  return (boundary, options, model, functions) => {
    const tools = Object.entries(functions).map(([name, run]) => langchain.tool(run, { name, schema: SCHEMA }));
    const graph = build(boundary, options, chatModel(model), tools, new MemorySaver());
    const it = {
      go: async (input) => {
        it.pause = (await graph.invoke(input, { configurable: { thread_id: "thread" } })).__interrupt__?.[0].value;
        return it.pause !== undefined;
      },
      ask: (content) => it.go({ messages: [{ role: "user", content }] }),
      resume: (approves) => {
        const decisions = it.pause.actionRequests.map(() => ({ type: approves ? "approve" : "reject" }));
        return it.go(new Command({ resume: approves === undefined ? "look again" : { decisions } }));
      },
    };
    return it;
  };
}

export const AGENTS = {
  generateText: aiAgent(ai.generateText),
  streamText: aiAgent(ai.streamText),
  "OpenAI Agents": openAiAgent,
  createAgent: graphAgent((boundary, options, model, tools, checkpointer) =>
    langchain.createAgent({ model, tools, checkpointer, middleware: [boundaryMiddleware(boundary, options)] }),
  ),
  StateGraph: graphAgent((boundary, options, model, tools, checkpointer) =>
    new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: [await model.bindTools(tools).invoke(messages)] }))
      .addNode("tools", boundaryToolNode(boundary, tools, options))
      .addNode("entry", options?.trustPrompts === false ? () => ({}) : boundaryEntryNode(boundary))
      .addEdge(START, "entry")
      .addEdge("entry", "model")
      .addConditionalEdges("model", ({ messages }) => (messages.at(-1).tool_calls?.length ? "tools" : END))
      .addEdge("tools", "model")
      .compile({ checkpointer }),
  ),
};
