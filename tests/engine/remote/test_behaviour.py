"""One suite of behaviour, for a store in this process, shared, over HTTP, and awaited."""

import asyncio
import inspect
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from langchain_core.messages import AIMessage

import worlddb
from servers import serving
from stores import in_threads
from worlddb.api import awaitable

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=["embedded", "shared", "http"])
def db(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "store.wdb"
    if request.param == "http":
        with serving("serve", path) as server, worlddb.connect(server.url) as db:
            yield db
    else:
        with worlddb.open(path, embedder=None, shared=request.param == "shared") as db:
            yield db


@pytest.fixture
def world(db, request):
    return db.world(("tenants", request.node.name + "/x"))


def test_events_come_back_as_they_went_in(world):
    at = datetime(2022, 9, 4, 9, tzinfo=timezone(timedelta(hours=2)))
    metadata = {"list": ["tuple", [1, None]], "big": 2**64 - 1, "half": 0.5}
    receipt = world.add("Joined the choir \ud83d", speaker="Nia", at=at, session="s", key="k", metadata=metadata)
    node = world.get(receipt.ids[0])
    assert (node.text, node.at.isoformat(), node.metadata) == ("Joined the choir \ufffd", at.isoformat(), metadata)
    assert (node.world, node.recorded_at, type(node)) == (world.path, receipt.recorded_at, worlddb.Node)
    assert (
        world.add("Joined the choir \ud83d", speaker="Nia", at=at, session="s", key="k", metadata=metadata).duplicates
        == 1
    )
    assert world.list() == worlddb.Page([node], None) and world.get(prefix=node.id[:5].upper()) == node
    calling = AIMessage("Booking.", tool_calls=[{"name": "book", "args": {"seat": "14C"}, "id": "c1"}])
    assert "14C" in world.get(world.add((each for each in [calling]), key="turn").ids[0]).text


def test_search_and_recall(db, world):
    world.add([{"content": "The key is in the shed.", "metadata": {"floor": 1}}, "A red kayak."], vectors=np.eye(2))
    (hit,) = world.search("key", where={"floor": {"$lt": 2}})
    assert isinstance(hit, worlddb.Hit) and hit.text == "The key is in the shed."
    assert [hits[0].score for hits in world.search_many(vectors=np.eye(2), k=1)] == [1, 1]
    assert db.search_many([{"world": world.path, "vector": [0, 1], "k": 1}])[0][0].text == "A red kayak."
    assert db.world("tenants").search_worlds(vector=[1, 1], k=1)[0].world == world.path
    found = world.recall("Where is the key?", proofs=True)
    assert found.status is worlddb.Status.SUPPORTED and found.trace["eligible"] == 2
    assert worlddb.check_proof(found.proofs[0], db.head())
    assert world.recall("What is the blood type?").reason is worlddb.Reason.NO_EVIDENCE


def test_facts_a_profile_and_changes(world):
    world.define("lives_in", single=True)
    for year, town in (("2020", "Tarnwick"), ("2024", "Ostrel")):
        world.assert_fact("Nia", "lives_in", town, valid_from=year)
    (fact,) = world.facts(world.entity("Nia")).nodes
    assert [each.id for each in world.profile("Nia", max_tokens=200).evidence] == [fact.id]
    assert [each.fact.value for each in world.changes_since("2023", until="2025").evidence] == ["Ostrel", "Tarnwick"]


def test_facts_keep_their_types_and_both_times(world):
    ostrel = world.entity("Ostrel", kind="town", aliases=["O-town"])
    values = ["2026-01-01", 2, 2.5, True, date(2026, 1, 1), datetime(2026, 1, 2, tzinfo=UTC), ostrel]
    world.assert_facts({"subject": "Nia", "predicate": f"p{n}", "value": v} for n, v in enumerate(values))
    found = [world.state("Nia", f"p{n}").values[0] for n in range(len(values))]
    assert (found, list(map(type, found))) == (values, list(map(type, values)))
    world.define("lives_in", single=True)
    moved = world.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2026-06")
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025")
    assert [period.value for period in world.history("Nia", "lives_in")] == ["Tarnwick", "Ostrel"]
    assert world.state("Nia", "lives_in", valid_at="2026-03", known_at=moved.tx).reason == "NO_EVIDENCE"
    assert world.identity("O-town").entities == [ostrel]
    world.link(world.entity("Ostrel Town"), "same_as", ostrel)
    world.accept_merge(world.merges()[0].id)
    assert world.merges("accepted")[0].status is worlddb.MergeStatus.ACCEPTED


def test_taking_back_edges_and_documents(world):
    a, b, c = world.add(["a", "b", "c"]).ids
    world.link_many([(a, "causes", b), (world.world("inner"), "contains", c)])
    assert (world.edges(a), world.worlds()) == ([worlddb.Edge(a, "causes", b)], ["inner"])
    assert [node.text for node in world.query(a).traverse("causes").filter(type="event").limit(5).run().nodes] == [
        "a",
        "b",
    ]
    before = world.hash
    world.amend(a, "A"), world.retire(b), world.retract(c), world.retain(timedelta(9))
    assert ([node.text for node in world.list().nodes], world.hash != before) == (["A"], True)
    world.put("plan", {"steps": [1]}), world.put("plan", {"steps": [2]}, text="a plan")
    assert [each.value for each in world.versions("plan")] == [{"steps": [2]}, {"steps": [1]}]
    assert world.search("plan")[0].id == world.get(name="plan").id
    assert (world.erase([b]).erased, world.erase_all().erased, world.count()) == (1, 5, 0)


def test_a_transaction_is_all_or_nothing_and_its_ids_can_be_used(db, world):
    with db.transaction() as tx:
        said = tx.world(world.path).add("I moved.")
        fact = tx.world(world.path).assert_fact(tx.world(world.path).entity("Nia"), "moved", True, sources=said.ids)
        with pytest.raises(worlddb.InvalidInput, match="only writes"):
            tx.world(world.path).count()
    assert {*said.ids, *fact.ids} <= set(tx.receipt.ids) and world.edges(fact.ids[0])[0].target == said.ids[0]
    with pytest.raises(worlddb.NotFound), db.transaction() as tx:
        tx.world(world.path).add("Never stored.")
        tx.world(world.path).retire("0" * 64)
    with pytest.raises(KeyError), db.transaction() as tx:
        tx.world(world.path).add("Nor this.")
        raise KeyError
    with db.transaction() as tx:
        pass
    assert (world.count("event"), tx.receipt.ids) == (1, [])


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda world: world.get("0" * 64), worlddb.NotFound, "no node"),
        (lambda world: world.get(prefix="abc"), worlddb.InvalidInput, "4 to 64"),
        (lambda world: world.search("a", where={"a": {"$near": 1}}), worlddb.InvalidInput, "near"),
        (lambda world: world.add("a", vectors=[np.nan, 1]), worlddb.InvalidInput, "NaN"),
        (lambda world: [world.add(text, key="k") for text in "ab"], worlddb.Rejected, "already used"),
    ],
    ids=range(5),
)
def test_errors_are_the_same(world, call, error, cause):
    with pytest.raises(error, match=cause) as caught:
        call(world)
    assert type(caught.value) is error


