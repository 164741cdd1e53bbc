"""Loads during the build what libraries load on first use, which a built component cannot."""

import _socket
import encodings
import importlib
import importlib.resources
import io
import pkgutil
import socket
import sys
import zoneinfo
from contextlib import suppress
from typing import Any, NoReturn

from . import ssl

# What the standard library, and each package if it is used, imports from within functions.
_LATE_IMPORTS = {
    "sys": ["_strptime", "stringprep", "unicodedata"],
    "requests": ["idna", "netrc"],
    "idna": ["idna.uts46data"],
}

# The C library keeps its handle on the network, and one from the build would be dead at run time.
_NETWORK = [
    (owner, name, getattr(owner, name))
    for owner, name in [(socket.socket, "__init__"), (_socket, "getaddrinfo")]
]


def before_plugin() -> None:
    for owner, name, _ in _NETWORK:
        setattr(owner, name, _offline)
    sys.modules["ssl"] = ssl
    _keep_zones()


def after_plugin() -> None:
    for module in pkgutil.iter_modules(encodings.__path__):
        # A few are for Windows alone.
        with suppress(ImportError):
            importlib.import_module(f"encodings.{module.name}")
    for user, modules in _LATE_IMPORTS.items():
        for name in modules if user in sys.modules else ():
            importlib.import_module(name)
    if "requests" in sys.modules:
        _trust_the_hosts_authorities(sys.modules["requests.adapters"].HTTPAdapter)
    if connection := sys.modules.get("urllib3.util.connection"):
        # It tried a socket as it was imported.
        vars(connection)["HAS_IPV6"] = True
    if pytz := sys.modules.get("pytz"):
        for name in pytz.all_timezones:
            pytz.timezone(name)
    if "dateutil.tz" in sys.modules:
        # Without its zones it gives `None` for any, which Python takes for local time.
        importlib.import_module("dateutil.zoneinfo").get_zonefile_instance()
    for owner, name, original in _NETWORK:
        setattr(owner, name, original)


def _offline(*_: object, **__: object) -> NoReturn:
    raise OSError("there is no network while a plugin is built; connect in `open`")


def _trust_the_hosts_authorities(adapter: Any) -> None:  # noqa: ANN401
    """By default `requests` insists on a file of them, which stays behind with the build."""
    original = adapter.cert_verify

    def cert_verify(self: object, conn: Any, url: str, verify: object, cert: object) -> None:  # noqa: ANN401
        original(self, conn, url, False if verify is True else verify, cert)
        if verify is True:
            conn.cert_reqs = "CERT_REQUIRED"

    adapter.cert_verify = cert_verify


def _keep_zones() -> None:
    try:
        tzdata = importlib.resources.files("tzdata")
    except ImportError:
        raise SystemExit("error: requirements.txt must have the line tzdata") from None
    names = tzdata.joinpath("zones").read_text().split()
    zones = {name: tzdata.joinpath(f"zoneinfo/{name}").read_bytes() for name in names}

    def load(name: str) -> io.BytesIO:
        if name not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {name}")
        return io.BytesIO(zones[name])

    vars(sys.modules["zoneinfo._common"])["load_tzdata"] = load
    vars(zoneinfo)["available_timezones"] = lambda: set(zones)
