"""HTTP and HTTPS through `requests`, with each failure as an `Error` of the right cause."""

import json
import ssl
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote, quote_plus, unquote_plus, urljoin, urlsplit

import requests

from .errors import BadRecord, Error, Fatal, InvalidConfig, Transient

# A server cannot hold a pipeline up for longer than this at a time.
_MAX_RETRY_AFTER = 300

# Enough for an API's own error, and little enough to keep with each dead letter.
_DETAIL_LENGTH = 1024
_QUOTE_LENGTH = 200

# Hiding anything shorter would garble a response. A key in a path is longer than words tend to be.
_MIN_SECRET_LENGTH = 4
_MIN_PATH_SECRET_LENGTH = 16
_PUBLIC_HEADERS = ("accept", "connection", "content-length", "content-type", "host", "user-agent")

# The share of a token's life after which it is renewed.
_RENEW_AT = 0.9

_TLS_ADVICE = {
    "unknown-issuer": "; give the client the certificate of the authority that signed it",
    "not-tls": "; check the URL's scheme and port",
    "client-cert-refused": "; it must be within its dates, and from an authority that it trusts",
}


@dataclass(frozen=True)
class OAuth:
    """OAuth 2.0 client credentials."""

    token_url: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    """More fields of the request for a token, such as `audience`."""
    in_body: bool = False
    """Whether the id and the secret go among those fields, and not in a Basic header."""


class Session(requests.Session):
    """A `requests.Session` for one server, in which any status but a 2xx raises an `Error`.

    A request's URL is resolved against `url` as a link would be, and must stay on that server.
    408, 429 and 5xx are `Transient`, those in `bad_record_statuses` are `BadRecord`, those in
    `allowed_statuses` are returned, and the rest are `Fatal`. Redirects are not followed.
    """

    def __init__(
        self,
        url: str,
        *,
        ca_file: str | None = None,
        client_cert_file: str | None = None,
        client_key_file: str | None = None,
        oauth: OAuth | None = None,
        bad_record_statuses: Collection[int] = (),
        allowed_statuses: Collection[int] = (),
        timeout: float = 30,
    ) -> None:
        super().__init__()
        for given in (url, oauth.token_url if oauth else url):
            if not _origin(given):
                raise InvalidConfig("a URL must begin with http:// or https://, and name a host")
        _check_files(ca_file, client_cert_file, client_key_file)
        self.trust_env = False
        self.verify = ca_file or True
        if client_cert_file:
            self.cert = client_cert_file, client_key_file or client_cert_file
        self._url, self._oauth, self._timeout = url, oauth, timeout
        self._blaming, self._allowed = bad_record_statuses, allowed_statuses
        self._token, self._expiry = "", 0.0

    def request(self, method: str, url: str, **named: Any) -> requests.Response:  # type: ignore[override]  # noqa: ANN401
        url = urljoin(self._url, url)
        if _origin(url) != _origin(self._url):
            why = f"a request for {_server(self._url)} leads elsewhere, and credentials stay there"
            raise Fatal("redirected", why)
        is_old = time.monotonic() < self._expiry
        response = self._send_with_token(method, url, named)
        # A token can be revoked before its time. A stream cannot be sent twice.
        if response.status_code == 401 and is_old and not isinstance(named.get("data"), Iterator):
            self._expiry = 0
            response = self._send_with_token(method, url, named)
        if response.status_code // 100 != 2 and response.status_code not in self._allowed:
            raise status_error(response, self._blaming)
        return response

    def _send_with_token(self, method: str, url: str, named: dict[str, Any]) -> requests.Response:
        if self._oauth:
            if time.monotonic() >= self._expiry:
                self._renew(self._oauth)
            bearer = {"Authorization": f"Bearer {self._token}"}
            named = named | {"headers": {**(named.get("headers") or {}), **bearer}}
        return self._send(method, url, named)

    def _send(self, method: str, url: str, named: dict[str, Any]) -> requests.Response:
        named = {"timeout": self._timeout} | named | {"allow_redirects": False}
        try:
            return super().request(method, url, **named)
        except requests.RequestException as why:
            raise explain(why) from None

    def _renew(self, oauth: OAuth) -> None:
        form = {"grant_type": "client_credentials", "scope": oauth.scope, **oauth.params}
        # The session's own headers and query are meant for the API alone.
        named: dict[str, Any] = {
            "headers": dict.fromkeys(self.headers) | {"Accept": "application/json"},
            "params": dict.fromkeys(self.params),
            "data": form,
        }
        if oauth.in_body:
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
        else:
            named["auth"] = quote_plus(oauth.client_id), quote_plus(oauth.client_secret)
        asked = time.monotonic()
        response = self._send("POST", oauth.token_url, named)
        if response.status_code != 200:
            error = status_error(response, secrets=[oauth.client_secret])
            kind = Transient if isinstance(error, Transient) else Fatal
            code = "unavailable" if kind is Transient else "unauthorized"
            why = f"cannot get a token: {error.message}"
            raise kind(code, why, retry_after=error.retry_after, details=error.details)
        try:
            answer = response.json()
            life = float(answer.get("expires_in") or "inf")
            self._token, self._expiry = answer["access_token"], asked + life * _RENEW_AT
        except (ValueError, TypeError, KeyError, AttributeError):
            why = f"{_server(oauth.token_url)} answered with no access_token; check the token URL"
            raise Fatal("unauthorized", why) from None


