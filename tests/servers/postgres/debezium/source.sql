-- events.jsonl is what Debezium 3.7.1 wrote for these statements, with its default settings and
-- `skipped.operations=none`. It took its snapshot where the comment says so.
CREATE TABLE items (id int PRIMARY KEY, price numeric(12,2), ratio numeric, day date, at timestamptz,
    seen timestamp, image bytea, doc jsonb, tags text[], body text);
ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
INSERT INTO items VALUES
    (1, 12.30, -0.005, '2024-02-29', '2024-02-29 23:59:07.12+00', '1969-12-31 23:59:59.999999',
        '\x00ff', '{"a": [1.50]}', '{a,"b c",NULL}', repeat('x', 2100)),
    (2, NULL, NULL, NULL, NULL, NULL, NULL, '"text"', '{}', repeat('y', 2100));
CREATE TABLE log (id int PRIMARY KEY);
-- The snapshot.
INSERT INTO log VALUES (1);
TRUNCATE log;
INSERT INTO log VALUES (2);
UPDATE items SET price = -1 WHERE id = 1;
UPDATE items SET id = 3 WHERE id = 2;
