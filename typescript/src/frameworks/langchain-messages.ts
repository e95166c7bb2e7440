/** Reads LangChain's messages, and reads and writes its format for asking a person. */

import { AIMessage, type BaseMessage, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";

import { Conversation, newMessages } from "../conversation.js";
import type { Entry } from "../records.js";
import { isPlainObject } from "../values.js";
import { type Decision, excerptOf } from "./wrapper.js";

/** A pending call as a checkpoint keeps it, with the reason why its last approval did not count. */
export interface Shown {
  entry: Entry;
  refused?: string;
}

const HOW =
  'Resume with {"decisions": […]}, one for each request: {"type": "approve"}, {"type": "reject"} or ' +
  '{"type": "edit", "editedAction": {"args": {…}}}. Any other value only makes the guard look at the journal again.';

/** Returns the value of the interrupt that asks about these calls. */
export function question(shown: readonly Shown[]): object {
  const actionRequests = shown.map(({ entry: { id, tool, args, reason, origins }, refused }) => {
    const description = refused ? `${refused} ${reason}` : reason;
    return { id, name: tool, args: withoutBigints(args), description, origins, ...(refused && { refused }) };
  });
  const allowedDecisions = ["approve", "edit", "reject"];
  return {
    actionRequests,
    reviewConfigs: shown.map(({ entry }) => ({ actionName: entry.tool, allowedDecisions })),
    how: HOW,
  };
}

/**
 * Pairs the decisions in a resume value with the calls that were shown.
 *
 * What is malformed is ignored, so that the graph pauses again. LangGraph stores the value and replays it on every
 * later resume, so an error here would recur forever.
 */
export function decisionsOf(shown: readonly Shown[], resumed: unknown): { entry: Entry; decision: Decision }[] {
  const decisions: unknown = isPlainObject(resumed) && resumed.decisions;
  if (!Array.isArray(decisions) || decisions.length !== shown.length) return [];
  return shown.flatMap(({ entry }, position) => {
    const decision = decisionOf(decisions[position], entry);
    return decision ? [{ entry, decision }] : [];
  });
}

/** Returns the model's last message. */
export function lastTurn(messages: readonly BaseMessage[]): AIMessage {
  return messages.findLast((message) => AIMessage.isInstance(message)) ?? new AIMessage("");
}

/** Reads the messages with which an invocation begins. With `isNew`, they have come from the program. */
export function readInput(messages: readonly BaseMessage[], { isNew }: { isNew: boolean }): Conversation {
  const found = readHistory(messages, { ownsSummaries: false });
  for (const { contentBlocks } of messages.filter(isFromPerson)) {
    for (const block of contentBlocks) if (block.type !== "text") found.addOutsideText(excerptOf(block));
  }
  const isInput = (message: BaseMessage): boolean =>
    HumanMessage.isInstance(message) || SystemMessage.isInstance(message);
  if (isNew)
    found.words.push(
      ...newMessages(messages, isInput)
        .filter(isFromPerson)
        .map(({ text }) => text),
    );
  return found;
}

/** Reads the messages after a turn of the model. */
export function readTurn(messages: readonly BaseMessage[]): Conversation {
  const [turn, found] = [lastTurn(messages), readHistory(messages, { ownsSummaries: true })];
  for (const { name, id } of callsOf(turn)) found.addCall(name, id);
  found.answers.push(turn.text);
  return found;
}

/**
 * Returns the names of the provider's own tools in a tool that is given as a plain object.
 *
 * OpenAI and Anthropic write these with a `type`, and Google with the tool's name as the key. The schema of an
 * ordinary function has none: the agent runs its calls, and the guard checks them.
 */
export function builtInNames(tool: Record<string, unknown>): string[] {
  const { type, name } = tool;
  if (typeof type === "string") {
    // A tool search only finds tools of the agent's own.
    return /^(function|custom|object|tool_search.*)$/.test(type) ? [] : [typeof name === "string" ? name : type];
  }
  const isFunction = ["name", "title", "toolSpec", "functionDeclarations", "cachePoint"].some((key) => key in tool);
  return isFunction ? [] : Object.keys(tool);
}

function decisionOf(given: unknown, entry: Entry): Decision | undefined {
  if (!isPlainObject(given)) return undefined;
  const { type, message, editedAction: edited } = given;
  if (type === "approve") return { approves: true };
  if (type === "reject") return { approves: false, reason: typeof message === "string" ? message : undefined };
  if (type !== "edit" || !isPlainObject(edited) || !isPlainObject(edited.args)) return undefined;
  // An edit may change only the arguments. Naming another tool rejects the call.
  return { approves: (edited.name ?? entry.tool) === entry.tool, edit: edited.args };
}

function readHistory(messages: readonly BaseMessage[], { ownsSummaries }: { ownsSummaries: boolean }): Conversation {
  const [found, tools] = [new Conversation(), new Map<string | undefined, string | undefined>()];
  for (const message of messages) {
    if (AIMessage.isInstance(message)) {
      for (const { id, name } of callsOf(message)) tools.set(id, name);
      const providersResults = message.contentBlocks.filter(({ type }) => type === "server_tool_call_result");
      for (const block of providersResults) found.addOutsideText(excerptOf(block));
    } else if (ToolMessage.isInstance(message)) {
      found.addResult(tools.get(message.tool_call_id) ?? message.name, message.tool_call_id, message.content);
    } else if (HumanMessage.isInstance(message) && "lc_source" in message.additional_kwargs) {
      // A summary from another run may repeat what that run has read.
      if (ownsSummaries) found.own.push(excerptOf(message.content));
      else found.addOutsideText(excerptOf(message.content));
    }
  }
  return found;
}

function callsOf(turn: AIMessage): { name?: string; id?: string }[] {
  return [...(turn.tool_calls ?? []), ...(turn.invalid_tool_calls ?? [])];
}

/** Middleware marks what it adds with `lc_source`, and agents sign their reports with a `name`. */
function isFromPerson(message: BaseMessage): boolean {
  return HumanMessage.isInstance(message) && !message.name && !("lc_source" in message.additional_kwargs);
}

/** A checkpoint cannot hold a bigint, so the person is shown its digits as text. */
function withoutBigints(args: unknown): unknown {
  return JSON.parse(JSON.stringify(args, (_, value: unknown) => (typeof value === "bigint" ? String(value) : value)));
}
