import unittest
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from penstock_sdk import Handler, settings


class Schema(unittest.TestCase):
    def test_parameters_become_settings(self) -> None:
        @dataclass
        class Plugin:
            path: Annotated[str, "Where."]
            mode: Literal["a", "b"] = "a"
            limit: int | None = None
            weights: dict[str, list[float]] = field(default_factory=dict)

        schema = settings.schema(Plugin)
        self.assertEqual(schema["required"], ["path"])
        self.assertEqual(
            schema["properties"],
            {
                "path": {"type": "string", "description": "Where."},
                "mode": {"enum": ["a", "b"], "default": "a"},
                "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
                "weights": {
                    "type": "object",
                    "additionalProperties": {"type": "array", "items": {"type": "number"}},
                },
            },
        )

    def test_a_plugin_with_no_init_takes_nothing(self) -> None:
        schema = settings.schema(Handler)
        self.assertEqual((schema["properties"], schema["additionalProperties"]), ({}, False))

    def test_a_type_that_json_lacks_is_refused_by_name(self) -> None:
        @dataclass
        class Plugin:
            folder: Path

        with self.assertRaisesRegex(TypeError, "the setting `folder` cannot be"):
            settings.schema(Plugin)
