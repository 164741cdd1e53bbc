"""The official driver, at the other end of the tests: `shell.py DIR STEP`.

`run` takes a JSON string of Python from each line of standard input, runs it with `client` and the
names of `bson` in scope, and answers with a line of JSON: what the code left in `result`.
The other steps are for `server start`, which repeats them until they pass.
"""

import json
import sys
from pathlib import Path

import bson
from pymongo import MongoClient
from pymongo.errors import OperationFailure

USER, PASSWORD = "penstock", "sluice-gate"
ALREADY_INITIALIZED = 23


def connect(address: str) -> MongoClient[dict[str, object]]:
    return MongoClient(f"mongodb://{address}/?directConnection=true&w=majority")


def initiate(address: str) -> None:
    admin = connect(address).admin
    try:
        admin.command("replSetInitiate", {"_id": "test", "members": [{"_id": 0, "host": address}]})
    except OperationFailure as error:
        if error.code != ALREADY_INITIALIZED:
            raise
    admin.command("createUser", USER, pwd=PASSWORD, roles=["root"])


def run(address: str) -> None:
    client = connect(f"{USER}:{PASSWORD}@{address}")
    scope = {**vars(bson), "client": client}
    for line in sys.stdin:
        exec(json.loads(line), scope)
        print(json.dumps(scope.pop("result", None)), flush=True)


def main(folder: str, step: str) -> None:
    address = Path(folder, "address").read_text()
    if step == "run":
        run(address)
    elif step == "initiate":
        initiate(address)
    elif not connect(address).admin.command("hello")["isWritablePrimary"] and step == "primary":
        sys.exit("it is not the primary yet")


if __name__ == "__main__":
    main(*sys.argv[1:])
