-- From schema version 3 to 4. No row changes.

-- For letters with an empty `position`: the built-in source that names their ids when they are shown.
ALTER TABLE letters ADD COLUMN named_by TEXT;

PRAGMA user_version = 4;
