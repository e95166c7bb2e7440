/** Reads the items of a conversation in the OpenAI Agents SDK. */

import type { AgentInputItem } from "@openai/agents";

import { Conversation, newMessages } from "../conversation.js";
import { excerptOf } from "./wrapper.js";

interface Reading {
  /** Whether the items have just come from the program, so that the last may be the person's new prompt. */
  isNew: boolean;
  agentNames: ReadonlySet<string>;
}

export function readItems(items: readonly AgentInputItem[], { isNew, agentNames }: Reading): Conversation {
  const found = new Conversation();
  // The SDK itself writes the result of a handoff, and it holds nothing but the agent's name.
  const handoffResults = [...agentNames].map((assistant) => JSON.stringify({ assistant }));
  for (const item of items) {
    if (item.type === "function_call_result") {
      const text = typeof item.output === "object" && "text" in item.output ? item.output.text : item.output;
      if (typeof text !== "string" || !handoffResults.includes(text)) found.addResult(item.name, item.callId, text);
    } else if ("role" in item) {
      const attachments = userParts(item).filter((part) => part.type !== "input_text");
      for (const part of attachments) found.addOutsideText(excerptOf(part));
    } else if (!/^(function_call|reasoning|tool_search.*)$/.test(item.type ?? "")) {
      // This is the work of a tool that no guard has seen, or a summary of earlier items.
      found.addOutsideText(excerptOf(item));
    }
  }
  const isInput = (item: AgentInputItem): boolean => "role" in item && item.role !== "assistant";
  const parts = (isNew ? newMessages(items, isInput) : []).flatMap(userParts);
  found.words.push(...parts.flatMap((part) => (part.type === "input_text" && part.text ? [part.text] : [])));
  return found;
}

function userParts(item: AgentInputItem): { type: string; text?: string }[] {
  if (!("role" in item) || item.role !== "user") return [];
  return typeof item.content === "string" ? [{ type: "input_text", text: item.content }] : item.content;
}
