-- oldest_reader: 1
--
-- `Row` says what the columns of `jobs` mean. `marks` holds blocker results.
--
-- There are no partial indexes here, so every row is in every index, and each index that a change touches costs a
-- delete and an insert. Generated columns let four indexes do the work of the other databases' seven: a claim touches
-- two of them, and a completion one.
--
-- `keys` stands in for a unique index on `key_hash`. A duplicate in a unique secondary index locks a gap, and with it
-- other jobs; in a primary key it locks one row.

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}jobs (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    run_at BIGINT NOT NULL,
    step BIGINT NOT NULL DEFAULT 1,
    attempt BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    entries BIGINT NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL DEFAULT 0,
    ran BIGINT NOT NULL DEFAULT 0,
    watched BIGINT NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    blockers INTEGER NOT NULL DEFAULT 0,
    waiting INTEGER NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL DEFAULT 0,
    state VARBINARY(255) NOT NULL,
    task VARBINARY(255) NOT NULL,
    queue VARBINARY(255) NOT NULL,
    part VARBINARY(255) NOT NULL DEFAULT '',
    token BIGINT,
    holder BIGINT,
    started_at BIGINT,
    finished_at BIGINT,
    kept_from BIGINT,
    worker VARBINARY(255),
    origin VARBINARY(255),
    gate VARBINARY(255),
    place BIGINT,
    key_hash VARBINARY(255),
    key_for BIGINT,
    tick BIGINT,
    zone VARBINARY(255),
    error_type VARBINARY(255),
    job_key LONGBLOB,
    meta LONGBLOB,
    error LONGBLOB,
    fallback LONGBLOB,
    args LONGBLOB NOT NULL,
    output LONGBLOB,
    stage TINYINT AS (CASE WHEN state = 'pending' AND LENGTH(part) = 0 THEN 1 WHEN state IN ('scheduled', 'retrying') THEN 2 ELSE 0 END) STORED,
    urgency SMALLINT AS (IF(state = 'pending', -priority, 0)) STORED,
    kept BIGINT AS (COALESCE(kept_from, 0)) STORED,
    trouble VARBINARY(255) AS (IF(state IN ('dead', 'retrying', 'cancelled'), state, NULL)) STORED,
    INDEX ready (stage, urgency, run_at, id),
    INDEX lanes (state, task, queue, kept, part, urgency, run_at, id),
    INDEX troubled (trouble, id),
    INDEX gates (gate, place, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}keys (key_hash VARBINARY(255) NOT NULL PRIMARY KEY, job BIGINT NOT NULL) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}edges (
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    blocker BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    owned INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    policy VARBINARY(255) NOT NULL,
    PRIMARY KEY (job, step, seq),
    INDEX blocker (blocker, job)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}marks (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    failed BIGINT,
    met INTEGER NOT NULL,
    INDEX job (job)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}history (
    job BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    slot INTEGER NOT NULL,
    entry LONGBLOB NOT NULL,
    PRIMARY KEY (job, slot)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}records (
    put_at BIGINT NOT NULL,
    expires_at BIGINT,
    kind VARBINARY(255) NOT NULL,
    name VARBINARY(255) NOT NULL,
    body LONGBLOB NOT NULL,
    PRIMARY KEY (kind, name),
    INDEX expiry (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
