import json
from collections.abc import Iterator

from penstock_sdk import BadRecord, Record, Transform


class Plugin(Transform):
    """Checks that each record is JSON with the fields `id` and `user`."""

    def __init__(self, stateless: bool = True) -> None:
        self.stateless = stateless

    def apply(self, record: Record) -> Iterator[Record]:
        try:
            value = json.loads(record.value or b"")
        except ValueError as why:
            raise BadRecord("malformed-record", str(why)) from why
        if "id" not in value or "user" not in value:
            raise BadRecord("invalid-record", "a field is missing")
        yield record
