-- What version 2 adds, for SQLite and Postgres alike. No row of version 1 is rewritten.

-- An action that version 2 has written is in `packed`, and has nothing in `family`, `digest`, `is_open`
-- or `record`. database/stored_action.rs has the form.
ALTER TABLE actions ADD COLUMN packed BLOB;

-- The open actions, by the lists of lists.rs.
CREATE TABLE lists (list TEXT NOT NULL, action TEXT NOT NULL, PRIMARY KEY (list, action)) WITHOUT ROWID;

-- Long arguments, for both an action and its `requested` receipt. They go when that receipt does.
CREATE TABLE arguments (action TEXT PRIMARY KEY, body TEXT NOT NULL);

-- The chain goes on here from the table `receipts`. database/stored_receipts.rs has the form.
CREATE TABLE sealed_receipts (
    seq INTEGER PRIMARY KEY,
    at BIGINT NOT NULL,
    run BIGINT NOT NULL,
    hash BLOB NOT NULL,
    headers BLOB NOT NULL,
    bodies BLOB,
    body_hashes BLOB,
    arguments_of TEXT
);
-- Postgres stores equal entries once, so the index holds the receipts' numbers only roughly.
CREATE INDEX sealed_by_run ON sealed_receipts (run, (seq >> 12));

-- Whose writes are paused. It is empty for the pause that holds every tenant.
ALTER TABLE pauses ADD COLUMN whose TEXT NOT NULL DEFAULT '';
