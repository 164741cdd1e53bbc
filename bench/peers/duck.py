"""`duck.py SQL` runs a statement in DuckDB on one thread, and prints its rows."""

import sys

import duckdb

print(duckdb.connect(config={"threads": 1}).execute(sys.argv[1]).fetchall())
