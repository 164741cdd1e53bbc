"""Confluent's own serializers, as the other side of each format.

`peer.py write FORMAT REGISTRY SUBJECT` prints the orders as `penstock produce --json` takes them.
`peer.py read FORMAT REGISTRY SUBJECT` fails unless the envelopes on its input hold those orders.
`peer.py show avro REGISTRY SUBJECT` prints the key and the value of each envelope.
"""

import base64
import json
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.serialization import SerializationContext

verb, form, address, topic = sys.argv[1:]
registry = SchemaRegistryClient({"url": f"http://{address}"})
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}

# A serializer's maker, the deserializer, and the orders.
Peer = tuple[Callable, Callable, list]


def referring(schema: dict, kind: str, name: str, referenced: dict) -> Schema:
    subject = f"{topic}-reference"
    registry.register_schema(subject, Schema(json.dumps(referenced), kind))
    return Schema(json.dumps(schema), kind, [SchemaReference(name, subject, 1)])


def avro() -> Peer:
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

    def record(name: str, /, **fields: object) -> dict:
        fields = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": name, "fields": fields}

    def logical(base: str, name: str, **more: int) -> list:
        return ["null", {"type": base, "logicalType": name, **more}]

    def serializer(conf: dict) -> Callable:
        order = record(
            "shop.Order",
            id="long",
            total=logical("bytes", "decimal", precision=30, scale=2),
            at=logical("long", "timestamp-micros"),
            day=logical("int", "date"),
            opens=logical("int", "time-millis"),
            token=logical("string", "uuid"),
            customer=["null", "shop.Customer"],
            tags={"type": "map", "values": ["null", "long", "string"]},
        )
        customer = record("shop.Customer", name="string", photo="bytes")
        return AvroSerializer(
            registry, referring(order, "AVRO", "shop.Customer", customer), conf=conf
        )

    full = {
        "id": 2**53 + 1,
        "total": Decimal("-1234567890123456789012.30"),
        "at": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        "day": date(2024, 2, 29),
        "opens": time(9, 30),
        "token": UUID(int=1),
        "customer": {"name": "Zoë", "photo": b"\0\xff"},
        "tags": {"a": 1, "b": "1", "c": None},
    }
    empty = dict.fromkeys(full) | {"id": 0, "tags": {}}
    return serializer, AvroDeserializer(registry, conf=BY_TOPIC), [full, empty]


def protobuf() -> Peer:
    from confluent_kafka.schema_registry.confluent.type import decimal_pb2
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
    from google.protobuf import (
        descriptor_pb2,
        descriptor_pool,
        message_factory,
        text_format,
        timestamp_pb2,
    )

    pool = descriptor_pool.DescriptorPool()
    for module in decimal_pb2, timestamp_pb2:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for file in (
        """name: "customer.proto" package: "shop" syntax: "proto3"
        message_type { name: "Customer" field { name: "name" number: 1 type: TYPE_STRING } }""",
        """name: "order.proto" package: "shop" syntax: "proto3"
        dependency: ["customer.proto", "confluent/type/decimal.proto"]
        dependency: "google/protobuf/timestamp.proto"
        message_type { name: "Other" }
        message_type { name: "Order"
            field { name: "id" number: 1 type: TYPE_SINT64 }
            field { name: "total" number: 2 type_name: ".confluent.type.Decimal" }
            field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
            field { name: "customer" number: 4 type_name: ".shop.Customer" }
            field { name: "sizes" number: 5 type: TYPE_INT32 label: LABEL_REPEATED }
        }""",
    ):
        pool.Add(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()))
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    full = order(
        id=-(2**53) - 1,
        total={"value": b"\x04\xce", "precision": 4, "scale": 2},
        at={"seconds": -1, "nanos": 999_999_000},
        customer={"name": "Zoë"},
        sizes=[-1, 300],
    )
    deserializer = ProtobufDeserializer(order, BY_TOPIC, registry)
    return lambda conf: ProtobufSerializer(order, registry, conf), deserializer, [full, order()]


def json_schema() -> Peer:
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer

    def serializer(conf: dict) -> Callable:
        fields = {"id": {"type": "integer"}, "customer": {"$ref": "customer.json"}}
        order = {"title": "Order", "type": "object", "properties": fields, "required": ["id"]}
        customer = {"type": ["object", "null"], "properties": {"name": {"type": "string"}}}
        return JSONSerializer(
            referring(order, "JSON", "customer.json", customer), registry, conf=conf
        )

    orders = [{"id": 2**53 + 1, "customer": {"name": "Zoë"}}, {"id": 0, "customer": None}]
    return serializer, JSONDeserializer(None, None, registry, BY_TOPIC), orders


def member(envelope: dict, name: str) -> bytes | None:
    if f"{name}_base64" in envelope:
        return base64.b64decode(envelope[f"{name}_base64"])
    return envelope[name] and envelope[name].encode()


serializer, deserialize, orders = {"avro": avro, "protobuf": protobuf, "json-schema": json_schema}[
    form
]()
if verb == "write":
    # The second has its schema's id in a header.
    for order, conf in zip(
        orders, [{}, {"schema.id.serializer": header_schema_id_serializer}], strict=True
    ):
        context = SerializationContext(topic, "value", [])
        value = serializer(BY_TOPIC | conf)(order, context)
        headers = [
            {"name": name, "value_base64": base64.b64encode(it).decode()}
            for name, it in context.headers
        ]
        print(json.dumps({"value_base64": base64.b64encode(value).decode(), "headers": headers}))
elif verb == "read":
    context = SerializationContext(topic, "value")
    found = [deserialize(member(json.loads(line), "value"), context) for line in sys.stdin]
    assert found == orders, found
else:
    for line in sys.stdin:
        sides = [
            deserialize(member(json.loads(line), it), SerializationContext(topic, it))
            for it in ("key", "value")
        ]
        print(*sides)
