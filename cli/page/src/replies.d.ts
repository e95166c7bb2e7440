// What the routes under /api return. The server has spelled out the hidden characters in every text but
// those that are marked as raw, which are only for addresses and requests. Times are milliseconds since 1970.

/** A text in parts, of which every second is one spelled-out hidden character. */
export type Marked = string[];

export interface Heading {
  id: string;
  revision: string;
  state: string;
  tool: string;
  gist: string;
  /** The run's name and its tenant, for display. */
  run: string;
  /** Raw. */
  run_id: string;
  /** Raw. */
  tenant?: string;
  rules: string[];
  at: number;
}

export interface Argument {
  name: string;
  value: Marked;
  is_text: boolean;
  lines: number;
}

/** What a call, or an edit of it, would do. */
export interface Proposal {
  arguments: Argument[];
  diff: { caption: string; lines: [sign: string, text: Marked][] } | null;
  warnings: string[];
  asks: [rule: string, reason: string][];
}

export interface Origin {
  argument: string;
  value: Marked;
  call: string | null;
  excerpt: [before: Marked, value: Marked, after: Marked] | null;
}

export interface Card extends Proposal {
  heading: Heading;
  digest: string;
  requester: string;
  cwd: string | null;
  reason: string;
  origins: Origin[];
  links: [link: string, target: string][];
  /** The arguments as JSON text. */
  editable: string;
  is_edited: boolean;
  grantable: string | null;
  expires: number | null;
  may_not_answer: string | null;
  /** How many different people must approve, and who has so far. */
  approvals: number;
  approved_by: string[];
  /** Empty while the call is pending. */
  receipts: Receipt[];
}

export interface EditPreview extends Proposal {
  stamp: string | null;
  gaps: string[];
}

export interface Receipt {
  seq: number;
  at: number;
  event: string;
  action: string | null;
  tool: string | null;
  actor: string | null;
  rule: string | null;
  reason: string;
  gist: string | null;
  observed: string | null;
  policy: string;
  /** Raw. */
  child: string | null;
}

export interface ActionRecord {
  state: string;
  requester: string;
  cwd: string | null;
  is_erased: boolean;
  receipts: Receipt[];
  arguments: Argument[];
  edit: Argument[] | null;
  result: Argument | null;
  labels: string[];
  origins: Marked[];
  files: { path: string; change: string; diff: Marked | null; is_only_listed: boolean }[] | null;
  files_problem: string | null;
}

export interface Grant {
  id: string;
  covers: string;
  for_tenant: string;
  run: string | null;
  until: string;
  approver: string;
  requester: string;
  scope: string;
}

export interface Overview {
  /** Null if nothing has changed. `rows` has only the new and the changed ones. */
  inbox: { version: number; ids: string[]; rows: Heading[] } | null;
  grants: Grant[];
  /** The number of the latest receipt that the server has read. */
  seq: number;
  is_behind: boolean;
  paused_by: string | null;
  all_paused_by: string | null;
  paused_tenants: string[];
  observing: { text: string; is_loud: boolean } | null;
  person: string;
  for_tenant: string;
  /** Raw. The tenant in which a run's name is meant, unless another is named. */
  tenant: string;
  journal: string;
  missing: string | null;
  is_on_server: boolean;
  is_viewer: boolean;
}

export interface Run {
  /** Raw. */
  id: string;
  /** Raw. */
  tenant?: string;
  name: string;
  counts: { at: number; calls: number; refused: number; observed: number; cancelled: boolean };
}

export interface Objection {
  seq: number;
  at: number;
  action: string | null;
  rule: string;
  tool: string | null;
  reason: string;
  observed: string | null;
  run: string;
  /** Raw. */
  run_id: string;
  /** Raw. */
  tenant: string;
}

export interface Objections {
  total: number;
  entries: Objection[];
  rules: { id: string; count: number }[];
  runs: { id: string; tenant: string; name: string }[];
}

/** The reply of each route, by its name. */
export interface Replies {
  overview: Overview;
  search: string[];
  card: Card | null;
  runs: { total: number; runs: Run[] };
  timeline: Receipt[];
  record: ActionRecord;
  objections: Objections;
  edit: EditPreview;
  answer: { too_late: number };
}
