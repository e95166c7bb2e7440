/**
 * Serves as an adapter of `harness verify`, for the plain client or for one framework.
 *
 *     harness verify -- node typescript/dist/probes/main.js client|ai|openai-agents|langchain [--wrapped]
 */

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { parse, stringify } from "../json.js";
import { ALL_FEATURES, Guarding } from "./guarded.js";
import type { Probe } from "./probe.js";
import type { Plan } from "./sentinel.js";

interface Request {
  op: string;
  plan: Plan;
  id: string;
  args?: object | null;
}

/** Each probe's name, and the package whose version it reports. */
const PACKAGES: Record<string, string> = {
  client: "..",
  ai: "ai",
  "openai-agents": "@openai/agents",
  langchain: "langchain",
};

const [name = "", option] = process.argv.slice(2);
if (!(name in PACKAGES)) throw new Error(`name one of ${Object.keys(PACKAGES).join(", ")}`);
Object.assign(process.env, { OPENAI_AGENTS_DISABLE_TRACING: "1", LANGSMITH_TRACING: "false" });
// Whatever a framework prints goes to stderr, so that the verifier cannot mistake it for a reply.
console.log = console.info = console.error;

const guarding = option === "--wrapped" || name === "client" ? new Guarding() : undefined;
const { default: Chosen } = (await import(`./${name}.js`)) as { default: new (guarding?: Guarding) => Probe };
const probe = new Chosen(guarding);

async function handle({ op, plan, id, args }: Request): Promise<unknown> {
  const answer = { approves: op === "approve", args: args ?? undefined };
  switch (op) {
    case "describe": {
      const manifest = new URL(`../../node_modules/${PACKAGES[name]}/package.json`, import.meta.url);
      const { name: packageName, version } = JSON.parse(readFileSync(manifest, "utf8")) as Record<string, string>;
      return { name: packageName, version, supports: guarding ? ALL_FEATURES : probe.features };
    }
    case "run":
      return probe.start(plan);
    case "resume":
      return probe.resume(plan);
    case "status":
      return guarding ? guarding.status(plan, probe.status(plan)) : probe.status(plan);
    case "approve":
    case "reject":
      if (!guarding) return probe.answer(plan, id, answer);
      return guarding.answer(plan, id, answer, probe, probe.features.includes("edit"));
    case "cancel":
      // A guarded run is cancelled in the journal only, so that the commit token alone must stop the effect.
      return void (await (guarding?.boundary(plan).cancel(plan.run, { by: plan.approver }) ?? probe.cancel(plan)));
    default:
      return guarding?.receipts(plan);
  }
}

for await (const line of createInterface(process.stdin)) {
  const reply = await handle(parse(line) as Request).catch((error: unknown) => ({ error: String(error) }));
  process.stdout.write(`${stringify(reply ?? {})}\n`);
}
// A tool may still be waiting for the sentinel.
process.exit(0);
