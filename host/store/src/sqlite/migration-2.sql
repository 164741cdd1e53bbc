-- From schema version 1 to 2. A new database is made as version 1, and migrated.
--
-- Each table begins with its key and has `sum`, a checksum of the row's other columns.
-- A null adds nothing to it, so a later version can add a column without rewriting any row.

-- The token of the last run, if that ended cleanly.
ALTER TABLE pipelines ADD COLUMN last_token BLOB;
-- Why the sink may have lost commits, until an operator decides how to go on.
ALTER TABLE pipelines ADD COLUMN doubt TEXT;
-- The file that it last ran from, and a hash of its source and sink, to recognise a renamed file.
ALTER TABLE pipelines ADD COLUMN file BLOB;
ALTER TABLE pipelines ADD COLUMN ends TEXT;
-- The name that plugins are told, if that is not `name`. Servers keep things under it.
ALTER TABLE pipelines ADD COLUMN known_as TEXT;
-- The total of the `sum`s of its positions and plugin state, which shows if a row is missing.
ALTER TABLE pipelines ADD COLUMN digest INTEGER NOT NULL DEFAULT 0;
-- The number and size of its letters, pending ones included.
ALTER TABLE pipelines ADD COLUMN letter_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE pipelines ADD COLUMN letter_bytes INTEGER NOT NULL DEFAULT 0;

-- The record's key at the destination, and whether a later record was written under it.
ALTER TABLE letters ADD COLUMN key BLOB;
ALTER TABLE letters ADD COLUMN superseded INTEGER NOT NULL DEFAULT 0;
-- What the letter counts towards `max_bytes`.
ALTER TABLE letters ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
-- How `record` came from a source record, if that is known.
ALTER TABLE letters ADD COLUMN source_record BLOB;
-- Null until version 3.
ALTER TABLE letters ADD COLUMN followers BLOB;

ALTER TABLE pipelines ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reports ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE positions ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE letters ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE topics ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batches ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE writers ADD COLUMN sum INTEGER NOT NULL DEFAULT 0;

CREATE TABLE plugin_state (
    pipeline INTEGER NOT NULL REFERENCES pipelines,
    step     TEXT NOT NULL,
    key      TEXT NOT NULL,
    value    BLOB NOT NULL,
    sum      INTEGER NOT NULL,
    PRIMARY KEY (pipeline, step, key)
) STRICT, WITHOUT ROWID;

UPDATE letters SET bytes = 160 + length(record) + length(id) + octet_length(topic)
    + octet_length(message) + octet_length(details) + octet_length(reason);
