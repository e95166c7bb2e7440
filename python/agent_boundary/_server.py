"""A server in the engine's place. It takes the same requests, and gives the same replies.

On stdio, the engine holds a call open and notices when we die. A server holds nothing open. So this
module keeps each running call's lease alive, and sends again whatever is safe to send again.
"""

import functools
import itertools
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from ._engine import Listener, Message
from ._errors import ObserveModeWarning, unwrap
from ._http import Http, NotSent, ReplyLost
from ._values import UNSTORED

_PATIENCE = 10.0
"""For how many seconds a request is sent again while no server takes it."""
_TIMEOUT = 70.0
"""How long a reply may take. A server lets a call wait for 50 seconds at most."""
_WAITING_KINDS = ("pending", "held", "running")
_UNREPEATABLE_OPS = ("call", "approve", "resolve", "reconcile")
"""If the reply to one of these is lost, a second request could mean something else than the first."""

_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


@dataclass
class _Call:
    """A `call` request that has not had its last reply."""

    listener: Listener
    wait_until: float
    names: Message = field(default_factory=dict)
    """The `action` and the `attempt`, once the call has had its `go`."""
    may_have_started: bool = False
    refusal: Message | None = None
    """The reply that refused it the commit token."""
    is_over: threading.Event = field(default_factory=threading.Event)


