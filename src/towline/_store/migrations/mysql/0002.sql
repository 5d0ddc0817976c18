-- oldest_reader: 1
--
-- `items` holds the sorted lists; `Item` says what its columns mean.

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
