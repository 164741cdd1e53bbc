"""The part of a Confluent Schema Registry's REST API that serializers use.

As a real one does by default, it refuses Avro that is invalid or not backward compatible. It gives
Protobuf back in the form in which it was sent. Under /private it asks for a login.
"""

import base64
import json
import sys
import threading
import uuid
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from avro.errors import AvroException
from avro.name import Names
from avro.schema import Schema, make_avsc_object

FOLDER = Path(sys.argv[1])
LOGIN = "Basic " + base64.b64encode(b"reader:se/cr+et").decode()

store = FOLDER / "store.json"
# Each subject has the ids of its versions.
schemas, subjects = json.loads(store.read_text()) if store.exists() else ([], {})
lock = threading.Lock()


class Refusal(Exception):
    """A status, the registry's own code, and a message."""


def by_id(number: int) -> dict:
    if not 1 <= number <= len(schemas):
        raise Refusal(404, 40403, f"Schema {number} not found")
    return {**schemas[number - 1], "id": number, "guid": str(uuid.UUID(int=number))}


def versions_of(subject: str) -> list[int]:
    if subject not in subjects:
        raise Refusal(404, 40401, f"Subject '{subject}' not found.")
    return subjects[subject]


def by_version(subject: str, version: int | str) -> dict:
    ids = versions_of(subject)
    version = len(ids) if version == "latest" else int(version)
    if not 1 <= version <= len(ids):
        raise Refusal(404, 40402, f"Version {version} not found.")
    return {**by_id(ids[version - 1]), "subject": subject, "version": version}


def stored_form(body: dict) -> dict:
    schema = {name: body[name] for name in ("schema", "schemaType", "references") if body.get(name)}
    if schema.get("schemaType") == "AVRO":
        del schema["schemaType"]
    return schema


def look_up(subject: str, schema: dict) -> dict:
    ids = versions_of(subject)
    for version, number in enumerate(ids, 1):
        if schemas[number - 1] == schema:
            return by_version(subject, version)
    raise Refusal(404, 40403, "Schema not found")


def parse_avro(schema: dict, names: Names) -> Schema:
    for reference in schema.get("references", []):
        if reference["name"] not in names.names:
            parse_avro(by_version(reference["subject"], reference["version"]), names)
    return make_avsc_object(json.loads(schema["schema"]), names)


def check_avro(subject: str, schema: dict) -> None:
    try:
        new = parse_avro(schema, Names())
    except (AvroException, ValueError) as why:
        raise Refusal(422, 42201, f"Invalid schema: {why}") from why
    if subject in subjects:
        old = parse_avro(by_version(subject, "latest"), Names())
        found = ReaderWriterCompatibilityChecker().get_compatibility(new, old)
        if found.compatibility is not SchemaCompatibilityType.compatible:
            raise Refusal(
                409, 409, "Schema being registered is incompatible with an earlier schema"
            )


def register(subject: str, schema: dict) -> dict:
    if all(schemas[number - 1] != schema for number in subjects.get(subject, [])):
        for reference in schema.get("references", []):
            by_version(reference["subject"], reference["version"])
        if "schemaType" not in schema:
            check_avro(subject, schema)
        if schema not in schemas:
            schemas.append(schema)
        subjects.setdefault(subject, []).append(schemas.index(schema) + 1)
        store.write_text(json.dumps([schemas, subjects]))
    return look_up(subject, schema)


def answer(path: list[str], body: dict | None) -> dict | list:
    match body, path:
        case None, ["schemas", "ids", number]:
            return by_id(int(number))
        case None, ["schemas", "guids", guid]:
            return by_id(uuid.UUID(guid).int)
        case None, ["schemas", "ids", number, "subjects"]:
            return [name for name, ids in subjects.items() if int(number) in ids]
        case None, ["subjects"]:
            return list(subjects)
        case None, ["subjects", subject, "versions"]:
            return [index + 1 for index in range(len(versions_of(subject)))]
        case None, ["subjects", subject, "versions", version]:
            return by_version(subject, version)
        case dict(), ["subjects", subject]:
            return look_up(subject, stored_form(body))
        case dict(), ["subjects", subject, "versions"]:
            return register(subject, stored_form(body))
    raise Refusal(404, 404, "HTTP 404 Not Found")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.serve(None)

    def do_POST(self) -> None:
        self.serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def serve(self, body: dict | None) -> None:
        path = [unquote(step) for step in urlsplit(self.path).path.split("/")[1:]]
        try:
            if path[0] == "private":
                del path[0]
                if self.headers["Authorization"] != LOGIN:
                    raise Refusal(401, 401, "Unauthorized")
            with lock:
                status, reply = 200, answer(path, body)
        except Refusal as refusal:
            status, code, message = refusal.args
            reply = {"error_code": code, "message": message}
        encoded = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


# The Avro library warns of logical types that it does not know.
warnings.simplefilter("ignore")
host, port = (FOLDER / "address").read_text().split(":")
server = ThreadingHTTPServer((host, int(port)), Handler)
(FOLDER / "ready").touch()
server.serve_forever()