class Server:
    """Offers what `Engine` and its `Connection` offer. Each request is sent from a thread."""

    is_remote = True

    def __init__(self, url: str, token: str) -> None:
        self._http = Http(url, token)
        self._warning: str | None = None
        self._is_observing = False
        self._ids = itertools.count(1)
        self._start_anew()
        _servers.add(self)

    def _start_anew(self) -> None:
        """Sets up all that a forked child must not share with its parent."""
        self._http.close()
        self._rename()
        self._calls: dict[int, _Call] = {}
        self._lock = threading.Lock()

    def _rename(self) -> None:
        """Call this whenever the server may count a write as running that we no longer follow.

        It takes an equal call under the same name for a second one that we want beside the first.
        Under a new name, that call is told `running` until the first has ended or is unknown.
        """
        self._client = os.urandom(16).hex()

    def running(self) -> "Server":
        return self

    def connection(self) -> "Server":
        return self

    def close(self) -> None:
        self._http.close()

    def show_warning(self) -> None:
        warning, self._warning = self._warning, None
        if warning:
            warnings.warn(warning, ObserveModeWarning, stacklevel=2)

    def request(self, request: Message) -> Any:
        inbox: SimpleQueue[Message] = SimpleQueue()
        self.send(request, inbox.put)
        return unwrap(inbox.get())

    def send(self, request: Message, listener: Listener | None = None) -> int:
        """Starts a request and returns its id. `listener` always gets a last reply."""
        request_id, body = next(self._ids), dict(request)
        op, reply_to = body.pop("op"), listener or (lambda _: None)
        call = self._calls.get(body.pop("of", 0))
        if op == "call":
            call = _Call(reply_to, time.monotonic() + body["wait_ms"] / 1000)
            self._calls[request_id] = call
            _start(lambda: self._drive(request_id, call, body), call.listener)
        elif op == "abandon":
            self._abandon(request["of"])
        elif "of" not in request:
            _start(lambda: reply_to(self._post(op, body)), reply_to)
        elif not call:
            reply_to({"error": {"kind": "refused", "message": "the call has ended"}})
        elif op == "commit":
            _start(lambda: reply_to(self._commit(call)), reply_to)
        else:
            end = functools.partial(self._end, request["of"])
            _start(lambda: end(self._finish(call, body)), end)
        return request_id

    def _drive(self, request_id: int, call: _Call, body: Message) -> None:
        """Sends the call until it may run or has ended. Then keeps its lease while its tool runs."""
        pause = 0.05
        while True:
            left = max(0.0, call.wait_until - time.monotonic())
            reply = self._post(
                "call", {**body, "wait_ms": int(left * 1000), "client": self._client}
            )
            has_time = time.monotonic() < call.wait_until - 0.05 and not call.is_over.is_set()
            if not (has_time and _stopped_kind(reply) in _WAITING_KINDS):
                break
            call.is_over.wait(min(pause, call.wait_until - time.monotonic()))
            pause = min(pause * 2, 2.0)
        if "go" not in reply:
            return self._end(request_id, reply)
        go = reply["go"]
        with self._lock:
            call.names = {"action": go["action"], "attempt": go["attempt"]}
            is_abandoned = call.is_over.is_set()
            call.may_have_started = not (is_abandoned or body["call"].get("fenced"))
        if is_abandoned:
            self._post("abandon", {**call.names, "started": False})
            return None
        call.listener(reply)
        return self._keep_lease(request_id, call, go)

    def _keep_lease(self, request_id: int, call: _Call, go: Message) -> None:
        """Renews the lease until the call is over. That is also how a cancel or a timeout shows."""
        pause = min(go["lease_ms"] / 3000, 1.0)
        has_timeout = go["timeout_ms"] is not None
        deadline = time.monotonic() + go["timeout_ms"] / 1000 if has_timeout else float("inf")
        while not call.is_over.wait(min(pause, max(deadline - time.monotonic(), 0.01))):
            reply = self._post("renew", call.names, patience=0, timeout=go["lease_ms"] / 3000)
            # Once the call has succeeded or failed, its `finish` brings the last reply.
            if _stopped_kind(reply) not in (None, "no_result", "errored"):
                return self._end(request_id, reply)
            if time.monotonic() > deadline + 1:
                deadline = float("inf")
        return None

    def _commit(self, call: _Call) -> Message:
        while _stopped_kind(reply := self._post("commit", call.names)) == "held":
            if time.monotonic() >= call.wait_until or call.is_over.wait(0.1):
                break
        if reply.get("ok") == {}:
            call.may_have_started = True
        elif not call.may_have_started:
            call.refusal = reply
        return reply

    def _finish(self, call: _Call, outcome: Message) -> Message:
        # A tool that was refused the commit token has had no effect, whatever it now says.
        if call.refusal and not call.may_have_started:
            self._post("abandon", {**call.names, "started": False})
            return call.refusal
        body = {**outcome, **call.names}
        reply = self._post("finish", body)
        if reply.get("error", {}).get("kind") == "too_large":
            reply = self._post("finish", {**body, "result": {UNSTORED: "too large for the server"}})
        return reply

    def _abandon(self, request_id: int) -> None:
        with self._lock:
            if not (call := self._calls.pop(request_id, None)):
                return
            call.is_over.set()
        if call.may_have_started:
            self._rename()
        # Without `names` it has had no `go`. If one still comes, `_drive` gives that up.
        if call.names:
            body = {**call.names, "started": call.may_have_started}
            # This thread is no daemon, so that a process which is exiting still sends the request.
            threading.Thread(target=self._post, args=("abandon", body, 0, 5)).start()

    def _end(self, request_id: int, reply: Message) -> None:
        """Hands the call its last reply, unless it has had one."""
        if call := self._calls.pop(request_id, None):
            call.is_over.set()
            if call.may_have_started and ("error" in reply or _stopped_kind(reply)):
                self._rename()
            call.listener(reply)

    def _post(
        self, op: str, body: Message, patience: float = _PATIENCE, timeout: float = _TIMEOUT
    ) -> Message:
        """Sends a request, and again for `patience` seconds if that is safe. It returns a reply."""
        give_up, pause = time.monotonic() + patience, 0.02
        while True:
            try:
                reply = self._http.post(op, body, timeout)
                kind = reply.get("error", {}).get("kind")
                may_retry = kind == "too_many" or kind == "unavailable" and "attempt" in body
            except (NotSent, ReplyLost) as failure:
                may_retry = isinstance(failure, NotSent) or op not in _UNREPEATABLE_OPS
                reply = {"error": {"kind": "unavailable", "message": f"{failure}."}}
                if op == "call" and not may_retry:
                    self._rename()
            if not may_retry or time.monotonic() >= give_up:
                return self._noting_warning(reply)
            time.sleep(pause)
            pause = min(pause * 2, 1.0)

    def _noting_warning(self, reply: Message) -> Message:
        if "error" not in reply:
            if "warning" in reply and not self._is_observing:
                self._warning = reply["warning"]
            self._is_observing = "warning" in reply
        return reply


def _start(work: Callable[[], object], listener: Listener) -> None:
    """Runs `work` on a thread. If it raises, `listener` is told, so that nobody waits for ever."""

    def run() -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001
            listener(
                {"error": {"kind": "unavailable", "message": f"the request failed: {error!r}"}}
            )

    threading.Thread(target=run, name="agent-boundary", daemon=True).start()


def _stopped_kind(reply: Message) -> str | None:
    answer = reply.get("ok")
    return answer["stopped"]["kind"] if isinstance(answer, dict) and "stopped" in answer else None


def _after_fork() -> None:
    for server in _servers:
        server._start_anew()


os.register_at_fork(after_in_child=_after_fork)
