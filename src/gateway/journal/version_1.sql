-- The tables of version 1, for SQLite and Postgres alike. Do not edit them: see migrations.rs.
-- A `record` is JSON, in a form that records.rs defines.

CREATE TABLE runs (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE actions (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL,
    digest TEXT NOT NULL,
    state TEXT NOT NULL,
    is_open BIGINT NOT NULL,
    record TEXT NOT NULL
);
-- Only open actions are indexed, so finished ones slow nothing down.
CREATE INDEX open_by_family ON actions (family, state) WHERE is_open = 1;
CREATE INDEX open_by_digest ON actions (digest) WHERE is_open = 1;

-- Arguments and results. `part` is call, edit or result.
CREATE TABLE payloads (action TEXT NOT NULL, part TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (action, part));

-- The rows of the typed tables of tables.rs: keys, rejections, the guards' state and checkpoints.
CREATE TABLE marks (holder TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (holder, name)) WITHOUT ROWID;

-- These three are separate tables, so that an agent's Postgres login can be given fewer rights on them.
CREATE TABLE approvals (action TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE grants (id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE pauses (actor TEXT NOT NULL);

CREATE TABLE receipts (seq INTEGER PRIMARY KEY, run TEXT NOT NULL, header TEXT NOT NULL, hash TEXT NOT NULL, body TEXT);
CREATE INDEX receipts_by_run ON receipts (run, seq);
