-- What Postgres has beside the common tables.

CREATE TABLE version (version BIGINT NOT NULL);

-- A process counts as alive until this time on the database's clock, in milliseconds.
CREATE TABLE owners (name TEXT PRIMARY KEY, alive_until BIGINT NOT NULL);

-- An agent's login must update actions, but must not undo a person's no.
CREATE FUNCTION keep_ends() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.id <> OLD.id OR NEW.state <> OLD.state
        AND OLD.state NOT IN ('pending', 'held', 'ready', 'claimed', 'committing', 'unknown')
    THEN
        RAISE insufficient_privilege USING MESSAGE = 'an action that has ended stays so';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER keep_ends BEFORE UPDATE ON actions FOR EACH ROW EXECUTE FUNCTION keep_ends();

CREATE FUNCTION keep_rejections() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = 'a rejection stays';
END $$;
CREATE TRIGGER keep_rejections BEFORE UPDATE OR DELETE ON marks
FOR EACH ROW WHEN (OLD.holder LIKE 'rejections %') EXECUTE FUNCTION keep_rejections();
