"""Stands in for the module `ssl`, which the interpreter lacks, with the host's TLS.

It has the client's side, as far as `http.client`, `urllib3` and the like use it.
"""

import enum
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import tls

T = TypeVar("T")
File = str | os.PathLike[str]

# The most that the host takes in one call.
_STEP_BYTES = 64 << 10

# urllib3 goes by these to learn whether names are checked for it.
OPENSSL_VERSION = "OpenSSL 3 interface to the TLS of Penstock"
OPENSSL_VERSION_INFO = (3, 0, 0, 0, 0)
OPENSSL_VERSION_NUMBER = 0x30000000
HAS_NEVER_CHECK_COMMON_NAME = HAS_SNI = True

CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED = range(3)
PROTOCOL_TLS, PROTOCOL_TLS_CLIENT = 2, 16
OP_NO_COMPRESSION = OP_NO_TICKET = OP_NO_SSLv2 = OP_NO_SSLv3 = OP_NO_TLSv1 = OP_NO_TLSv1_1 = 0
VERIFY_X509_PARTIAL_CHAIN = VERIFY_X509_STRICT = 0


class Purpose(enum.Enum):
    SERVER_AUTH = 1


class TLSVersion(enum.IntEnum):
    MINIMUM_SUPPORTED = -2
    MAXIMUM_SUPPORTED = -1
    TLSv1_2 = 0x303


class SSLError(OSError):
    reason: str | None = None
    """The code of the host's fault, such as `unknown-issuer`."""


class SSLCertVerificationError(SSLError, ValueError):
    pass


class SSLEOFError(SSLError):
    pass


class SSLWantReadError(SSLError):
    pass


class SSLWantWriteError(SSLError):
    pass


CertificateError = SSLCertVerificationError


def _fault(code: str, message: str) -> SSLError:
    is_about_server = code in ("unknown-issuer", "wrong-name", "expired", "bad-certificate")
    error = (SSLCertVerificationError if is_about_server else SSLError)(message)
    error.reason = code
    return error


def _ask(call: Callable[..., T], *arguments: object) -> T:
    try:
        return call(*arguments)
    except Err as refusal:
        raise _fault(refusal.value.code, refusal.value.message) from None


def _read(file: File) -> str:
    return Path(file).read_text(errors="replace")


class SSLContext:
    options = verify_flags = 0
    verify_mode = CERT_REQUIRED
    check_hostname = True
    post_handshake_auth = None
    minimum_version = TLSVersion.TLSv1_2

    def __init__(self, protocol: int = PROTOCOL_TLS_CLIENT) -> None:
        self._ca: str | None = None
        self._client: tuple[str, str] | None = None

    def load_default_certs(self, purpose: Purpose = Purpose.SERVER_AUTH) -> None:
        """The public authorities are trusted unless others are loaded."""

    def set_alpn_protocols(self, protocols: list[str]) -> None:
        """The host offers none, so a server speaks its default."""

    def load_verify_locations(
        self, cafile: File | None = None, capath: File | None = None, cadata: str | None = None
    ) -> None:
        if capath:
            raise _fault("invalid-ca", "a folder of certificates is not supported; give one file")
        # That file stays behind with the build, and the host has the same authorities.
        if cafile and not os.fspath(cafile).endswith("certifi/cacert.pem"):
            cadata = f"{_read(cafile)}\n{cadata or ''}"
        if cadata:
            self._ca = f"{self._ca or ''}\n{cadata}"
            self._check()

    def load_cert_chain(
        self, certfile: File, keyfile: File | None = None, password: object = None
    ) -> None:
        self._client = _read(certfile), _read(keyfile or certfile)
        self._check()

    def wrap_socket(
        self,
        sock: socket.socket,
        server_side: bool = False,
        do_handshake_on_connect: bool = True,
        suppress_ragged_eofs: bool = True,
        server_hostname: str | None = None,
    ) -> "SSLSocket":
        if server_side or not server_hostname:
            raise _fault("invalid-name", "TLS is for clients, and needs server_hostname")
        if self.verify_mode == CERT_NONE:
            raise _fault("unknown-issuer", "verifying the certificate cannot be turned off")
        session = self._start(server_hostname.encode("idna").decode())
        return SSLSocket(sock, session, suppress_ragged_eofs)

    def _check(self) -> None:
        # A session touches no socket, so any name will do.
        with self._start("localhost"):
            pass

    def _start(self, name: str) -> tls.Session:
        if self._client:
            return _ask(tls.Session.start_with_cert, name, self._ca, *self._client)
        return _ask(tls.Session.start, name, self._ca)


def create_default_context(
    purpose: Purpose = Purpose.SERVER_AUTH,
    *,
    cafile: File | None = None,
    capath: File | None = None,
    cadata: str | None = None,
) -> SSLContext:
    context = SSLContext()
    context.load_verify_locations(cafile, capath, cadata)
    return context


_create_default_https_context = _create_stdlib_context = create_default_context


class SSLSocket(socket.socket):
    """Takes over a socket that is connected, and shakes hands at once."""

    def __init__(self, sock: socket.socket, session: tls.Session, allows_cut: bool) -> None:
        timeout = sock.gettimeout()
        super().__init__(sock.family, sock.type, sock.proto, sock.detach())
        self.settimeout(timeout)
        self._session, self._allows_cut, self._plaintext = session, allows_cut, bytearray()
        try:
            self._take(b"")
            while self._phase == tls.Phase.HANDSHAKE:
                if not self._fill():
                    raise SSLEOFError("the server closed the connection during the handshake")
        except OSError:
            self.close()
            raise

    def do_handshake(self) -> None:
        pass

    def selected_alpn_protocol(self) -> None:
        return None

    def pending(self) -> int:
        return len(self._plaintext)

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        while not self._plaintext and self._phase == tls.Phase.OPEN:
            if not self._fill():
                if self._allows_cut:
                    break
                raise SSLEOFError("the connection was cut")
        data = bytes(self._plaintext[:size])
        del self._plaintext[:size]
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:  # noqa: ANN401
        view = memoryview(buffer).cast("B")
        data = self.recv(nbytes or len(view))
        view[: len(data)] = data
        return len(data)

    def send(self, data: Any, flags: int = 0) -> int:  # noqa: ANN401
        self.sendall(data)
        return memoryview(data).nbytes

    def sendall(self, data: Any, flags: int = 0) -> None:  # noqa: ANN401
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _STEP_BYTES):
            super().sendall(_ask(self._session.send, bytes(view[start : start + _STEP_BYTES])))

    read, write = recv, send

    def _fill(self) -> bool:
        try:
            ciphertext = super().recv(_STEP_BYTES)
        except BlockingIOError:
            raise SSLWantReadError("nothing has arrived") from None
        if ciphertext:
            self._take(ciphertext)
        return bool(ciphertext)

    def _take(self, ciphertext: bytes) -> None:
        received = _ask(self._session.receive, ciphertext)
        self._plaintext += received.plaintext
        self._phase = received.phase
        if received.reply:
            super().sendall(received.reply)
