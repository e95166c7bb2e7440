"""Two tenants with the same run names and business keys, on one journal."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_boundary import Boundary, BoundaryError, Cancelled, Denied, Pending


@pytest.fixture
def tools(boundary, ledger):
    return guarded(boundary, ledger)


def guarded(boundary, ledger):
    @boundary.guard()
    def ship(order: int) -> str:
        ledger.add("ship", order)
        return "shipped"

    @boundary.guard()
    def pay(cents: int) -> None:
        ledger.add("pay", cents)

    return ship, pay


def wait_in(boundary, tenant, pay):
    with boundary.run("r", tenant=tenant), pytest.raises(Pending) as pending:
        pay(500)
    return pending.value.action


def test_a_business_key_has_one_effect_in_each_tenant(boundary, tools, ledger):
    ship, _ = tools
    for tenant, effects in [("acme", 1), ("acme", 1), ("globex", 2), (None, 3), ("", 3)]:
        with boundary.run("r", tenant=tenant):
            ship(7)
        assert len(ledger.lines()) == effects


def test_a_run_that_starts_inside_another_stays_in_its_tenant(boundary, tools, ledger):
    ship, _ = tools
    for tenant in ["acme", "globex"]:
        with boundary.run("r", tenant=tenant) as run:
            with boundary.run("inner"):
                ship(7)
            with run.child("helper"):
                ship(7)
    assert ledger.lines() == ["ship 7", "ship 7"]
    assert {receipt.tenant for receipt in boundary.receipts()} == {"acme", "globex"}


def test_a_thread_that_has_left_its_tenants_run_makes_no_call(boundary, tools, ledger):
    ship, _ = tools
    with boundary.run("r", tenant="acme"), ThreadPoolExecutor() as pool:
        assert "serves tenants" in str(pool.submit(ship, 7).exception())
    assert ledger.lines() == []


def test_listings_and_answers_keep_to_the_named_tenant(boundary, tools, ledger):
    _, pay = tools
    ours, theirs = (wait_in(boundary, tenant, pay) for tenant in ["acme", "globex"])
    assert [entry.tenant for entry in boundary.pending()] == ["acme", "globex"]
    assert [entry.id for entry in boundary.inbox(tenant="acme")] == [ours]
    assert boundary.pending(tenant="") == []
    for reach in [boundary.find, boundary.approve, boundary.reject]:
        with pytest.raises(BoundaryError, match="no action"):
            reach(theirs, tenant="acme")
    boundary.approve(ours, by="ada", tenant="acme")
    assert wait_in(boundary, "globex", pay) == theirs and ledger.lines() == []
    with boundary.run("r", tenant="acme"):
        pay(500)
    assert ledger.lines() == ["pay 500"]
    assert {receipt.action for receipt in boundary.receipts("r", tenant="globex")} == {None, theirs}


def test_a_cancel_ends_only_that_tenants_run(boundary, tools, ledger):
    _, pay = tools
    runs = [boundary.run("r", tenant=tenant) for tenant in ["acme", "globex", "initech", None]]
    for run in runs:
        with run:
            pay(1)
    boundary.cancel(runs[0])
    boundary.cancel("r", tenant="globex")
    for run in runs[:2]:
        with run, pytest.raises(Cancelled):
            pay(2)
    for run in runs[2:]:
        with run:
            pay(3)
    assert ledger.lines()[4:] == ["pay 3", "pay 3"]


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_confined_boundary_reaches_no_other_tenant(
    boundary, tools, ledger, monkeypatch, by_variable
):
    theirs = wait_in(boundary, "globex", tools[1])
    monkeypatch.setenv("HARNESS_TENANT", "acme" if by_variable else "globex")
    confined = Boundary(tenant=None if by_variable else "acme")
    ship, _ = guarded(confined, ledger)
    ship(7)
    with confined.run("r", tenant="globex"), pytest.raises(Denied, match="only serves"):
        ship(8)
    assert confined.pending() == []
    with pytest.raises(BoundaryError, match="no action"):
        confined.approve(theirs)
    assert {receipt.tenant for receipt in confined.receipts()} == {"acme"}
    assert ledger.lines() == ["ship 7"]
    confined.close()
