-- oldest_reader: 1
--
-- `items` holds the sorted lists, and `journal` what is kept with each job. `Item` and `JournalEntry` say what their
-- columns mean. `Extra` says what `jobs.extra` holds.

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}items (
    name VARBINARY(255) NOT NULL PRIMARY KEY,
    list VARBINARY(255) NOT NULL,
    sort_key VARBINARY(255) NOT NULL,
    tag VARBINARY(255) NOT NULL,
    body LONGBLOB NOT NULL,
    stamp BIGINT NOT NULL,
    INDEX sorted (list, sort_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}journal (
    job BIGINT NOT NULL,
    kind VARBINARY(255) NOT NULL,
    name VARBINARY(255) NOT NULL,
    seq BIGINT NOT NULL,
    step BIGINT NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (job, kind, name, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
ALTER TABLE {qualifier}{prefix}jobs ADD COLUMN extra LONGBLOB, ALGORITHM = INSTANT;
