"""`tables.py GLOB...` prints a line for each: the types and rows that pyarrow and DuckDB find."""

import glob
import json
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
from pyarrow import csv, parquet
from pyarrow import json as ndjson


def by_pyarrow(pattern: str) -> dict:
    if ".csv" in Path(pattern).name:
        options = {
            "parse_options": csv.ParseOptions(newlines_in_values=True),
            "convert_options": csv.ConvertOptions(
                null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
            ),
        }
        tables = [csv.read_csv(path, **options) for path in paths(pattern)]
    elif ".jsonl" in Path(pattern).name:
        tables = [ndjson.read_json(path) for path in paths(pattern)]
    else:
        tables = [parquet.ParquetFile(path).read() for path in paths(pattern)]
    table = pa.concat_tables(tables, promote_options="permissive")
    types = {field.name: str(field.type) for field in table.schema}
    return {"types": types, "rows": table.to_pylist(maps_as_pydicts="strict")}


def by_duckdb(pattern: str) -> dict:
    if ".csv" in Path(pattern).name:
        reader = "read_csv($1, union_by_name = true, allow_quoted_nulls = false)"
    elif ".jsonl" in Path(pattern).name:
        reader = "read_ndjson($1, union_by_name = true)"
    else:
        reader = "read_parquet($1, union_by_name = true)"
    found = duckdb.sql(f"from {reader}", params=[paths(pattern)])
    types = dict(zip(found.columns, map(str, found.types), strict=True))
    rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    return {"types": types, "rows": rows}


def paths(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))


duckdb.sql("set autoinstall_known_extensions = false; set threads = 1; set timezone = 'UTC'")
for pattern in sys.argv[1:]:
    found = {"pyarrow": by_pyarrow(pattern), "duckdb": by_duckdb(pattern)}
    print(json.dumps(found, default=str))
