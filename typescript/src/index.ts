/**
 * Rules for an AI agent's tool calls. Start with {@link Boundary}.
 *
 * The engine, which is the program `harness serve`, makes every decision. The tools run in your process.
 * For a framework, see `agent-boundary/ai`, `agent-boundary/openai-agents` and `agent-boundary/langchain`.
 *
 * @module
 */

export { type Action, currentAction } from "./action.js";
export { type Answer, Boundary, type BoundaryOptions } from "./boundary.js";
export { BoundaryError, isRefusal, type Refusal, type RefusalKind } from "./errors.js";
export type { Guarded, GuardOptions, PositionalGuardOptions } from "./guard.js";
export type { Entry, Finding, Origin, Receipt } from "./records.js";
export type { Run, RunOptions, TurnCall } from "./run.js";
export type { ToolOptions } from "./tool.js";
