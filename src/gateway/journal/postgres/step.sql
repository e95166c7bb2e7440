-- The server's side of database/optimistic.rs: lock, check, write. These functions know rows by the
-- kinds of database/address.rs, and nothing of what the rows mean. They run with their caller's rights.

CREATE FUNCTION clock() RETURNS bigint LANGUAGE sql
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000)::bigint $$;

-- One row of a group, in the form that `split_group` reads.
CREATE FUNCTION entry(name text, value text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT int4send(length(convert_to(name, 'UTF8'))) || convert_to(name, 'UTF8')
        || int4send(length(convert_to(value, 'UTF8'))) || convert_to(value, 'UTF8')
$$;

-- The reads that an ordinary call does not make. This is STABLE, so it sees the snapshot of its caller.
CREATE FUNCTION rare_answer(kind text, one text, two text, moment bigint) RETURNS bytea LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE kind
    WHEN 'Marks' THEN RETURN (SELECT string_agg(entry(name, value), '' ORDER BY name) FROM marks WHERE holder = one);
    WHEN 'Payload' THEN RETURN (SELECT convert_to(body, 'UTF8') FROM payloads WHERE action = one AND part = two);
    WHEN 'Arguments' THEN RETURN (SELECT convert_to(body, 'UTF8') FROM arguments WHERE action = one);
    WHEN 'Approval' THEN RETURN (SELECT convert_to(record, 'UTF8') FROM approvals WHERE action = one);
    WHEN 'Grants' THEN RETURN (SELECT string_agg(entry(id, record), '' ORDER BY id) FROM grants);
    WHEN 'RunsBelow' THEN RETURN (
        SELECT string_agg(entry(name, ''), '' ORDER BY name) FROM runs WHERE name >= one || '/' AND name < one || '0');
    WHEN 'Gone' THEN RETURN (
        SELECT ''::bytea WHERE NOT EXISTS (SELECT FROM owners WHERE name = one AND alive_until > moment));
    END CASE;
END $$;

-- Stores a value, or without one removes its row. A step changes several lists, and does that itself.
CREATE FUNCTION put(kind text, one text, two text, bytes bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    words text := CASE WHEN kind NOT IN ('Action', 'ErasedBodies') THEN convert_from(bytes, 'UTF8') END;
    line_end int;
BEGIN
    CASE (CASE WHEN bytes IS NULL THEN 'no ' || kind ELSE kind END)
    WHEN 'Action' THEN
        line_end := position('\x0a'::bytea IN bytes);
        INSERT INTO actions (id, state, packed)
        VALUES (one, convert_from(substr(bytes, 1, line_end - 1), 'UTF8'), substr(bytes, line_end + 1))
        ON CONFLICT (id) DO UPDATE SET state = excluded.state, packed = excluded.packed,
            family = NULL, digest = NULL, is_open = NULL, record = NULL;
    WHEN 'Run' THEN INSERT INTO runs VALUES (one, words) ON CONFLICT (name) DO UPDATE SET record = words;
    WHEN 'Mark' THEN INSERT INTO marks VALUES (one, two, words) ON CONFLICT (holder, name) DO UPDATE SET value = words;
    WHEN 'no Mark' THEN DELETE FROM marks WHERE holder = one AND name = two;
    WHEN 'no Action' THEN DELETE FROM actions WHERE id = one;
    WHEN 'Payload' THEN
        INSERT INTO payloads VALUES (one, two, words) ON CONFLICT (action, part) DO UPDATE SET body = words;
    WHEN 'no Payload' THEN DELETE FROM payloads WHERE action = one AND part = two;
    WHEN 'Arguments' THEN INSERT INTO arguments VALUES (one, words);
    WHEN 'no Arguments' THEN DELETE FROM arguments WHERE action = one;
    WHEN 'Approval' THEN INSERT INTO approvals VALUES (one, words) ON CONFLICT (action) DO UPDATE SET record = words;
    WHEN 'no Approval' THEN DELETE FROM approvals WHERE action = one;
    WHEN 'Grant' THEN INSERT INTO grants VALUES (two, words) ON CONFLICT (id) DO UPDATE SET record = words;
    WHEN 'no Grant' THEN DELETE FROM grants WHERE id = two;
    WHEN 'Pause' THEN INSERT INTO pauses (whose, actor) VALUES (two, words);
    WHEN 'no Pause' THEN DELETE FROM pauses WHERE whose = two;
    WHEN 'ErasedBodies' THEN
        UPDATE sealed_receipts SET bodies = NULL, arguments_of = NULL, body_hashes = bytes WHERE seq = one::bigint;
    WHEN 'no OldBody' THEN UPDATE receipts SET body = NULL WHERE seq = one::bigint;
    WHEN 'no ReceiptsUntil' THEN
        DELETE FROM receipts WHERE seq <= one::bigint;
        DELETE FROM sealed_receipts WHERE seq <= one::bigint;
    END CASE;
    RETURN true;
END $$;

-- Keeps a process alive for this many more milliseconds, or with 0 ends it. A dead process is remembered
-- for as long as it has orphans.
CREATE FUNCTION renew(process text, lease bigint) RETURNS boolean LANGUAGE plpgsql
SET search_path = agent_boundary, pg_temp AS $$
BEGIN
    UPDATE owners SET alive_until = clock() + lease WHERE name = process;
    IF NOT FOUND OR lease = 0 THEN
        INSERT INTO owners VALUES (process, clock() + lease) ON CONFLICT DO NOTHING;
        DELETE FROM owners WHERE name IN (
            SELECT name FROM owners
            WHERE alive_until <= clock() AND (SELECT action FROM lists WHERE list = 'c' || name LIMIT 1) IS NULL
            FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN true;
END $$;

-- Returns the version at place -1 and the time at place 0. Each other row is the answer to the read at that
-- place, whose hash was not the expected one. An absent row is expected as no bytes, and a read without
-- an expected hash is always answered, unless it is large and not the first.
--
-- It writes only if there is no such row, the version is right, and the time is within its bounds.
-- Plans are kept for the session, while tables grow. So they are made to use indexes from the start.
CREATE FUNCTION step(
    wanted_version bigint, earliest bigint, latest bigint, patience text, is_synced boolean,
    locks bigint[], are_exclusive boolean[],
    read_kinds text[], read_ones text[], read_twos text[], expected bytea[],
    write_kinds text[], write_ones text[], write_twos text[], write_values bytea[],
    receipt_time bigint, receipt_runs bigint[], receipt_headers bytea[], receipt_bodies bytea[],
    receipt_hashes bytea[], receipt_arguments text[],
    topics text[], process text, lease bigint)
RETURNS TABLE (place bigint, stored bytea) LANGUAGE plpgsql
SET search_path = agent_boundary, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    moment bigint;
    found_version bigint;
    step_number bigint;
    -- An assignment to this calls a function without starting a query, as PERFORM would.
    ignored text;
BEGIN
    IF cardinality(locks) > 0 THEN
        -- At any other level, the checks would see the rows as they were before the wait for the locks.
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            RAISE 'its default isolation level has changed; try again' USING ERRCODE = 'undefined_table';
        END IF;
        ignored := set_config('lock_timeout', patience, true);
    END IF;
    FOR n IN 1 .. cardinality(locks) LOOP
        ignored := CASE WHEN are_exclusive[n] THEN pg_advisory_xact_lock(locks[n])::text
            ELSE pg_advisory_xact_lock_shared(locks[n])::text END;
    END LOOP;

    moment := clock();
    found_version := (SELECT version FROM version);
    place := -1; stored := int8send(found_version); RETURN NEXT;
    place := 0; stored := int8send(moment); RETURN NEXT;
    IF found_version IS DISTINCT FROM wanted_version THEN RETURN; END IF;
    RETURN QUERY
        SELECT n, bytes FROM (
            SELECT n, hash, CASE kind
                WHEN 'Mark' THEN (SELECT convert_to(value, 'UTF8') FROM marks WHERE holder = one AND name = two)
                WHEN 'List' THEN (SELECT string_agg(entry(action, ''), '' ORDER BY action) FROM lists WHERE list = one)
                WHEN 'Run' THEN (SELECT convert_to(record, 'UTF8') FROM runs WHERE name = one)
                WHEN 'Action' THEN (
                    SELECT convert_to(state || chr(10), 'UTF8') || coalesce(packed, convert_to(record, 'UTF8'))
                    FROM actions WHERE id = one)
                WHEN 'Pauses' THEN (SELECT string_agg(entry(whose, actor), '' ORDER BY whose, actor) FROM pauses)
                -- This starts from the dead, so that it never wades through the rows that living processes removed.
                WHEN 'Orphans' THEN (
                    SELECT string_agg(entry(action, ''), '' ORDER BY action) FROM lists
                    WHERE list = ANY (ARRAY (SELECT 'c' || name FROM owners WHERE alive_until <= moment)))
                ELSE rare_answer(kind, one, two, moment) END AS bytes
            FROM unnest(read_kinds, read_ones, read_twos, expected) WITH ORDINALITY AS r (kind, one, two, hash, n)
            OFFSET 0) answers
        WHERE CASE WHEN hash IS NULL THEN n = 1 OR coalesce(length(bytes), 0) <= 8192
            ELSE hash <> coalesce(sha256(bytes), '') END;
    IF FOUND OR moment NOT BETWEEN earliest AND latest
        OR cardinality(write_kinds) + cardinality(receipt_runs) = 0
    THEN
        RETURN;
    END IF;

    IF NOT is_synced THEN
        ignored := set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        ignored := set_config('synchronous_commit', 'on', true);
    END IF;
    WITH writes (kind, one, two, bytes) AS (SELECT * FROM unnest(write_kinds, write_ones, write_twos, write_values)),
    entered AS (
        INSERT INTO lists SELECT one, two FROM writes WHERE kind = 'Member' AND bytes IS NOT NULL ON CONFLICT DO NOTHING),
    gone AS (
        DELETE FROM lists WHERE ctid = ANY (ARRAY (
            SELECT (SELECT ctid FROM lists WHERE list = one AND action = two) FROM writes WHERE kind = 'Member' AND bytes IS NULL)))
    SELECT count(put(kind, one, two, bytes)) INTO ignored FROM writes WHERE kind <> 'Member';
    IF cardinality(receipt_runs) > 0 THEN
        step_number := nextval('steps');
        INSERT INTO unsealed_receipts
        SELECT step_number, part, receipt_time, run, headers, bodies, hashes, arguments_of
        FROM unnest(receipt_runs, receipt_headers, receipt_bodies, receipt_hashes, receipt_arguments)
            WITH ORDINALITY AS r (run, headers, bodies, hashes, arguments_of, part);
    END IF;
    IF process IS NOT NULL THEN
        ignored := renew(process, lease);
    END IF;
    IF cardinality(topics) > 0 THEN
        PERFORM pg_notify('agent_boundary', topic) FROM unnest(topics) AS topic;
    END IF;
END $$;

-- Some databases withhold new functions from everybody. These give no right that a caller lacks.
GRANT EXECUTE ON FUNCTION clock, entry, rare_answer, put, renew, step TO PUBLIC;
