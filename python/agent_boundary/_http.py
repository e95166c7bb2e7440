"""Sends single requests to a server (`harness serve --listen`), over connections that are kept."""

import http.client
import ipaddress
import json
import select
import ssl
import time
from urllib.parse import urlsplit

from ._engine import Message
from ._values import to_json

_IDLE_SECONDS = 5.0
"""A connection that has been idle for longer is not used again, as the server may be closing it."""
_MAX_IDLE_CONNECTIONS = 64
_CONNECT_SECONDS = 10.0


class NotSent(Exception):
    """No server has got the request, so it can safely be sent again."""


class ReplyLost(Exception):
    """The server may or may not have carried the request out."""


class Http:
    """One server's address and token. Threads may share it."""

    def __init__(self, url: str, token: str) -> None:
        address = urlsplit(url)
        host = address.hostname or ""
        if not host or address.scheme not in ("http", "https"):
            raise ValueError("`url` is an address such as https://harness.example.com")
        if address.scheme == "http" and not _is_loopback(host):
            raise ValueError("the token would cross the network in the clear; use https://")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("`token` has characters that no token has")
        self._host, self._port = host, address.port
        self._path = address.path.rstrip("/") + "/v1/"
        self._tls = ssl.create_default_context() if address.scheme == "https" else None
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []

    def post(self, op: str, body: Message, timeout: float) -> Message:
        """Returns the reply, which may be an `error`. Raises `NotSent` or `ReplyLost`."""
        data = to_json(body)
        connection = self._connection()
        try:
            connection.sock.settimeout(timeout)
            try:
                connection.request("POST", self._path + op, data, self._headers)
            except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                # A server that refuses a large body answers before it has read it, and hangs up.
                response = http.client.HTTPResponse(connection.sock, method="POST")
                response.begin()
                response.will_close = True
            else:
                response = connection.getresponse()
            text = response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, (OSError, http.client.HTTPException)):
                raise ReplyLost(f"the server's reply was lost: {error!r}") from error
            raise
        if (
            response.will_close
            or response.status >= 400
            or len(self._idle) >= _MAX_IDLE_CONNECTIONS
        ):
            connection.close()
        else:
            self._idle.append((connection, time.monotonic()))
        return _read_reply(response.status, text)

    def close(self) -> None:
        """Closes the idle connections. In a forked child, that leaves the parent's open."""
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.close()

    def _connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                break
            if time.monotonic() - since < _IDLE_SECONDS and not _has_hung_up(connection):
                return connection
            connection.close()
        if self._tls:
            connection = http.client.HTTPSConnection(
                self._host, self._port, timeout=_CONNECT_SECONDS, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(self._host, self._port, _CONNECT_SECONDS)
        try:
            connection.connect()
        except ssl.SSLCertVerificationError:
            # Trying again would not help, so this is no `NotSent`.
            connection.close()
            raise
        except OSError as error:
            connection.close()
            raise NotSent(f"the server cannot be reached: {error}") from error
        return connection


def _has_hung_up(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has nothing to read, unless the server has closed it."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


def _read_reply(status: int, text: bytes) -> Message:
    try:
        reply = json.loads(text)
    except ValueError:
        reply = None
    if isinstance(reply, dict) and ("ok" in reply or "go" in reply):
        return reply
    if (
        isinstance(reply, dict)
        and isinstance(reply.get("error"), dict)
        and "kind" in reply["error"]
    ):
        return reply
    # A proxy in front has answered. Only with a 4xx has it certainly not passed the request on.
    message = f"the server has answered {status}, and not as `harness serve` does"
    kind = {413: "too_large", 429: "too_many"}.get(status, "unavailable")
    if 300 <= status < 500:
        return {"error": {"kind": kind, "message": message}}
    raise ReplyLost(message)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
