"""Tests the three `Guard` classes on what `harness verify` does not cover: sync tools, checked
paths, and answers that are given outside the framework.

Each `on_FRAMEWORK` generator runs an agent. It yields whenever the agent pauses, and is then sent a
function that says, from a call's arguments, whether to approve it. It returns the final answer.
"""

import asyncio
import json
from pathlib import Path

import pytest


def on_langgraph(boundary, model, tools):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from agent_boundary.langgraph import Guard

    agent = create_agent(model, tools, middleware=[Guard(boundary)], checkpointer=InMemorySaver())
    thread, given = {"configurable": {"thread_id": "t"}}, {"messages": [("user", "Go.")]}
    while pauses := (result := agent.invoke(given, thread)).get("__interrupt__"):
        shown = [asked["args"] for asked in pauses[0].value["action_requests"]]
        agrees = yield
        decisions = [{"type": "approve" if agrees(args) else "reject"} for args in shown]
        given = Command(resume={"decisions": decisions})
    return result["messages"][-1].content


def on_agents(boundary, model, tools):
    import agents

    from agent_boundary.openai_agents import Guard

    guard, given = Guard(boundary), "Go."
    agent = guard.attach(
        agents.Agent("a", model=model, tools=list(map(agents.function_tool, tools)))
    )
    with boundary.run("t"):
        while (result := asyncio.run(agents.Runner.run(agent, given))).interruptions:
            agrees, state = (yield), result.to_state()
            for item in result.interruptions:
                (state.approve if agrees(json.loads(item.arguments)) else state.reject)(item)
            given = asyncio.run(guard.resume(state))
    return result.final_output


def on_pydantic_ai(boundary, model, tools):
    from pydantic_ai import Agent, DeferredToolRequests

    from agent_boundary.pydantic_ai import Guard

    agent = Agent(
        model, tools=tools, capabilities=[Guard(boundary)], output_type=[str, DeferredToolRequests]
    )
    result = agent.run_sync("Go.")
    while isinstance(asked := result.output, DeferredToolRequests):
        agrees = yield
        said = {call.tool_call_id: agrees(call.args_as_dict()) for call in asked.approvals}
        results = asked.build_results(approvals=said)
        result = agent.run_sync(
            message_history=result.all_messages(), deferred_tool_results=results
        )
    return result.output


@pytest.fixture(params=["langgraph", "agents", "pydantic_ai"])
def play(request, boundary, provider, ledger):
    """Gives `play(calls, *answers)`, which has an agent make these calls in one turn.

    At each pause it calls the next of `answers`, which returns the function that decides each
    call. `play` returns the agent's final answer, which repeats the results of the calls.
    """
    pytest.importorskip(request.param)

    def pay(cents: int) -> str:
        """Pays."""
        ledger.add(cents)
        return f"paid {cents}"

    def save(path: str) -> str:
        """Saves."""
        ledger.add(path)
        return "saved"

    def play(calls, *answers):
        provider.calls = calls
        model = provider.model_for(request.param)
        run = globals()[f"on_{request.param}"](boundary, model, [pay, save])
        with pytest.raises(StopIteration) as end:
            next(run)
            for answer in answers:
                run.send(answer())
        return end.value.value

    return play


def test_a_refusal_is_a_result_and_a_tool_gets_the_checked_path(play, ledger):
    heard = play(
        [("save", {"path": "work/a"}), ("save", {"path": "../b"}), ("pay", {"cents": 10**5})]
    )
    assert ledger.lines() == [str(Path.cwd() / "work/a")] and heard.count("Not run: denied") == 2


def test_a_checkpoint_cannot_approve_another_tenants_action(boundary, provider, ledger):
    pytest.importorskip("langgraph")
    from agent_boundary import BoundaryError

    def pay(cents: int) -> None:
        """Pays."""
        ledger.add(cents)

    provider.calls = [("pay", {"cents": 500})]
    agent = on_langgraph(boundary, provider.model_for("langgraph"), [pay])
    with boundary.run("t", tenant="acme"):
        next(agent)
    with boundary.run("t", tenant="globex"), pytest.raises(BoundaryError, match="no action"):
        agent.send(lambda _: True)
    assert [entry.state for entry in boundary.pending(tenant="acme")] == ["pending"]
    assert ledger.lines() == []


