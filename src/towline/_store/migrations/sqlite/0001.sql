-- oldest_reader: 1
--
-- `Row` says what the columns of `jobs` mean. `marks` holds blocker results.

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
    state TEXT NOT NULL,
    task TEXT NOT NULL,
    queue TEXT NOT NULL,
    part TEXT NOT NULL DEFAULT '',
    token BIGINT,
    holder BIGINT,
    started_at BIGINT,
    finished_at BIGINT,
    kept_from BIGINT,
    worker TEXT,
    origin TEXT,
    gate TEXT,
    place BIGINT,
    key_hash TEXT,
    key_for BIGINT,
    tick BIGINT,
    zone TEXT,
    error_type TEXT,
    job_key TEXT,
    meta TEXT,
    error TEXT,
    fallback TEXT,
    args TEXT NOT NULL,
    output TEXT
);

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}edges (
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    blocker BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    owned INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (job, step, seq)
) WITHOUT ROWID;

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    failed BIGINT,
    met INTEGER NOT NULL
);

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}history (
    job BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    slot INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (job, slot)
);

-- step
CREATE TABLE IF NOT EXISTS {qualifier}{prefix}records (
    put_at BIGINT NOT NULL,
    expires_at BIGINT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- step
CREATE INDEX {prefix}ready ON {qualifier}{prefix}jobs (priority DESC, run_at, id) WHERE state = 'pending' AND part = '';

-- step
CREATE INDEX {prefix}lanes ON {qualifier}{prefix}jobs (task, queue, part, priority DESC, run_at, id) WHERE state = 'pending';

-- step
CREATE INDEX {prefix}timed ON {qualifier}{prefix}jobs (run_at) WHERE state IN ('scheduled', 'retrying');

-- step
CREATE INDEX {prefix}held ON {qualifier}{prefix}jobs (holder) WHERE holder IS NOT NULL;

-- step
CREATE INDEX {prefix}rest ON {qualifier}{prefix}jobs (state, task, queue, kept_from) WHERE state NOT IN ('pending', 'running');

-- step
CREATE INDEX {prefix}troubled ON {qualifier}{prefix}jobs (state, id) WHERE state IN ('dead', 'retrying', 'cancelled');

-- step
CREATE INDEX {prefix}gates ON {qualifier}{prefix}jobs (gate, place, id) WHERE place IS NOT NULL;

-- step
CREATE UNIQUE INDEX {prefix}keyed ON {qualifier}{prefix}jobs (key_hash) WHERE key_hash IS NOT NULL;

-- step
CREATE INDEX {prefix}edges_blocker ON {qualifier}{prefix}edges (blocker);

-- step
CREATE INDEX {prefix}marks_job ON {qualifier}{prefix}marks (job);

-- step
CREATE INDEX {prefix}records_expiry ON {qualifier}{prefix}records (expires_at) WHERE expires_at IS NOT NULL;
