/** A middleware for a model of the Vercel AI SDK, which shows each whole turn before the SDK acts on any of it. */

import type { LanguageModelMiddleware } from "ai";

import type { TurnPart } from "./ai-messages.js";

type WrapStream = NonNullable<LanguageModelMiddleware["wrapStream"]>;
type Prompt = Parameters<WrapStream>[0]["params"]["prompt"];
type StreamPart = Awaited<ReturnType<WrapStream>>["stream"] extends ReadableStream<infer Part> ? Part : never;

/** `register` gets each turn, and the names of the tools that the model was offered in it. */
export function wholeTurns(
  register: (turn: readonly TurnPart[], offered: string[]) => Promise<void>,
): LanguageModelMiddleware {
  const namesOf = (tools: { name: string }[] = []): string[] => tools.map(({ name }) => name);
  return {
    specificationVersion: "v3",
    wrapGenerate: async ({ doGenerate, params }) => {
      const result = await doGenerate();
      const content = result.content.map(withFreshIds(params.prompt));
      await register(content, namesOf(params.tools));
      return { ...result, content };
    },
    wrapStream: async ({ doStream, params }) => {
      const result = await doStream();
      return {
        ...result,
        stream: result.stream.pipeThrough(holdingCalls(params.prompt, (turn) => register(turn, namesOf(params.tools)))),
      };
    },
  };
}

/** Passes text on as it comes, and holds the tool calls back until the turn is complete. */
function holdingCalls(
  prompt: Prompt,
  register: (turn: readonly TurnPart[]) => Promise<void>,
): TransformStream<StreamPart, StreamPart> {
  const freshen = withFreshIds(prompt);
  const [turn, held]: [TurnPart[], StreamPart[]] = [[], []];
  let text = "";
  return new TransformStream({
    transform(given, stream) {
      const part = freshen(given);
      if (part.type === "text-delta") text += part.delta;
      if (part.type === "tool-call" || part.type === "tool-result" || part.type === "source") turn.push(part);
      const isHeld = part.type === "finish" || (part.type === "tool-call" && !part.providerExecuted);
      if (isHeld) held.push(part);
      else stream.enqueue(part);
    },
    async flush(stream) {
      await register([...turn, { type: "text", text }]);
      for (const part of held) stream.enqueue(part);
    },
  });
}

/**
 * Some providers number their calls from 0 in each turn. Under its old id, an equal call would replay the earlier
 * result, and not run. The new id depends only on the prompt, so a turn that is repeated after a crash keeps it.
 */
function withFreshIds(prompt: Prompt): <Part extends TurnPart | StreamPart>(part: Part) => Part {
  const parts = prompt.flatMap((message) => (message.role === "assistant" ? message.content : []));
  const used = new Set(
    parts.flatMap((part) => (part.type === "tool-call" && !part.providerExecuted ? [part.toolCallId] : [])),
  );
  const fresh = (id: string): string => {
    let [name, count] = [id, 1];
    while (used.has(name)) name = `${id}_${++count}`;
    return name;
  };
  return (part) => {
    if (part.type === "tool-call") return { ...part, toolCallId: fresh(part.toolCallId) };
    const isInput =
      part.type === "tool-input-start" || part.type === "tool-input-delta" || part.type === "tool-input-end";
    return isInput ? { ...part, id: fresh(part.id) } : part;
  };
}
