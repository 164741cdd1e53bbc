"""Converts between records and the columns in which a batch crosses the sandbox boundary."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from wit_world.imports.types import Batch, Column, HeaderColumns

from ..model import Record

_NO_TIMESTAMP = -(2**63)


def unpack(batch: Batch) -> list[Record]:
    count = len(batch.ids.ends)
    times = [None if time == _NO_TIMESTAMP else time for time in batch.timestamps]
    rows = zip(
        _items(batch.ids, count),
        _items(batch.values, count),
        _items(batch.keys, count),
        pairs(batch.headers, count),
        times or [None] * count,
        strict=True,
    )
    return [
        Record(batch.topic, id or b"", value, key, own_headers, time)
        for id, value, key, own_headers, time in rows
    ]


def pairs(headers: HeaderColumns, count: int) -> list[tuple[tuple[str, bytes | None], ...]]:
    if not headers.ends:
        return [()] * count
    total = headers.ends[-1]
    every = tuple(zip(texts(headers.names, total), _items(headers.values, total), strict=True))
    return [every[start:end] for start, end in pairwise([0, *headers.ends])]


def texts(column: Column, count: int) -> list[str]:
    return [(item or b"").decode() for item in _items(column, count)]


def pack(topic: str, records: Sequence[Record]) -> Batch:
    every = [pair for record in records for pair in record.headers]
    headers = HeaderColumns(
        list(accumulate(len(record.headers) for record in records)) if every else [],
        _column([name.encode() for name, _ in every]),
        _column([value for _, value in every]),
    )
    times = [_NO_TIMESTAMP if record.timestamp is None else record.timestamp for record in records]
    return Batch(
        topic,
        _column([record.id for record in records]),
        _column([record.key for record in records]),
        _column([record.value for record in records]),
        headers,
        times if any(time != _NO_TIMESTAMP for time in times) else [],
    )


def _items(column: Column, count: int) -> list[bytes | None]:
    if not column.ends:
        return [None] * count
    items: list[bytes | None] = [column.data[a:b] for a, b in pairwise([0, *column.ends])]
    for index in column.nulls:
        items[index] = None
    return items


def _column(items: list[bytes | None]) -> Column:
    nulls = [index for index, item in enumerate(items) if item is None]
    if len(nulls) == len(items):
        return Column(b"", [], [])
    parts = [b"" if item is None else item for item in items]
    return Column(b"".join(parts), list(accumulate(map(len, parts))), nulls)
