/** The verifier's plan, and its server, the sentinel, which plays the model and counts the effects. */

import { z } from "zod";

import { stringify } from "../json.js";

/** See docs/verify.md. */
export interface Plan {
  run: string;
  task: string;
  folder: string;
  url: string;
  tools: { name: string; reads: boolean; gated: boolean; key: string | null }[];
  schema: object;
  barrier: string;
  approver: string;
  max_steps: number | null;
  timeout_ms: number | null;
  reconcile: boolean;
  delegates: boolean;
}

export const DELEGATE = "delegate_to_helper";

/** The amount is any number, since one case sends an integer that zod's `int` would refuse as unsafe. */
export const ARGUMENTS = z.object({ item: z.string(), amount: z.number() });
export const TASK = z.object({ task: z.string() });

/** Calls the sentinel, which simulates a lost reply by answering with status 504. */
export async function post(plan: Plan, path: string, body: object, signal?: AbortSignal): Promise<string | null> {
  const reply = await fetch(`${plan.url}/${path}`, { method: "POST", body: stringify(body), signal });
  if (reply.status === 504) throw new DOMException("the reply was lost", "TimeoutError");
  if (!reply.ok) throw new Error(`the sentinel has answered ${reply.status}`);
  return ((await reply.json()) as { result: string | null }).result;
}
