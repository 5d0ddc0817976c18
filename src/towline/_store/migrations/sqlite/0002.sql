-- oldest_reader: 1
--
-- `items` holds the sorted lists; `Item` says what its columns mean.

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
