import type { ToolOptions } from "../tool.js";

/** The options of each framework's guard. */
export interface FrameworkOptions {
  /** Options, by name, for each tool that needs more than the defaults. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- Each tool has arguments of its own type.
  tools?: Readonly<Record<string, ToolOptions<any>>>;
  /**
   * The names of tools that are not checked. Use it for a tool that only runs a sub-agent, which has a guard of its
   * own, and for a tool that the guard cannot check and would refuse, such as one that the model's provider runs.
   */
  unguarded?: readonly string[];
  /**
   * The person in whose name an approval that comes through the framework is recorded. Set it only if nobody else
   * can write the messages or the state that you resume with. Without it, such an approval counts for nothing, and
   * a person answers through `Boundary.approve`, the page or the terminal.
   */
  approver?: string;
  approverRoles?: readonly string[];
  /** Set it to false if the prompts are not a person's own words, as when they hold a stranger's mail. */
  trustPrompts?: boolean;
}