def status_error(
    response: requests.Response,
    bad_record_statuses: Collection[int] = (),
    secrets: Collection[str] = (),
) -> Error:
    """The error for a status. One that is not known to blame a record never skips any."""
    status = response.status_code
    kind: type[Error] = Fatal
    if status in bad_record_statuses:
        kind, code = BadRecord, "record-too-large" if status == 413 else "invalid-record"
    elif status in (408, 429) or status >= 500:
        kind, code = Transient, "unavailable"
    elif status in (401, 403, 407):
        code = "unauthorized"
    elif status in (404, 410):
        code = "unknown-topic"
    else:
        code = "redirected" if status // 100 == 3 else "request-refused"
    body = response.content.decode(errors="replace")
    body = _hide(body, [*secrets, *_secrets(response.request)])[:_DETAIL_LENGTH]
    message = f"{_server(response.url)} answered {status}"
    if quoted := " ".join(body.split())[:_QUOTE_LENGTH]:
        message += f": {quoted}"
    if code == "redirected":
        message += "; redirects are not followed, so use the final address"
    details = {"http.status": str(status), "http.body": body}
    if (wait := _retry_after(response.headers.get("Retry-After", ""))) is not None:
        details["http.retry_after"] = str(wait)
        wait = min(wait, _MAX_RETRY_AFTER)
    return kind(code, message, retry_after=wait, details=details)


def explain(why: requests.RequestException) -> Error:
    """The error for an exception of `requests`, whose own text would show the URL."""
    if isinstance(why, requests.HTTPError) and why.response is not None:
        return status_error(why.response)
    if isinstance(why, requests.JSONDecodeError | requests.exceptions.ContentDecodingError):
        return Fatal("unreadable-answer", f"cannot decode the server's answer: {why}")
    server = _server(str(why.request.url)) if why.request is not None else "the server"
    if isinstance(why, ValueError | requests.TooManyRedirects):
        return Fatal("invalid-request", f"cannot make the request: {type(why).__name__}")
    root: BaseException = why
    while not isinstance(root, ssl.SSLError) and (cause := root.__cause__ or root.__context__):
        root = cause
    if isinstance(root, ssl.SSLError) and root.reason not in ("broken", None):
        advice = _TLS_ADVICE.get(root.reason, "")
        return Fatal("tls-failed", f"TLS with {server} failed: {root}{advice}")
    if isinstance(root, PermissionError):
        return InvalidConfig(f"cannot connect to {server}")
    if isinstance(root, TimeoutError):
        message = f"{server} is silent; if it is only slow, raise the timeout"
        return Transient("unavailable", message, details={"timed-out": "true"})
    return Transient("unavailable", f"the request to {server} failed: {root}")


def _check_files(ca: str | None, cert: str | None, key: str | None) -> None:
    if key and not cert:
        raise InvalidConfig("a client key needs its certificate")
    try:
        context = ssl.create_default_context(cafile=ca or None)
        if cert:
            context.load_cert_chain(cert, key or None)
    except OSError as why:
        raise InvalidConfig(f"cannot use the certificates: {why}") from None


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    is_valid = parts.hostname and parts.scheme in ("http", "https") and "\\" not in parts.netloc
    return (parts.scheme, parts.hostname or "", port) if is_valid else None


def _server(url: str) -> str:
    """The host and port. The rest of a URL may be a secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _retry_after(text: str) -> int | None:
    if text.isdecimal():
        return int(text)
    date = parsedate_tz(text)
    return date and max(round(mktime_tz(date) - time.time()), 0)


def _secrets(request: requests.PreparedRequest) -> Iterator[str]:
    """What a server must not get into an error by quoting the request."""
    parts = urlsplit(request.url or "")
    yield parts.password or ""
    yield from (part for part in parts.path.split("/") if len(part) >= _MIN_PATH_SECRET_LENGTH)
    for pair in parts.query.split("&"):
        value = pair.split("=", 1)[-1]
        yield from (value, unquote_plus(value))
    for name, header in request.headers.items():
        if name.lower() not in _PUBLIC_HEADERS:
            text = header.decode("latin-1") if isinstance(header, bytes) else header
            yield from (text, text.rpartition(" ")[2])


def _hide(text: str, secrets: list[str]) -> str:
    forms = set()
    for secret in (it for it in secrets if len(it) >= _MIN_SECRET_LENGTH):
        escaped = json.dumps(secret)[1:-1]
        forms |= {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")}
    # The longest come first, so that none is left half hidden by a part of itself.
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return text
