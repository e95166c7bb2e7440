-- Version 1, for SQLite and Postgres alike. A `record` is JSON; see lifecycle/records.rs.

CREATE TABLE runs (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE actions (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL,
    digest TEXT NOT NULL,
    state TEXT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL
);
-- Finished actions are in neither index, so they slow nothing down.
CREATE INDEX open_by_family ON actions (family, state) WHERE is_open = 1;
CREATE INDEX open_by_digest ON actions (digest) WHERE is_open = 1;

-- Arguments and results. `part` is call, edit or result.
CREATE TABLE payloads (action TEXT NOT NULL, part TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (action, part));

-- Keys, rejections, counts and sums, and what a supervised loop puts away.
CREATE TABLE marks (holder TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (holder, name)) WITHOUT ROWID;

-- These three are apart so that an agent's login can be kept from changing them.
CREATE TABLE approvals (action TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE grants (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE pauses (actor TEXT NOT NULL);

CREATE TABLE receipts (seq INTEGER PRIMARY KEY, run TEXT NOT NULL, header TEXT NOT NULL, hash TEXT NOT NULL, body TEXT);
CREATE INDEX receipts_by_run ON receipts (run, seq);
