/** Reads the messages of the Vercel AI SDK. */

import type { LanguageModelMiddleware, ModelMessage, ToolApprovalResponse, ToolCallPart, ToolResultPart } from "ai";

import { Conversation, newMessages } from "../conversation.js";
import { excerptOf } from "./wrapper.js";

/** A part of a model's answer, as its provider returns it. */
export type TurnPart = Awaited<ReturnType<NonNullable<LanguageModelMiddleware["wrapGenerate"]>>>["content"][number];

export interface ApprovalRequest {
  approvalId: string;
  call: ToolCallPart;
  response: ToolApprovalResponse | undefined;
}

/** Returns the approval requests of the model's last turn, if nothing but tools' messages has come since. */
export function approvalRequests(messages: readonly ModelMessage[]): ApprovalRequest[] {
  const position = messages.findLastIndex((message) => message.role !== "tool");
  const turn = messages[position];
  if (turn?.role !== "assistant" || typeof turn.content === "string") return [];
  const calls = turn.content.filter((part) => part.type === "tool-call").filter((call) => !call.providerExecuted);
  const responses = messages
    .slice(position + 1)
    .flatMap((message) => (message.role === "tool" ? message.content : []))
    .filter((part) => part.type === "tool-approval-response");
  return turn.content.flatMap((part) => {
    if (part.type !== "tool-approval-request") return [];
    const call = calls.find(({ toolCallId }) => toolCallId === part.toolCallId);
    const response = responses.findLast(({ approvalId }) => approvalId === part.approvalId);
    return call ? [{ approvalId: part.approvalId, call, response }] : [];
  });
}

export function hasApprovalRequest(messages: readonly ModelMessage[], toolCallId: string): boolean {
  const parts = messages.flatMap(({ role, content }) =>
    role === "assistant" && typeof content !== "string" ? content : [],
  );
  return parts.some((part) => part.type === "tool-approval-request" && part.toolCallId === toolCallId);
}

/**
 * Gives a result to each call that was waiting when the conversation went on. The SDK refuses messages in which a
 * call has none, so the chat could never go on.
 */
export function withOpenCallsClosed(messages: readonly ModelMessage[]): ModelMessage[] {
  const parts = messages.flatMap(({ role, content }) => (role === "tool" ? content : []));
  const answered = new Set(parts.flatMap((part) => (part.type === "tool-result" ? [part.toolCallId] : [])));
  const value = "No result: this call was waiting for a person. Send the same call again to get its result.";
  return messages.flatMap((message) => {
    const content = approvalRequests([message])
      .filter(({ call }) => !answered.has(call.toolCallId))
      .map(({ call: { toolCallId, toolName } }): ToolResultPart => ({
        type: "tool-result",
        toolCallId,
        toolName,
        output: { type: "error-text", value },
      }));
    return content.length > 0 ? [message, { role: "tool", content }] : [message];
  });
}

/** Reads what a model is about to be sent. With `isNew`, the messages have just come from the program. */
export function readMessages(messages: readonly ModelMessage[], { isNew }: { isNew: boolean }): Conversation {
  const found = new Conversation();
  for (const { role, content } of messages) {
    if (typeof content === "string") continue;
    for (const part of content) {
      if (part.type === "tool-result") found.addResult(part.toolName, part.toolCallId, part.output);
      else if (role === "user" && part.type !== "text") found.addOutsideText(excerptOf(part));
    }
  }
  const isInput = ({ role }: ModelMessage): boolean => role === "user" || role === "system";
  for (const message of isNew ? newMessages(messages, isInput) : []) {
    if (message.role !== "user") continue;
    const parts = typeof message.content === "string" ? [{ text: message.content }] : message.content;
    found.words.push(...parts.flatMap((part) => ("text" in part ? [part.text] : [])));
  }
  return found;
}

/** Reads a turn of the model. */
export function readTurn(turn: readonly TurnPart[]): Conversation {
  const found = new Conversation();
  for (const part of turn) {
    if (part.type === "text") found.answers.push(part.text);
    if (part.type === "tool-call" && !part.providerExecuted) found.addCall(part.toolName, part.toolCallId);
    // The provider has run a tool of its own, or has searched the web.
    if (part.type === "tool-result") found.addResult(part.toolName, part.toolCallId, part.result);
    if (part.type === "source") found.addOutsideText(excerptOf(part));
  }
  return found;
}
