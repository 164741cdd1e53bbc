"""Writes files into in/ as other programs do. The argument names the function to run."""

import bz2
import datetime as dt
import gzip
import sys
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

DAY = dt.date(2024, 2, 29)
LOCAL = dt.datetime(2024, 2, 29, 23, 59, 7, 120000)
MOMENT = LOCAL.replace(tzinfo=dt.UTC)
UUID = uuid.UUID("0b0e6f4e-5f5c-4d3a-9c57-2f0e4a1b7c11")


def arrow_types() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    point = pa.struct([("x", pa.int8()), ("tags", pa.list_(pa.string()))])
    columns = {
        "flag": (True, pa.bool_()),
        "small": (-3, pa.int8()),
        "u32": (2**32 - 1, pa.uint32()),
        "u64": (2**64 - 1, pa.uint64()),
        "single": (0.1, pa.float32()),
        "double": (float("-inf"), pa.float64()),
        "total": (Decimal("-12.30"), pa.decimal128(9, 2)),
        "wide": (Decimal("1" * 40 + ".5"), pa.decimal256(50, 1)),
        "text": ('é\n"', pa.string()),
        "bytes": (b"\xff\0", pa.binary()),
        "day": (DAY, pa.date32()),
        "time": (LOCAL.time(), pa.time64("us")),
        "local": (LOCAL, pa.timestamp("ms")),
        "moment": (MOMENT, pa.timestamp("ns", "Europe/Paris")),
        "lists": ([[1, None], [], None], pa.list_(pa.list_(pa.int64()))),
        "points": ([{"x": 1, "tags": ["a"]}, None, {}], pa.list_(point)),
        "map": ([(7, "a"), (8, None)], pa.map_(pa.int32(), pa.string())),
    }
    arrays = {name: pa.array([value, None], kind) for name, (value, kind) in columns.items()}
    pq.write_table(pa.table(arrays), "in/1.parquet")
    pq.write_table(pa.table(arrays).slice(0, 0), "in/2.parquet")
    old = pa.table({"old": [LOCAL.replace(year=1500, day=28)], "total": [Decimal("1.50")]})
    options = {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True}
    pq.write_table(old, "in/3", **options)


def arrow_layouts() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"n": range(1500), "l": [[str(n)] * (n % 3) for n in range(1500)]})
    for codec in ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]:
        for version in ["1.0", "2.0"]:
            pq.write_table(
                table,
                f"in/{codec}-{version}.parquet",
                compression=codec,
                data_page_version=version,
                use_dictionary=version == "1.0",
                data_page_size=500,
                write_batch_size=100,
                row_group_size=1200,
            )


def duckdb_types() -> None:
    import duckdb

    row = f"""select 12.30::decimal(18, 2) total, 1.5::decimal(38, 10) wide, '{UUID}'::uuid id,
        '{MOMENT}'::timestamptz moment, '{LOCAL}'::timestamp as local,
        interval '1 month 2 days' span, '{{"a": [1, 2]}}'::json doc,
        {{'a': [1, null], 'm': map {{'k': 1}}}} nested, null::int gap"""
    duckdb.sql(f"copy ({row}) to 'in/1.parquet'")
    duckdb.sql(f"copy ({row}) to 'in/2.parquet' (compression zstd, parquet_version v2)")
    duckdb.sql("copy (select 1 a union all select 2) to 'in/3.json.zst' (format json, array)")


def avro_types() -> None:
    import fastavro

    def logical(name: str, base: str, **more: int) -> dict:
        return {"type": base, "logicalType": name, **more}

    inner = {"type": "record", "name": "inner", "fields": [{"name": "x", "type": "int"}]}
    fields = {
        "total": (Decimal("-12.30"), logical("decimal", "bytes", precision=9, scale=2)),
        "day": (DAY, logical("date", "int")),
        "moment": (MOMENT, logical("timestamp-micros", "long")),
        "items": ([{"x": 1}], {"type": "array", "items": inner}),
        "map": ({"k": 1.5}, {"type": "map", "values": "double"}),
    }
    members = [{"name": name, "type": ["null", kind]} for name, (_, kind) in fields.items()]
    schema = {"type": "record", "name": "row", "fields": members}
    rows = [{name: value for name, (value, _) in fields.items()}, {}]
    for codec in ["null", "deflate", "bzip2", "xz"]:
        with open(f"in/{codec}.avro", "wb") as file:
            fastavro.writer(file, schema, rows, codec=codec, sync_interval=1)


def save_workbook(sheets: dict[str, list]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save("in/a.xlsx")


def workbook_types() -> None:
    header = [None, "id", "name", "paid", None, "price", "day", "at", "time", "took"]
    first = [None, 1, 'a "b"\nc\\', True, None, 12.3, DAY, LOCAL, dt.time(8, 30)]
    second = [None, 2, "007", None, None, 1e20, DAY, dt.datetime(2024, 3, 1)]
    rows = [["Orders"], [], header, [*first, dt.timedelta(hours=26)], [], second]
    save_workbook({"Notes": [["Read me"], ["twice"]], "Orders": rows})


def workbook_faults() -> None:
    rows = [["id", "n"], [1, 5], [2, "=B2*2"], [3, 6, "note"], [4, 7], ["Total", 18]]
    save_workbook({"Prices": [["id", "price"]], "Counts": [[None, None, *row] for row in rows]})


def damaged() -> None:
    """Each is sound up to far behind its first record."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    text = "".join(f"{n * n}\n" for n in range(3000)).encode()
    Path("in/a.gz").write_bytes(gzip.compress(text))
    Path("in/a.bz2").write_bytes(bz2.compress(text))
    pq.write_table(pa.table({"n": range(3000)}), "in/a.parquet", write_page_checksum=True)
    save_workbook({"Numbers": [["n"]] + [[n] for n in range(3000)]})
    for path in list(Path("in").iterdir()):
        whole = bytearray(path.read_bytes())
        path.with_stem("cut").write_bytes(whole[:-9])
        whole[len(whole) // 2] ^= 1
        path.write_bytes(whole)
    with zipfile.ZipFile("in/other.zip", "w") as archive:
        archive.writestr("a.csv", "a\n1\n")
    # A few bytes of a page's header are all that it takes to claim a gigabyte.
    pq.write_table(pa.table({"n": [1]}), "in/bomb.parquet")
    with open("in/bomb.parquet", "r+b") as file:
        file.write(b"PAR1\x15\x04\x15\x80\x80\x80\x80\x08")


Path("in").mkdir()
globals()[sys.argv[1]]()
