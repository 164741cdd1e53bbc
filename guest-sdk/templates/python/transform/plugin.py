import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from penstock_sdk import BadRecord, Record, Transform


@dataclass
class Plugin(Transform):
    """Hides one field of each JSON record."""

    field: Annotated[str, "The field whose value is hidden."]

    # Lets it run on several cores. Remove it if a record's outcome comes to depend on others.
    stateless = True

    def apply(self, record: Record) -> Iterator[Record]:
        """With nothing yielded, the record is filtered out."""
        try:
            value = json.loads(b"null" if record.value is None else record.value)
        except ValueError as why:
            raise BadRecord("malformed-record", str(why)) from why
        if isinstance(value, dict) and self.field in value:
            value[self.field] = "***"
            yield record.with_value(json.dumps(value, separators=(",", ":")).encode())
        else:
            yield record
