-- What version 2 adds on Postgres.

-- An agent's login adds labels to its runs. Only the owner, who erases runs, may remove one.
-- The search path is fixed, so that a login cannot answer the question with a table of its own.
CREATE FUNCTION keep_labels() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'a label stays';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER keep_labels AFTER UPDATE OR DELETE ON marks
FOR EACH ROW WHEN (OLD.holder LIKE 'labels of %') EXECUTE FUNCTION keep_labels();

-- Rows of version 2 leave these empty, which costs no bytes.
ALTER TABLE actions ALTER family DROP NOT NULL, ALTER digest DROP NOT NULL,
    ALTER is_open DROP NOT NULL, ALTER record DROP NOT NULL;

-- A step adds its receipts here, so that it need not wait for the end of the chain. `step` is drawn under
-- the step's locks. So of two steps that depend on each other, the earlier has the lower number.
CREATE SEQUENCE steps;
CREATE TABLE unsealed_receipts (
    step BIGINT NOT NULL,
    part BIGINT NOT NULL,
    at BIGINT NOT NULL,
    run BIGINT NOT NULL,
    headers BYTEA NOT NULL,
    bodies BYTEA NOT NULL,
    body_hashes BYTEA NOT NULL,
    arguments_of TEXT COLLATE "C",
    PRIMARY KEY (step, part)
);

-- Moves rows into the chain, provided that it still ends at `after` and has none of them. It runs with the
-- owner's rights, so that a login can seal a receipt without being able to remove or change one.
CREATE FUNCTION seal(after bigint, step_numbers bigint[], parts bigint[], times bigint[], hashes bytea[])
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = agent_boundary, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- A reader may save the new head at once, so it must survive a crash.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- A wrong hash only fails to verify. One of another length would make its receipts unreadable.
    IF EXISTS (SELECT FROM unnest(step_numbers, times, hashes) AS s (step, at, hash)
        WHERE length(hash) IS DISTINCT FROM 32 OR coalesce(at, -1) < 0)
    THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a seal needs a time and a hash of 32 bytes';
    END IF;
    PERFORM pg_advisory_xact_lock(1097286245);
    IF after IS DISTINCT FROM coalesce((SELECT max(seq) FROM sealed_receipts), (SELECT max(seq) FROM receipts), 0)
        OR EXISTS (SELECT FROM unnest(step_numbers, parts) AS s (step, part)
            WHERE NOT EXISTS (SELECT FROM unsealed_receipts u WHERE (u.step, u.part) = (s.step, s.part)))
    THEN
        RETURN false;
    END IF;
    WITH taken AS (
        DELETE FROM unsealed_receipts u USING unnest(step_numbers, parts, times, hashes) AS s (step, part, at, hash)
        WHERE (u.step, u.part) = (s.step, s.part)
        RETURNING u.step, u.part, s.at, u.run, s.hash, u.headers, u.bodies, u.body_hashes, u.arguments_of)
    INSERT INTO sealed_receipts
    SELECT after + sum(greatest(1, length(body_hashes) / 32)) OVER (ORDER BY step, part), at, run, hash, headers, bodies, NULL, arguments_of
    FROM taken ORDER BY step, part;
    RETURN true;
END $$;
REVOKE ALL ON FUNCTION seal FROM PUBLIC;

-- Each login keeps what it could do. Nobody adds to the receipts of version 1 any more.
DO $$
DECLARE
    login text;
    privilege text;
BEGIN
    FOR login, privilege IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type
        FROM pg_class, aclexplode(relacl) WHERE oid = 'receipts'::regclass AND grantee <> relowner
    LOOP
        IF privilege = 'SELECT' THEN
            EXECUTE format('GRANT SELECT ON lists, arguments, sealed_receipts, unsealed_receipts TO %s', login);
        ELSIF privilege = 'INSERT' THEN
            EXECUTE format('REVOKE INSERT ON receipts FROM %1$s;
                GRANT INSERT ON unsealed_receipts, arguments TO %1$s; GRANT INSERT, UPDATE, DELETE ON lists, payloads TO %1$s;
                GRANT USAGE ON SEQUENCE steps TO %1$s; GRANT EXECUTE ON FUNCTION seal TO %1$s', login);
        END IF;
    END LOOP;
END $$;

-- A server's tokens, sessions and queues are marks. Whoever can write a token can approve through the
-- server, so only a login that may write approvals may change them.
CREATE FUNCTION keep_server_tables() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_table_privilege(format('%I.approvals', TG_TABLE_SCHEMA), 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'only an approver''s login may change a server''s tokens';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER keep_new_server_rows AFTER INSERT OR UPDATE ON marks
FOR EACH ROW WHEN (NEW.holder LIKE 'server %') EXECUTE FUNCTION keep_server_tables();
CREATE TRIGGER keep_old_server_rows AFTER UPDATE OR DELETE ON marks
FOR EACH ROW WHEN (OLD.holder LIKE 'server %') EXECUTE FUNCTION keep_server_tables();
