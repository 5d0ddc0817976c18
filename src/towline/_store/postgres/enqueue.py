"""The SQL function `<namespace>_enqueue`, for triggers and for producers in other languages.

It stores what `towline.call(...)` would. A migration never changes, so its limits are written out, and a test holds
them to the ones in Python.
"""

from typing import Final

_FUNCTION: Final = r"""CREATE FUNCTION {qualifier}{prefix}enqueue(
    task text,
    args jsonb DEFAULT NULL,
    queue text DEFAULT NULL,
    priority integer DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL,
    meta jsonb DEFAULT NULL,
    wake boolean DEFAULT true
) RETURNS bigint LANGUAGE plpgsql AS $function$
DECLARE
    forever CONSTANT bigint := 2305843009213693952;
    controls CONSTANT text := E'[\\x01-\\x1f\\x7f-\\x9f]';
    now_at CONSTANT bigint := date_part('epoch', statement_timestamp()) * 1000000;
    wait CONSTANT float8 := COALESCE(date_part('epoch', delay), 0) * 1000000;
    due_at bigint;
    problem text;
    job_id bigint;
BEGIN
    args := COALESCE(args, jsonb_build_object());
    queue := COALESCE(queue, 'default');
    priority := COALESCE(priority, 0);
    meta := NULLIF(meta, jsonb_build_object());
    problem := CASE
        WHEN task IS NULL OR octet_length(task) NOT BETWEEN 1 AND 128 OR task ~ controls
            THEN 'task must be a name of 1 to 128 bytes, without control characters'
        WHEN octet_length(queue) NOT BETWEEN 1 AND 128 OR queue ~ controls
            THEN 'queue must be a name of 1 to 128 bytes, without control characters'
        WHEN jsonb_typeof(args) <> 'object' THEN 'args must be a JSON object keyed by parameter name'
        WHEN octet_length(args::text) > 1048576 THEN 'args is over 1 MiB; pass an id, and keep the value in a table'
        WHEN priority NOT BETWEEN -100 AND 100 THEN 'priority must be from -100 to 100'
        WHEN run_at IS NOT NULL AND delay IS NOT NULL THEN 'give delay or run_at, not both'
        WHEN wait < 0 THEN 'delay must be zero or more'
        WHEN jsonb_typeof(meta) <> 'object'
            OR jsonb_path_exists(meta, 'strict $.* ? (@.type() != "string")', silent => true)
            THEN 'meta must be a JSON object of strings'
        WHEN octet_length(meta::text) > 8192 THEN 'meta is over 8,192 bytes; pass large values as arguments'
    END;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = '{prefix}enqueue: ' || problem;
    END IF;

    due_at := CASE
        WHEN run_at IS NULL THEN LEAST(now_at + LEAST(wait, forever)::bigint, forever)
        ELSE GREATEST(LEAST(date_part('epoch', run_at) * 1000000, forever), 1)::bigint
    END;
    INSERT INTO {jobs} AS job (state, task, args, queue, priority, run_at, created_at, meta)
    VALUES (CASE WHEN due_at > now_at THEN 'scheduled' ELSE 'pending' END,
            task, args::text, queue, priority, due_at, now_at, meta::text)
    RETURNING job.id INTO job_id;

    -- Commits that notify go one at a time. So a transaction tries once, and of those that overlap within 50 ms, only
    -- the first notifies. Its flags tell workers to keep looking, for the others.
    IF wake AND current_setting('towline.{prefix}woke', true) IS DISTINCT FROM 'yes' THEN
        PERFORM set_config('towline.{prefix}woke', 'yes', true);
        IF pg_try_advisory_xact_lock(hashtext('{prefix}wake'), (now_at / 50000 & 2147483647)::integer) THEN
            PERFORM pg_notify('{prefix}wake', 'wake 5 ' || (job_id & 2147483647) || ' 0000000000000000');
        END IF;
    END IF;
    RETURN job_id;
END
$function$"""

# It must find its table whatever the caller's search_path is.
_PIN: Final = """DO $pin$ BEGIN
    EXECUTE 'ALTER FUNCTION {qualifier}{prefix}enqueue SET search_path = '
        || quote_ident(current_schema()) || ', pg_temp';
END $pin$"""

CREATE_ENQUEUE: Final = (_FUNCTION, _PIN)
DROP_ENQUEUE: Final = "DROP FUNCTION IF EXISTS {qualifier}{prefix}enqueue"
