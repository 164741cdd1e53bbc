"""`orders.py BROKER REGISTRY TOPIC` sends Avro orders: for each line `FIRST END`, those ids."""

import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

SCHEMA = """{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "int"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "total",
     "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
    {"name": "note", "type": ["null", "string"]}]}"""

broker, registry, topic = sys.argv[1:]
serialize = AvroSerializer(SchemaRegistryClient({"url": f"http://{registry}"}), SCHEMA)
producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})
for line in sys.stdin:
    for number in range(*map(int, line.split())):
        order = {
            "id": number,
            "at": datetime(2024, 3, 1, 23, 59, 59, 123000, UTC) + timedelta(days=number % 3),
            "total": Decimal(number).scaleb(-2),
            "note": None if number % 2 else "even",
        }
        value = serialize(order, SerializationContext(topic, MessageField.VALUE))
        producer.produce(topic, value, key=str(number))
    producer.flush()
