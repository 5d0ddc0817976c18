-- oldest_reader: 1
--
-- `items` holds the sorted lists, and `journal` what is kept with each job. `Item` and `JournalEntry` say what their
-- columns mean. `Extra` says what `jobs.extra` holds.
--
-- The function `lock_gates` is part of an admission. It locks the records of some limits and rates, and says whether
-- their gates are still as the worker read them. Each query in a function sees what had been committed when that query
-- began, so it sees the work of whoever had the locks before.
--
-- `complete` is a plain completion in a handler's transaction, and `check_completed` raises unless it took effect, which
-- stops the COMMIT behind them. They have only their caller's rights, so any role that could run steps may call them.
-- They are procedures since a CALL, unlike a SELECT, needs no plan.

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}items (
    stamp BIGINT NOT NULL,
    name TEXT COLLATE "C" PRIMARY KEY,
    list TEXT COLLATE "C" NOT NULL,
    sort_key TEXT COLLATE "C" NOT NULL,
    tag TEXT COLLATE "C" NOT NULL,
    body TEXT NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_insert_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1, vacuum_truncate = false);

-- step
CREATE INDEX {prefix}sorted ON {qualifier}{prefix}items (list, sort_key);

-- step
CREATE FUNCTION {qualifier}{prefix}lock_gates(
    locks text[], gates text[], slots bigint[], kinds text[], names text[], bodies text[]
) RETURNS boolean LANGUAGE plpgsql AS $function$
DECLARE
    locked bigint;
BEGIN
    LOOP
        PERFORM FROM {qualifier}{prefix}records WHERE kind = 'lock' AND name = ANY(locks) ORDER BY name FOR NO KEY UPDATE;
        GET DIAGNOSTICS locked = ROW_COUNT;
        EXIT WHEN locked >= cardinality(locks);
        INSERT INTO {qualifier}{prefix}records (kind, name, body, put_at)
        SELECT 'lock', name, '', 0 FROM unnest(locks) AS name ON CONFLICT DO NOTHING;
    END LOOP;
    RETURN NOT EXISTS (
        SELECT FROM unnest(gates, slots) AS u(gate, most) WHERE u.most < (
            SELECT COUNT(*) FROM {qualifier}{prefix}jobs AS job WHERE job.gate = u.gate AND job.place <= 0)
    ) AND NOT EXISTS (
        SELECT FROM unnest(kinds, names, bodies) AS u(kind, name, body) WHERE u.body <> COALESCE((
            SELECT r.body FROM {qualifier}{prefix}records AS r WHERE r.kind = u.kind AND r.name = u.name), '')
    );
END
$function$;

-- step
DO $pin$ BEGIN
    EXECUTE 'ALTER FUNCTION {qualifier}{prefix}lock_gates SET search_path = '
        || quote_ident(current_schema()) || ', pg_temp';
END $pin$;

-- step
GRANT EXECUTE ON FUNCTION {qualifier}{prefix}lock_gates TO PUBLIC;

-- step
CREATE PROCEDURE {qualifier}{prefix}complete(job_id bigint, claim bigint, output_hex text, fake_now bigint)
LANGUAGE plpgsql SET enable_seqscan = off AS $procedure$
DECLARE
    now_at CONSTANT bigint := COALESCE(fake_now, (date_part('epoch', statement_timestamp()) * 1000000)::bigint);
    noted text;
BEGIN
    UPDATE {qualifier}{prefix}jobs SET state = 'completed', finished_at = now_at, kept_from = now_at, holder = NULL,
        gate = NULL, place = NULL, error = NULL, error_type = NULL, output = convert_from(decode(output_hex, 'hex'), 'UTF8')
    WHERE id = job_id AND token = claim AND state = 'running' AND watched = 0;
    noted := set_config('towline.completed', FOUND::text, true);
END
$procedure$;

-- step
DO $pin$ BEGIN
    EXECUTE 'ALTER PROCEDURE {qualifier}{prefix}complete SET search_path = '
        || quote_ident(current_schema()) || ', pg_temp';
END $pin$;

-- step
GRANT EXECUTE ON PROCEDURE {qualifier}{prefix}complete TO PUBLIC;

-- step
CREATE PROCEDURE {qualifier}{prefix}check_completed() LANGUAGE plpgsql AS $procedure$
BEGIN
    IF current_setting('towline.completed') <> 'true' THEN
        RAISE SQLSTATE 'TL001' USING MESSAGE = 'a job changed while it ran, so its worker will look before it commits';
    END IF;
END
$procedure$;

-- step
GRANT EXECUTE ON PROCEDURE {qualifier}{prefix}check_completed TO PUBLIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}journal (
    job BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    step BIGINT NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (job, kind, name, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_insert_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1, vacuum_truncate = false);

-- step
ALTER TABLE {qualifier}{prefix}jobs ADD COLUMN extra TEXT;