def test_the_store_as_a_whole(db, world):
    earlier = db.head()
    (id,) = world.add("Something new.").ids
    assert [change.id for commit in db.changes(earlier) for change in commit.changes][-1] == id
    assert worlddb.check_proof(db.prove(id), db.head()) and worlddb.check_proof(
        db.prove_consistency(earlier), db.head()
    )
    assert db.consolidate(progress=lambda *_: None).summaries >= 1
    db.optimize(), db.rebuild()
    assert db.verify(earlier) == worlddb.Report(True, []) and db.stats().tx == db.head().tx


def test_threads_keep_their_tenants_and_their_errors_apart(world):
    def work(number):
        own = world.world(f"t{number}")
        own.add(f"marker{number} shared")
        for _ in range(10):
            assert [hit.text for hit in own.search("shared")] == [f"marker{number} shared"]
            with pytest.raises(worlddb.InvalidInput, match=f"bad{number}"):
                own.search("shared", lanes=[f"bad{number}"])

    in_threads(16, work)


def test_a_key_finds_its_node_in_its_own_world_until_it_is_erased(world):
    before = world.add("Earlier.").tx
    (kiln,) = world.world("inner").add("A kiln.", key="k", session="s").ids
    assert world.world("inner").get(key="k").id == kiln
    for call in (
        lambda: world.get(key="k"),
        lambda: world.world("inner").get(key="k", known_at=before),
        lambda: (world.erase(kiln), world.world("inner").get(key="k")),
    ):
        with pytest.raises(worlddb.NotFound):
            call()


def test_every_call_can_be_awaited(db, world):
    async def main():
        twin = worlddb.AsyncDatabase(db)
        own, since = twin.world(world.path), await twin.head()
        receipts = await asyncio.gather(*(own.add(f"note {n}") for n in range(5)))
        async with twin.transaction() as tx:
            await tx.world(own.path).link(own.world("inner"), "contains", receipts[0].ids[0])
        assert [commit.tx async for commit in twin.changes(since)][-1] == tx.receipt.tx
        assert len((await own.query(text="note").limit(2).run()).nodes) == 2
        assert (await own.hash, await own.world("inner").count()) == (world.hash, 1)
        await own.link_many([own.world("other"), "contains", receipt.ids[0]] for receipt in receipts)
        assert world.world("other").count() == 5
        with pytest.raises(worlddb.NotFound):
            await own.get(name="nothing")

    asyncio.run(main())


@pytest.mark.parametrize("name", ["Database", "World", "Query"])
def test_no_call_lacks_its_twin(name):
    plain, twin = getattr(worlddb, name), getattr(awaitable, f"Async{name}")
    public = [each for each in dir(plain) if not each.startswith("_")]
    assert [each for each in dir(twin) if not each.startswith("_")] == public
    assert all(
        inspect.unwrap(made).__name__ == each for each in public if inspect.isfunction(made := getattr(twin, each))
    )