def test_a_value_that_the_framework_would_convert_is_refused(play, boundary, ledger):
    policy = Path("harness.toml")
    policy.write_text(policy.read_text().replace("> 10000", "== 7").replace("> 100", "== 8"))
    assert "is not of type" in play([("pay", {"cents": "7"}), ("pay", {"cents": 1})])
    assert ledger.lines() == ["1"]


def test_agents_that_gain_a_tool_or_reuse_an_id_stay_guarded(boundary, provider, ledger):
    agents = pytest.importorskip("agents")
    from agent_boundary import BoundaryError
    from agent_boundary.openai_agents import Guard

    @agents.function_tool
    def pay(cents: int) -> None:
        ledger.add(cents)

    provider.calls = [("pay", {"cents": 5}), ("pay", {"cents": 10**5})]
    guard = Guard(boundary)
    agent = guard.attach(agents.Agent("a", model=provider.model_for("agents"))).clone(tools=[pay])
    with boundary.run("t"):
        pytest.raises(BoundaryError, asyncio.run, agents.Runner.run(agent, "Go."))
        for _ in range(2):
            asyncio.run(agents.Runner.run(guard.attach(agent), "Go."))
    assert ledger.lines() == ["5", "5"]


def test_a_langgraph_of_ones_own_pauses_too_and_a_late_edit_stops_the_call(boundary, ledger):
    pytest.importorskip("langgraph")
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from agent_boundary.langgraph import Guard

    def pay(cents: int) -> None:
        """Pays."""
        ledger.add(cents)

    guard, thread = Guard(boundary), {"configurable": {"thread_id": "t"}}
    nodes = [
        ("guard", guard.after_model),
        ("tools", ToolNode([pay], wrap_tool_call=guard.wrap_tool_call)),
    ]
    graph = (
        StateGraph(MessagesState)
        .add_sequence(nodes)
        .add_edge(START, "guard")
        .compile(InMemorySaver())
    )
    calls = [{"id": str(n), "name": "pay", "args": {"cents": n}} for n in (200, 300)]
    graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, thread)
    assert graph.invoke(Command(resume={"decisions": ["approve", 1]}), thread)["__interrupt__"]
    boundary.approve(next(entry for entry in boundary.pending() if entry.args["cents"] == 300))
    edit = {"type": "edit", "edited_action": {"args": {"cents": 5}}}
    graph.invoke(Command(resume={"decisions": [{"type": "approve"}, edit]}), thread)
    assert ledger.lines() == ["200"]


def test_siblings_wait_and_no_answer_slips_to_another_call(play, boundary, ledger):
    def answer():
        assert ledger.lines() == []
        # Somebody edits and approves the call for 200 outside the framework. The framework's pause
        # still lists all three pending calls, and its answers must reach the right ones.
        boundary.approve(
            next(entry for entry in boundary.pending() if entry.args["cents"] == 200),
            args={"cents": 150},
        )
        return lambda args: args["cents"] != 300

    heard = play([("pay", {"cents": cents}) for cents in (1, 200, 300, 400)], answer)
    assert sorted(ledger.lines()) == ["1", "150", "400"] and "A person edited" in heard
    assert boundary.pending() == []


def test_the_frameworks_yes_does_not_undo_a_no_from_elsewhere(play, boundary, ledger):
    def answer():
        boundary.reject(boundary.pending()[0], reason="not today")
        return lambda _: True

    assert "not today" in play([("pay", {"cents": 200})], answer) and ledger.lines() == []


@pytest.mark.parametrize("framework", ["langgraph", "agents", "pydantic_ai"])
def test_the_model_reads_results_and_errors_masked(framework, boundary, provider):
    pytest.importorskip(framework)
    with open("harness.toml", "a") as policy:
        policy.write('"*".mask = ["emails", "/ssn"]')

    def find(name: str) -> dict[str, str]:
        """Finds a customer."""
        if name == "Bob":
            raise ValueError("bob@example.com has left")
        return {"email": "ada@example.com", "ssn": "078-05-1120"}

    provider.calls = [("find", {"name": "Ada"}), ("find", {"name": "Bob"})]
    with pytest.raises(StopIteration) as end:
        next(globals()[f"on_{framework}"](boundary, provider.model_for(framework), [find]))
    heard = end.value.value
    assert "[masked: /ssn]" in heard and "[masked: emails] has left" in heard
    assert "@example.com" not in heard and "078" not in heard
