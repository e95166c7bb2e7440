"""Starts the engine (`harness serve`), writes requests to it and delivers its replies."""

import atexit
import contextlib
import importlib.metadata
import itertools
import json
import os
import shutil
import subprocess
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any

from ._errors import ObserveModeWarning, Unavailable, unwrap
from ._values import to_json

PROTOCOL_VERSION = 1

Message = dict[str, Any]
"""A JSON object of the engine's protocol: a request, a reply, or a part of one."""
Listener = Callable[[Message], object]

# Every live engine and connection, for the handlers that run after a fork and at exit.
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def binary() -> str:
    """Finds `harness`: in `HARNESS_BIN`, else among this package's files, else on the PATH."""
    if named := os.environ.get("HARNESS_BIN"):
        return named
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("agent-boundary") or []:
            if file.name == "harness" and os.path.isfile(path := str(file.locate())):
                return path
    return shutil.which("harness") or "harness"


class Connection:
    """The pipes to one engine process. Once the process has ended, each request gets an error."""

    def __init__(self, command: list[str], folder: str, environment: Mapping[str, str]) -> None:
        try:
            self.process = subprocess.Popen(
                command,
                # A buffered pipe has a lock. If another thread held it during a fork, the child
                # would inherit a lock that is never released.
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=folder,
                env=environment,
                # Ctrl-C must not reach the engine, which still has to record how each call ended.
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"Not run: the engine cannot be started: {error}") from error
        self.is_open = True
        self._warning: str | None = None
        self._ids = itertools.count(1)
        self._listeners: dict[int, Listener] = {}
        self._write_lock = threading.Lock()
        _connections.add(self)
        threading.Thread(target=self._listen, name="agent-boundary", daemon=True).start()

    def send(self, request: Message, listener: Listener | None = None) -> int:
        """Writes a request and returns its id.

        `listener` is called with each reply, possibly from another thread. It always gets a last
        reply: if the engine dies, that is an `unavailable` error.
        """
        request_id = next(self._ids)
        line = to_json({"id": request_id, **request}) + b"\n"
        if listener:
            self._listeners[request_id] = listener
        with self._write_lock:
            rest = memoryview(line)
            try:
                while rest and self.is_open and self.process.stdin:
                    rest = rest[self.process.stdin.write(rest) :]
            except (OSError, ValueError):
                pass
            finally:
                # After a partly written line, the engine would read the next request as the rest
                # of that line. So the connection cannot be used again.
                if rest:
                    self.close_stdin()
        if not self.is_open:
            self._fail(request_id)
        return request_id

    def request(self, request: Message) -> Any:
        """Sends a request that has a single reply, waits for that, and returns its `ok` value."""
        inbox: SimpleQueue[Message] = SimpleQueue()
        self.send(request, inbox.put)
        return unwrap(inbox.get())

    def show_warning(self) -> None:
        """Issues the warning that a reply has brought, if any.

        The thread that reads replies must not do that, since a filter may turn it into an error.
        """
        warning, self._warning = self._warning, None
        if warning:
            warnings.warn(warning, ObserveModeWarning, stacklevel=2)

    def close_stdin(self) -> None:
        """Closes the engine's stdin. The engine then abandons each running call, and exits."""
        self.is_open = False
        if self.process.stdin:
            self.process.stdin.close()

    def close(self) -> None:
        if self.is_open:
            with self._write_lock:
                self.close_stdin()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(15)

    def close_after_fork(self) -> None:
        """Closes a forked child's copy of the pipe to the engine.

        The engine learns of its client's death when its stdin ends, which a copy would prevent.
        """
        self._write_lock = threading.Lock()
        self.close_stdin()

    def _listen(self) -> None:
        """Hands each reply to the listener of its request, until the engine's stdout ends."""
        assert self.process.stdout
        try:
            with self.process.stdout as output, open(output.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    reply = json.loads(line)
                    if "warning" in reply:
                        self._warning = reply["warning"]
                    # Every reply but a `go` is the last one to its request.
                    take = self._listeners.get if "go" in reply else self._listeners.pop
                    if listener := take(reply["id"], None):
                        listener(reply)
        except (ValueError, KeyError, TypeError):
            pass  # The engine died in the middle of a line.
        finally:
            self.is_open = False
            for request_id in list(self._listeners):
                self._fail(request_id)
            with self._write_lock:
                self.close_stdin()
            self.process.wait()

    def _fail(self, request_id: int) -> None:
        if listener := self._listeners.pop(request_id, None):
            listener({"error": {"kind": "unavailable", "message": "the engine has ended."}})


class Engine:
    """Starts the engine's process on first use, and again after it has died or we have forked."""

    is_remote = False

    def __init__(self, variables: Mapping[str, str]) -> None:
        # The folder and the environment are captured here, so that a later restart finds the same
        # policy and journal even if the program has changed either.
        self._start = ([binary(), "serve"], os.getcwd(), {**os.environ, **variables})
        self._start[2].pop("HARNESS_SERVER", None)
        self._connection: Connection | None = None
        self._start_lock = threading.Lock()
        _engines.add(self)

    def running(self) -> Connection | None:
        connection = self._connection
        return connection if connection and connection.is_open else None

    def connection(self) -> Connection:
        with self._start_lock:
            if running := self.running():
                return running
            connection = Connection(*self._start)
            try:
                connection.request({"op": "hello", "version": PROTOCOL_VERSION})
            except BaseException:
                connection.close()
                raise
            weakref.finalize(self, connection.close_stdin).atexit = False
            self._connection = connection
            return connection

    def close(self) -> None:
        if connection := self._connection:
            connection.close()


def _after_fork() -> None:
    for connection in _connections:
        connection.close_after_fork()
    for engine in _engines:
        engine._start_lock = threading.Lock()


@atexit.register
def _close_all() -> None:
    for connection in list(_connections):
        connection.close()


os.register_at_fork(after_in_child=_after_fork)
