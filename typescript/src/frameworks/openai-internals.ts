/** Two things for which the OpenAI Agents SDK has no public way. If a new release breaks the guard, look here first. */

import { withCustomSpan } from "@openai/agents";
import type { FunctionTool, RunContext, RunToolApprovalItem } from "@openai/agents";

import type { Decision } from "./wrapper.js";

type Details = Parameters<FunctionTool["invoke"]>[2];

/** A tool's error that its `errorFunction` has already turned into `output`, the text for the model. */
export class HandledError extends Error {
  /** `text` is all that is left of the error, as in `TypeError: fetch failed`. */
  constructor(
    text: string,
    readonly output: unknown = text,
  ) {
    const [, name = "Error", message = text] = /^(\w+): (.*)$/s.exec(text) ?? [];
    super(message);
    this.name = name;
  }

  /** The engine masks this text, so it must be what the model would read. */
  override toString(): string {
    return typeof this.output === "string" ? this.output : JSON.stringify(this.output);
  }
}

/**
 * Runs a tool, and throws if it fails.
 *
 * The SDK turns a tool's error into an ordinary result, which the journal would record as a success. The only sign
 * is that it sets the error on the current span, also if tracing is off. So the tool runs in a span that listens.
 */
export function invokeOrThrow(
  tool: FunctionTool,
  context: RunContext,
  input: string,
  details: Details,
  signal: AbortSignal,
): Promise<unknown> {
  // The SDK keeps some of its details in properties that a spread would not copy.
  const withSignal = Object.create(details ?? null, { signal: { value: signal, enumerable: true } }) as Details;
  return withCustomSpan(
    async (span) => {
      let failure: string | undefined;
      const setError = span.setError.bind(span);
      span.setError = (error) => {
        failure = String(error.data?.error ?? error.message);
        setError(error);
      };
      const output = await tool.invoke(context, input, withSignal);
      if (failure !== undefined) throw new HandledError(failure, output);
      return output;
    },
    { data: { name: "agent-boundary" } },
  );
}

/** A state's answers about one tool of one agent: `true` for all calls, or else the calls' ids. */
interface ApprovalRecord {
  approved: boolean | string[];
  rejected: boolean | string[];
  messages?: Record<string, string>;
  stickyRejectMessage?: string;
}

interface ContextInternals {
  _toJSONForRunState(agents: Map<unknown, string>): {
    functionApprovals?: { approvals: Record<string, ApprovalRecord> }[];
  };
}

/**
 * Returns the state's answer to an interruption. An approval is also taken out of the state, as is an
 * `alwaysApprove`. With either, the SDK would go to the tool without asking, and could no longer pause.
 */
export function takeDecision(
  state: { _context: unknown },
  item: RunToolApprovalItem,
  id: string,
): Decision | undefined {
  const saved = (state._context as ContextInternals)._toJSONForRunState(new Map([[item.agent, "agent"]]));
  // These are the state's own records, and not copies.
  const record = saved.functionApprovals?.[0]?.approvals[item.toJSON().functionToolStateKey ?? ""];
  if (!record) return undefined;
  const covers = (calls: boolean | string[]): boolean => (Array.isArray(calls) ? calls.includes(id) : calls);
  const approves = covers(record.approved);
  record.approved = Array.isArray(record.approved) ? record.approved.filter((other) => other !== id) : [];
  if (covers(record.rejected)) return { approves: false, reason: record.messages?.[id] ?? record.stickyRejectMessage };
  return approves ? { approves } : undefined;
}
