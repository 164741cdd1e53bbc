-- From schema version 2 to 3. No row changes.

-- For a group: how many later letters share this row, and the number of the last. Their own parts
-- are in `followers`.
ALTER TABLE letters ADD COLUMN more INTEGER;
ALTER TABLE letters ADD COLUMN last INTEGER;
CREATE INDEX letter_groups ON letters (pipeline, last, letter, more) WHERE last IS NOT NULL;
-- It is made again, with those columns, when it is next needed.
DROP INDEX IF EXISTS letters_by_code;

-- The state store of a transform or a sink, with the number and size of its entries.
CREATE TABLE stores (
    id       INTEGER PRIMARY KEY,
    pipeline INTEGER NOT NULL REFERENCES pipelines,
    name     TEXT NOT NULL,
    count    INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    -- The changes of the pending checkpoint, encoded as a batch.
    pending  BLOB,
    sum      INTEGER NOT NULL,
    UNIQUE (pipeline, name)
) STRICT;

CREATE TABLE entries (
    store   INTEGER NOT NULL REFERENCES stores,
    key     BLOB NOT NULL,
    value   BLOB NOT NULL,
    -- In milliseconds since the Unix epoch.
    expires INTEGER,
    sum     INTEGER NOT NULL,
    PRIMARY KEY (store, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX entries_by_expiry ON entries (store, expires) WHERE expires IS NOT NULL;

PRAGMA user_version = 3;
