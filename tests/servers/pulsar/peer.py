"""The other end in the tests, on Pulsar's own client. Messages are JSON lines.

peer.py send URL TOPIC OPTIONS    sends standard input; OPTIONS, in JSON, are the producer's
peer.py read URL TOPIC            prints all that the topic holds, a partition at a time
peer.py decode URL TOPIC SCHEMA   prints the values as a reader with that Avro schema gets them
peer.py share URL TOPIC COUNT     prints the keys that each Key_Shared consumer gets
"""

import contextlib
import json
import sys
from typing import Any

import _pulsar
import pulsar
from pulsar.schema import AvroSchema


def send(client: pulsar.Client, topic: str, options: dict[str, Any]) -> None:
    codec = getattr(pulsar.CompressionType, options.pop("compression", "NONE"))
    if "avro" in options:
        options["schema"] = AvroSchema(None, options.pop("avro"))
    producer = client.create_producer(
        topic,
        compression_type=codec,
        block_if_queue_full=True,
        send_timeout_millis=0,
        # A batch ends only when it is full, so that a test knows what each entry holds.
        batching_max_publish_delay_ms=3_600_000,
        **options,
    )
    results: list[pulsar.Result] = []
    messages = [json.loads(line) for line in sys.stdin]
    for message in messages:
        value = message["value"]
        if "key_hex" in message:
            # The public call takes only text as a key, and the C++ client below it any bytes.
            raw = _pulsar.MessageBuilder().content(value.encode())
            raw.partition_key(bytes.fromhex(message["key_hex"]))
            producer._producer.send(raw.build())
            results.append(pulsar.Result.Ok)
            continue
        producer.send_async(
            value.encode() if isinstance(value, str) else value,
            lambda result, _: results.append(result),
            partition_key=message.get("key"),
            properties={it["name"]: it["value"] for it in message.get("headers", [])},
            event_timestamp=message.get("timestamp"),
            ordering_key=message.get("ordering_key"),
            deliver_at=message.get("deliver_at"),
        )
    producer.flush()
    client.close()
    assert results == [pulsar.Result.Ok] * len(messages), set(results)


def read(client: pulsar.Client, topic: str) -> None:
    for partition in client.get_topic_partitions(topic):
        reader = client.create_reader(partition, pulsar.MessageId.earliest)
        while reader.has_message_available():
            message = reader.read_next(60_000)
            id, properties = message.message_id(), sorted(message.properties().items())
            line = {
                "key": message.partition_key() or None,
                "value": None if message.has_null_value() else message.data().decode(),
                "headers": [{"name": name, "value": text} for name, text in properties],
                "timestamp": message.event_timestamp() or None,
                "ordering_key": message.ordering_key() or None,
                "topic": partition.rsplit("/", 1)[1],
                "place": [id.ledger_id(), id.entry_id(), id.batch_index()],
            }
            print(json.dumps(line))
    client.close()


def decode(client: pulsar.Client, topic: str, schema: dict[str, Any]) -> None:
    for partition in client.get_topic_partitions(topic):
        avro = AvroSchema(None, schema)
        avro.attach_client(client._client)
        reader = client.create_reader(partition, pulsar.MessageId.earliest)
        while reader.has_message_available():
            print(json.dumps(avro.decode_message(reader.read_next(60_000)._message)))
    client.close()


def share(client: pulsar.Client, topic: str, count: int) -> None:
    consumers = [client.subscribe(topic, "keys", pulsar.ConsumerType.KeyShared) for _ in range(3)]
    print("ready", file=sys.stderr, flush=True)
    keys: list[set[str]] = [set() for _ in consumers]
    while count > 0:
        for consumer, seen in zip(consumers, keys, strict=True):
            with contextlib.suppress(pulsar.Timeout):
                while True:
                    seen.add(consumer.receive(20).partition_key())
                    count -= 1
    for seen in keys:
        print(json.dumps(sorted(seen)))
    client.close()


def main() -> None:
    verb, url, topic, *options = sys.argv[1:]
    # Its log would go to standard output.
    log = pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr")
    client = pulsar.Client(url, logger=log, operation_timeout_seconds=120)
    if verb == "send":
        send(client, topic, json.loads(options[0]))
    elif verb == "decode":
        decode(client, topic, json.loads(options[0]))
    elif verb == "share":
        share(client, topic, int(options[0]))
    else:
        read(client, topic)


main()
