-- From schema version 4 to 5. No row changes.

-- Copies of sources from the plugin folder. A letter's `named_by` may be the hash of one.
CREATE TABLE sources (
    pipeline INTEGER NOT NULL REFERENCES pipelines,
    hash     TEXT NOT NULL,
    wasm     BLOB NOT NULL,
    sum      INTEGER NOT NULL,
    PRIMARY KEY (pipeline, hash)
) STRICT;

PRAGMA user_version = 5;
