-- Schema version 1. Released databases must open for ever: change it only through a migration.

CREATE TABLE pipelines (
    id           INTEGER PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE,
    instance     TEXT NOT NULL,
    read         INTEGER NOT NULL DEFAULT 0,
    written      INTEGER NOT NULL DEFAULT 0,
    filtered     INTEGER NOT NULL DEFAULT 0,
    skipped      INTEGER NOT NULL DEFAULT 0,
    -- The counts that handlers see, which begin again once the source has finished.
    pass_read    INTEGER NOT NULL DEFAULT 0,
    pass_skipped INTEGER NOT NULL DEFAULT 0,
    next_letter  INTEGER NOT NULL DEFAULT 1,
    -- The sink's last confirmed token. Null once the sink has ended cleanly.
    token        BLOB,
    -- A checkpoint, as JSON, whose commit at the sink is not confirmed yet.
    pending      TEXT,
    -- The record that `penstock skip` has answered for.
    skip_topic   TEXT,
    skip_id      BLOB
) STRICT;

-- How the last run ended, as JSON. Apart from `pipelines`, because it may hold a large record.
CREATE TABLE reports (
    pipeline INTEGER PRIMARY KEY REFERENCES pipelines,
    report   TEXT NOT NULL
) STRICT;

CREATE TABLE positions (
    pipeline INTEGER NOT NULL REFERENCES pipelines,
    topic    TEXT NOT NULL,
    -- `after:ID`. If a seek has yet to reach a record: `earliest`, `latest`, `at:ID` or `time:MS`.
    position TEXT NOT NULL,
    PRIMARY KEY (pipeline, topic)
) STRICT, WITHOUT ROWID;

-- A letter exists once 0 < letter < next_letter. The other rows belong to the pending checkpoint:
-- higher ones are new, and a negative one revises the letter of the opposite number.
CREATE TABLE letters (
    pipeline        INTEGER NOT NULL REFERENCES pipelines,
    letter          INTEGER NOT NULL,
    failed_at       INTEGER NOT NULL,
    topic           TEXT NOT NULL,
    id              BLOB NOT NULL,
    position        TEXT NOT NULL,
    part            INTEGER NOT NULL,
    stage           TEXT NOT NULL,
    step            TEXT NOT NULL,
    plugin          TEXT NOT NULL,
    cause           TEXT NOT NULL,
    code            TEXT NOT NULL,
    message         TEXT NOT NULL,
    details         TEXT NOT NULL,
    attempts        INTEGER NOT NULL,
    handler         TEXT,
    handler_version TEXT,
    handler_hash    TEXT,
    reason          TEXT NOT NULL,
    -- The record, encoded as a batch of one.
    record          BLOB NOT NULL,
    PRIMARY KEY (pipeline, letter)
) STRICT;

-- A topic's records are numbered from 1. It holds those from `first` to before `next`.
CREATE TABLE topics (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    name  TEXT NOT NULL UNIQUE,
    first INTEGER NOT NULL DEFAULT 1,
    next  INTEGER NOT NULL DEFAULT 1,
    bytes INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE batches (
    topic       INTEGER NOT NULL REFERENCES topics,
    -- The number after that of its last record.
    next        INTEGER NOT NULL,
    appended_at INTEGER NOT NULL,
    latest_time INTEGER NOT NULL,
    records     BLOB NOT NULL,
    PRIMARY KEY (topic, next)
) STRICT;

CREATE TABLE subscriptions (
    topic        INTEGER NOT NULL REFERENCES topics,
    name         TEXT NOT NULL,
    acknowledged INTEGER NOT NULL,
    PRIMARY KEY (topic, name)
) STRICT, WITHOUT ROWID;

-- The last transaction that each topic sink committed, which is how it recovers.
CREATE TABLE writers (
    name  TEXT PRIMARY KEY,
    token BLOB NOT NULL
) STRICT, WITHOUT ROWID;
