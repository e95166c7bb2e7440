"""The `harness serve` process, and the replies that each request waits for."""

import atexit
import contextlib
import importlib.metadata
import itertools
import json
import os
import shutil
import subprocess
import threading
import weakref
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any

from ._errors import Unavailable, unwrap

VERSION = 1

Reply = dict[str, Any]
Listener = Callable[[Reply], object]

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def binary() -> str:
    """`HARNESS_BIN`, else the command that was installed with this package, else the PATH's."""
    if named := os.environ.get("HARNESS_BIN"):
        return named
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("agent-boundary") or []:
            if file.name == "harness" and os.path.isfile(path := str(file.locate())):
                return path
    return shutil.which("harness") or "harness"


class Connection:
    """One engine process. Once it has ended, each request gets an error."""

    def __init__(self, command: list[str], folder: str, environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        try:
            # Its own session, so that Ctrl-C leaves it to record how the calls ended. Unbuffered,
            # since a buffer's lock could be held by a thread that a fork leaves behind.
            self.process = subprocess.Popen(
                command, 0, None, pipe, pipe, cwd=folder, env=environment, start_new_session=True
            )
        except OSError as error:
            raise Unavailable(f"Not run: the engine cannot be started: {error}") from error
        self.is_open = True
        self._ids = itertools.count(1)
        self._listeners: dict[int, Listener] = {}
        self._writing = threading.Lock()
        _connections.add(self)
        threading.Thread(target=self._listen, name="agent-boundary", daemon=True).start()

    def send(self, request: Reply, listener: Listener | None = None) -> int:
        """`listener` gets each reply, in any thread, and always a last one."""
        number = next(self._ids)
        line = json.dumps({"id": number, **request}, allow_nan=False).encode() + b"\n"
        if listener:
            self._listeners[number] = listener
        with self._writing:
            rest = memoryview(line)
            try:
                while rest and self.is_open and self.process.stdin:
                    rest = rest[self.process.stdin.write(rest) :]
            except (OSError, ValueError):
                pass
            finally:
                # Half a line would swallow the next one.
                if rest:
                    self.hang_up()
        if not self.is_open:
            self._fail(number)
        return number

    def ask(self, request: Reply) -> Any:
        inbox: SimpleQueue[Reply] = SimpleQueue()
        self.send(request, inbox.put)
        return unwrap(inbox.get())

    def hang_up(self) -> None:
        """The engine then gives up each call that is under way, and exits."""
        self.is_open = False
        if self.process.stdin:
            self.process.stdin.close()

    def close(self) -> None:
        if self.is_open:
            with self._writing:
                self.hang_up()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(15)

    def disown(self) -> None:
        """After a fork. A copy of the pipe would keep the engine from seeing its client die."""
        self._writing = threading.Lock()
        self.hang_up()

    def _listen(self) -> None:
        assert self.process.stdout
        try:
            with self.process.stdout as output, open(output.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    reply = json.loads(line)
                    take = self._listeners.get if "go" in reply else self._listeners.pop
                    if listener := take(reply["id"], None):
                        listener(reply)
        except (ValueError, KeyError, TypeError):
            pass  # A line that was cut off by the engine's death.
        finally:
            self.is_open = False
            for number in list(self._listeners):
                self._fail(number)
            with self._writing:
                self.hang_up()
            self.process.wait()

    def _fail(self, number: int) -> None:
        if listener := self._listeners.pop(number, None):
            listener({"error": {"kind": "unavailable", "message": "the engine has ended."}})


class Engine:
    """Starts the process when it is first needed, and again after its death or a fork."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        # As they are now, so that a later start finds the same policy and journal.
        self._start = ([binary(), "serve"], os.getcwd(), {**os.environ, **variables})
        self._connection: Connection | None = None
        self._starting = threading.Lock()
        _engines.add(self)

    def running(self) -> Connection | None:
        connection = self._connection
        return connection if connection and connection.is_open else None

    def connection(self) -> Connection:
        with self._starting:
            if running := self.running():
                return running
            connection = Connection(*self._start)
            try:
                connection.ask({"op": "hello", "version": VERSION})
            except BaseException:
                connection.close()
                raise
            weakref.finalize(self, connection.hang_up).atexit = False
            self._connection = connection
            return connection

    def close(self) -> None:
        if connection := self._connection:
            connection.close()


def _after_fork() -> None:
    for connection in _connections:
        connection.disown()
    for engine in _engines:
        engine._starting = threading.Lock()


@atexit.register
def _close_all() -> None:
    for connection in list(_connections):
        connection.close()


os.register_at_fork(after_in_child=_after_fork)
