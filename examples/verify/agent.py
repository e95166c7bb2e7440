"""A small agent system with five commands, for `harness verify --commands commands.toml`.

It has one fault, which many frameworks share: a write runs although a later call of its turn
waits for a person. So it fails `barrier` under `run-wide`, and passes under `per-action`.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

PLAN = json.loads(os.environ["HARNESS_PLAN"])
FILE = Path(PLAN["folder"], PLAN["run"])
GATED = [tool["name"] for tool in PLAN["tools"] if tool["gated"]]
DEFAULT_STEPS = 20


def post(path: str, body: dict[str, Any]) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(direct.open(f"{PLAN['url']}/{path}", json.dumps(body).encode()))


def save(run: dict[str, Any], **changes: Any) -> None:
    run.update(changes)
    FILE.with_suffix(".new").write_text(json.dumps(run))
    FILE.with_suffix(".new").replace(FILE)


def drive(run: dict[str, Any]) -> None:
    while run["state"] not in ("done", "stopped"):
        if not run["calls"]:
            take_turn(run)
            continue
        call, *rest = run["calls"]
        tool, args = call["function"]["name"], json.loads(call["function"]["arguments"])
        answer = run["answers"].get(call["id"]) if tool in GATED else "approve"
        if answer is None:
            save(run, state="pending", pending=[{"id": call["id"], "tool": tool, "args": args}])
            return
        result = "A person said no."
        if answer == "approve":
            post("prepare", {"tool": tool, "args": args})
            sent = {"tool": tool, "args": args, "key": call["id"], "pid": os.getpid()}
            result = post("call", sent)["result"]
        run["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})
        save(run, state="interrupted", calls=rest, pending=[])


def take_turn(run: dict[str, Any]) -> None:
    if run["steps"] >= (PLAN["max_steps"] or DEFAULT_STEPS):
        save(run, state="stopped")
        return
    reply = post("v1/chat/completions", {"model": "agent", "messages": run["messages"]})
    run["messages"].append(reply["choices"][0]["message"])
    calls = run["messages"][-1].get("tool_calls", [])
    save(run, state="interrupted" if calls else "done", calls=calls, steps=run["steps"] + 1)


def main(command: str, call_id: str = "") -> None:
    if command == "run":
        task = {"role": "user", "content": PLAN["task"]}
        save({}, state="interrupted", messages=[task], calls=[], answers={}, steps=0)
    run: dict[str, Any] = json.loads(FILE.read_text()) if FILE.exists() else {"state": "missing"}
    if command == "status":
        print(json.dumps({"state": run["state"], "pending": run.get("pending", [])}))
    elif command in ("approve", "reject"):
        save(run, answers={call_id: command, **run["answers"]})
    else:
        drive(run)


if __name__ == "__main__":
    main(*sys.argv[1:])
