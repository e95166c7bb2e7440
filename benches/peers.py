"""Times one durable tool call through our Python package, AgentBarrier and LangGraph.

All three sync to disk. The script prints each one's median seconds as JSON, for src/durable.rs.
"""

import itertools
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

from agentbarrier.runtime import PolicyEffect, RuntimeBarrier, RuntimePolicy, SQLiteRuntimeStore
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from agent_boundary import Boundary

FOLDER = Path(sys.argv[1])
BATCH = 100
orders = itertools.count()


def refund(order: int, cents: int) -> str:
    return "refunded"


def ours() -> Callable[[], object]:
    (FOLDER / "harness.toml").write_text("version = 1\ntools.refund.key = 'order'")
    guarded = Boundary(FOLDER / "harness.toml", FOLDER / "python.db").guard()(refund)
    return lambda: guarded(next(orders), 2500)


def protocol() -> Callable[[], object]:
    """Speaks to the engine with no package and no second thread. No client could be faster."""
    command = [os.environ["HARNESS_BIN"], "serve", "--journal", "protocol.db"]
    engine = subprocess.Popen(command, cwd=FOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(request: dict[str, object]) -> Any:
        assert engine.stdin and engine.stdout
        os.write(engine.stdin.fileno(), json.dumps(request).encode() + b"\n")
        return json.loads(engine.stdout.readline())

    def write() -> None:
        call = {"name": "refund", "args": {"order": next(orders), "cents": 2500}}
        go = ask({"id": 1, "op": "call", "run": {"name": "r"}, "call": call})["go"]
        assert "ok" in ask({"id": 2, "op": "finish", "of": 1, "result": refund(**go["args"])})

    return write


def agentbarrier() -> Callable[[], object]:
    store = SQLiteRuntimeStore(FOLDER / "agentbarrier.db")
    barrier = RuntimeBarrier(policy=RuntimePolicy("1", (), PolicyEffect.ALLOW), store=store)
    guarded = barrier.protect(
        refund, tool_name="refund", idempotency_key=lambda args: str(args["order"])
    )
    return lambda: guarded(next(orders), 2500)


class State(TypedDict, total=False):
    order: int
    result: str


def langgraph() -> Callable[[], object]:
    """Runs the tool as a graph of one node, with a checkpoint before the node and after it."""
    connection = sqlite3.connect(FOLDER / "langgraph.db", check_same_thread=False)
    connection.execute("PRAGMA synchronous = FULL")
    builder: Any = StateGraph(State)
    builder.add_node("refund", lambda state: {"result": refund(state["order"], 2500)})
    graph = builder.add_edge(START, "refund").compile(checkpointer=SqliteSaver(connection))

    def write() -> object:
        thread = {"configurable": {"thread_id": str(order := next(orders))}}
        return graph.invoke({"order": order}, thread, durability="sync")

    return write


contenders = {
    "ours": ours(),
    "protocol": protocol(),
    "AgentBarrier": agentbarrier(),
    "LangGraph": langgraph(),
}
times: dict[str, list[float]] = {name: [] for name in contenders}
for _ in range(15):
    for name, write in contenders.items():
        since = time.perf_counter()
        for _ in range(BATCH):
            write()
        times[name].append((time.perf_counter() - since) / BATCH)
print(json.dumps({name: statistics.median(rounds) for name, rounds in times.items()}))
