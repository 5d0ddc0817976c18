-- oldest_reader: 1
--
-- `items` holds the sorted lists, and `journal` what is kept with each job. `Item` and `JournalEntry` say what their
-- columns mean. `Extra` says what `jobs.extra` holds.

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}items (
    name TEXT NOT NULL PRIMARY KEY,
    list TEXT NOT NULL,
    sort_key TEXT NOT NULL,
    tag TEXT NOT NULL,
    body TEXT NOT NULL,
    stamp BIGINT NOT NULL
);

-- step
CREATE INDEX {prefix}sorted ON {qualifier}{prefix}items (list, sort_key);

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}journal (
    job BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq BIGINT NOT NULL,
    step BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (job, kind, name, seq)
);

-- step
ALTER TABLE {qualifier}{prefix}jobs ADD COLUMN extra TEXT;
