// A project with a real journal, real agents' front ends, and `harness ui`. HARNESS names the program.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const here = import.meta.dirname;
const harness = path.resolve(process.env.HARNESS ?? path.join(here, "../../../target/debug/harness"));

export const POLICY = `version = 1
presets = ["filesystem", "codex"]
paths = { write = ["."], deny = [".env"] }
commands = { allow = ["cargo test"], ask = ["git push"], deny = ["git push --force"] }
approvals.barrier = "per-action"
tools.write_file.decision = "ask"
tools.append_file = { decision = "ask", writes = "path" }
tools.refund.decision = "ask"
tools.log_in = { decision = "ask", secret = "password" }
tools.wire = { decision = "ask", approver = "manager" }
tools.drop_table.decision = "deny"
`;

export class Shop {
  /** Everything that this starts is ended after the test `t`. */
  constructor(t, policy = POLICY) {
    this.top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "shop-")));
    this.folder = path.join(this.top, "shop");
    fs.mkdirSync(this.folder);
    const env = { PATH: process.env.PATH, HOME: this.top, USER: "me", HARNESS_JOURNAL: path.join(this.top, "journal.db") };
    this.place = { cwd: this.folder, env, encoding: "utf8", maxBuffer: Infinity };
    this.endings = [];
    this.write("harness.toml", policy);
    t.after(async () => {
      for (const end of this.endings.reverse()) await end();
      fs.rmSync(this.top, { recursive: true, maxRetries: 5 });
    });
  }

  at(name) {
    return path.join(this.folder, name);
  }

  write(name, content) {
    fs.writeFileSync(this.at(name), content);
  }

  read(name) {
    return fs.existsSync(this.at(name)) ? fs.readFileSync(this.at(name), "utf8") : null;
  }

  /** Runs a command, and returns its lines of JSON. */
  run(...words) {
    return execFileSync(harness, [...words, "--json"], this.place).split("\n").filter(Boolean).map(JSON.parse);
  }

  /** The journal's receipts with this event. They are the witness of what the page has done. */
  receipts(event) {
    return this.run("log").filter((receipt) => receipt.event === event);
  }

  start(...words) {
    const child = spawn(harness, words, { ...this.place, stdio: ["pipe", "pipe", "ignore"] });
    const ended = once(child, "exit");
    this.endings.push(() => child.kill("SIGKILL") && ended);
    return { child, lines: readline.createInterface(child.stdout), ended };
  }

  /** Starts the page's server. Its `url` is null if it has ended instead. */
  async ui(...options) {
    const { child, lines, ended } = this.start("ui", "--json", ...options);
    const url = await Promise.race([once(lines, "line").then(([line]) => JSON.parse(line).url), ended.then(() => null)]);
    return { child, url };
  }

  /** Sends a call to Codex's hook, and returns the exit status: 0 if it may run. */
  hook(command, session = "release") {
    const input = JSON.stringify({ session_id: session, cwd: this.folder, tool_name: "Bash", tool_input: { command } });
    return spawnSync(harness, ["hook", "codex"], { ...this.place, input }).status;
  }

  /** An MCP client of the real filesystem server, behind the proxy. */
  async proxy() {
    const client = new Client({ name: "test", version: "1" });
    const server = path.join(here, "../node_modules/.bin/mcp-server-filesystem");
    const args = ["mcp", "--run", "tidy-up", "--", server, this.folder];
    const transport = new StdioClientTransport({ command: harness, args, stderr: "ignore", ...this.place });
    await client.connect(transport);
    this.endings.push(() => client.close());
    const call = (name, given) => client.callTool({ name, arguments: given }).catch((error) => ({ error }));
    return { call, pid: transport.pid };
  }

  agent(...options) {
    return new Agent(this, this.start("serve", ...options));
  }
}

/** A program that talks to `harness serve`. */
class Agent {
  #waiting = new Map();
  #sent = 0;

  constructor(shop, { child, lines }) {
    [this.shop, this.child] = [shop, child];
    lines.on("line", (line) => this.#waiting.get(JSON.parse(line).id)(JSON.parse(line)));
  }

  request(op, keys) {
    const id = ++this.#sent;
    this.child.stdin.write(`${JSON.stringify({ id, op, ...keys })}\n`);
    return new Promise((resolve) => this.#waiting.set(id, resolve));
  }

  /** Submits calls of one tool, and returns their ids. `run` is a name, or the protocol's object. */
  async submit(run, name, listOfArgs, more = {}) {
    const calls = listOfArgs.map((args, at) => ({ name, args, cwd: this.shop.folder, step: `${this.#sent}-${at}`, ...more }));
    const { ok, error } = await this.request("submit", { run: run.name ? run : { name: run }, calls });
    if (error) throw new Error(error.message);
    return ok.map((entry) => entry.id);
  }

  async ask(run, name, args, more) {
    return (await this.submit(run, name, [args], more))[0];
  }

  /** Answers as another person. */
  answer(op, action) {
    return this.request(op, { action, by: { name: "colleague" } });
  }
}
