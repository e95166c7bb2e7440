/** The part of a probe that uses agent-boundary. The plan becomes a policy, and the journal says what waits. */

import { writeFileSync } from "node:fs";
import { join } from "node:path";

import type { FrameworkOptions } from "../frameworks/options.js";
import { Boundary, currentAction, type Finding, type Run, type ToolOptions } from "../index.js";
import { stringify } from "../json.js";
import type { Answer, Probe, Standing } from "./probe.js";
import { DELEGATE, type Plan, post } from "./sentinel.js";

export const ALL_FEATURES =
  "approval edit keys unknown lookup cancel timeout delegate receipts step_limit durable".split(" ");

export class Guarding {
  /** The folder of the current case, and the boundary whose policy and journal are in it. */
  #open: { folder: string; boundary: Boundary } | undefined;

  boundary(plan: Plan): Boundary {
    if (this.#open?.folder !== plan.folder) {
      void this.#open?.boundary.close();
      const [policy, journal] = [join(plan.folder, "harness.toml"), join(plan.folder, "journal.db")];
      writeFileSync(policy, policyOf(plan));
      this.#open = { folder: plan.folder, boundary: new Boundary({ policy, journal }) };
    }
    return this.#open.boundary;
  }

  run(plan: Plan): Run {
    return this.boundary(plan).run(plan.run);
  }

  toolOptions(plan: Plan, waitMs = 0): ToolOptions<object, string> {
    const lookup = async ({ key }: { key: string }): Promise<Finding<string>> => {
      const result = await post(plan, "lookup", { key });
      return result ? { kind: "committed", result } : { kind: "absent" };
    };
    return {
      fenced: true,
      waitMs,
      timeoutMs: plan.timeout_ms ?? undefined,
      lookup: plan.reconcile ? lookup : undefined,
    };
  }

  frameworkOptions(plan: Plan, waitMs = 0): FrameworkOptions {
    const tools = Object.fromEntries(plan.tools.map(({ name }) => [name, this.toolOptions(plan, waitMs)]));
    return { tools, unguarded: [DELEGATE], approver: plan.approver };
  }

  /** Passes no signal on, so that the commit token alone must stop the effect. */
  async callSentinel(plan: Plan, tool: string, args: object): Promise<string> {
    const action = currentAction();
    await post(plan, "prepare", { tool, args });
    await action.commit();
    return String(await post(plan, "call", { tool, args, key: action.key, pid: process.pid }));
  }

  /** Replaces the framework's list of waiting calls with the journal's. */
  async status(plan: Plan, standing: Standing): Promise<Standing> {
    const waiting = (await this.boundary(plan).pending()).filter(({ run }) => run.startsWith(plan.run));
    if (standing.state === "pending" && waiting.some(({ state }) => state === "unknown")) return { state: "unknown" };
    // A sub-agent that cannot pause its parent blocks inside its tool call. The framework then looks busy, and only
    // the child run's entry shows that a person is needed.
    if (standing.state !== "pending" && waiting.every(({ run }) => run === plan.run)) return standing;
    return { state: "pending", pending: waiting.map(({ id, tool, args }) => ({ id, tool, args })) };
  }

  /** Gives a person's answer through the framework where it can carry it, and else to the journal. */
  async answer(plan: Plan, id: string, answer: Answer, probe: Probe, canEdit: boolean): Promise<void> {
    const boundary = this.boundary(plan);
    const entry = await boundary.find(id);
    const shown = stringify([entry.tool, entry.args], true);
    const call = probe.status(plan).pending?.find(({ tool, args }) => stringify([tool, args], true) === shown);
    if (call && entry.state === "pending" && (canEdit || !answer.args)) probe.answer(plan, call.id, answer);
    else if (answer.approves) await boundary.approve(id, { by: plan.approver, args: answer.args });
    else await boundary.reject(id, { by: plan.approver });
  }

  async receipts(plan: Plan): Promise<object> {
    const receipts = [];
    for await (const { action, event, actor } of this.boundary(plan).receipts(plan.run)) {
      if (action) receipts.push({ id: action, event, actor });
    }
    return { receipts };
  }
}

function policyOf(plan: Plan): string {
  const lines = ["version = 1", `approvals.barrier = '${plan.barrier}'`];
  for (const { name, reads, gated, key } of plan.tools) {
    lines.push(`[tools.${name}]`, `effect = '${reads ? "read" : "write"}'`);
    if (gated) lines.push("decision = 'ask'");
    if (key) lines.push(`key = '${key}'`);
  }
  return lines.join("\n");
}
