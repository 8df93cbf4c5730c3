"""The LangGraph store against `InMemoryStore`, and the checkpointer against the conformance suite and real graphs."""

import asyncio
import operator
import random
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import worlddb
from stores import HashedWords, wait_until
from worlddb.jobs import expiring
from worlddb.langgraph import WorldDBSaver, WorldDBStore
from worlddb.surfaces.langgraph import store as store_module

THREAD = {"configurable": {"thread_id": "t/1"}}


def test_the_conformance_suite_passes_with_every_optional_group(db):
    names = iter(range(100))

    @checkpointer_test(name="WorldDBSaver")
    async def saver():
        yield WorldDBSaver(db, f"suite {next(names)}")

    results = asyncio.run(validate(saver)).results
    assert {"delete_for_runs", "copy_thread", "prune"} < results.keys()
    assert {name: result.failures for name, result in results.items() if result.failures} == {}
    assert all(result.detected and result.passed and result.tests_passed for result in results.values())


def graph_of(channel, step, saver):
    builder = StateGraph(TypedDict("State", {"notes": Annotated[list, channel]}))
    return builder.add_node("step", step).add_edge(START, "step").compile(checkpointer=saver)


def test_a_graph_resumes_after_a_restart_and_forks_from_its_past(path):
    def ask(state):
        return {"notes": [interrupt("Which?")]}

    with worlddb.open(path, embedder=None) as db:
        assert graph_of(operator.add, ask, WorldDBSaver(db)).invoke({"notes": ["x" * 2_000_000]}, THREAD)[
            "__interrupt__"
        ]
    with worlddb.open(path) as db:
        graph = graph_of(operator.add, ask, WorldDBSaver(db))
        paused = graph.get_state(THREAD).config
        assert asyncio.run(graph.ainvoke(Command(resume="tea"), THREAD))["notes"][1:] == ["tea"]
        done, fork = graph.get_state(THREAD).config, graph.update_state(paused, {"notes": ["rye"]}, "step")
        assert [graph.get_state(each).values["notes"][-1] for each in (done, fork)] == ["tea", "rye"]


def test_pruning_keeps_what_a_delta_channel_is_rebuilt_from(db):
    saver = WorldDBSaver(db)
    channel = DeltaChannel(
        lambda state, writes: [*state, *(note for notes in writes for note in notes)], snapshot_frequency=5
    )
    graph = graph_of(channel, lambda state: {"notes": [len(state["notes"])]}, saver)
    for turn in range(6):
        graph.invoke({"notes": [f"turn {turn}"]}, THREAD)
    before, count = graph.get_state(THREAD).values, len(list(saver.list(THREAD)))
    saver.prune(["t/1"])
    assert graph.get_state(THREAD).values == before and len(before["notes"]) == 12
    assert 1 < len(list(saver.list(THREAD))) < count


@pytest.mark.long
@pytest.mark.parametrize("seed", range(5))
def test_the_store_agrees_with_the_one_in_memory(db, seed):
    draw, ours, theirs = random.Random(seed), WorldDBStore(db), InMemoryStore()
    filters = [None, {"n": 1}, {"n": {"$gte": 1, "$ne": 2}}, {"deep": {"tag": "a"}}, {"list": [1]}, {"absent": None}]

    def shown(items):
        return sorted((item.namespace, item.key, sorted(item.value.items())) for item in items if item)

    for _ in range(150):
        namespace, key = tuple(draw.choices(["a", "ab", "c/d"], k=draw.randint(1, 3))), draw.choice(["x", "y", ""])
        if (roll := draw.random()) < 0.45:
            value = {"n": draw.randrange(4), "deep": {"tag": draw.choice("ab")}, "list": [1] * draw.randrange(3)}
            index = draw.choice([None, False, ["deep.tag"]])
            ours.put(namespace, key, value, index), theirs.put(namespace, key, value, index)
        elif roll < 0.6:
            ours.delete(namespace, key), theirs.delete(namespace, key)
        assert shown([ours.get(namespace, key)]) == shown([theirs.get(namespace, key)])
        asked = {"filter": draw.choice(filters), "query": draw.choice([None, "a"])}
        everything = ours.search(prefix := namespace[: draw.randrange(3)], limit=99, **asked)
        assert shown(everything) == shown(theirs.search(prefix, limit=99, **asked))
        assert shown(ours.search(prefix, limit=2, offset=1, **asked)) == shown(everything[1:3])
        # It also lists the namespaces that were emptied, or only looked in.
        for empty in [each for each, items in theirs._data.items() if not items]:
            del theirs._data[empty]
        listing = {
            "prefix": draw.choice([None, ("a",), ("*", "ab")]),
            "suffix": draw.choice([None, ("a",)]),
            "offset": 1,
        }
        listing["max_depth"] = draw.choice([None, 1, 2])
        assert ours.list_namespaces(**listing) == theirs.list_namespaces(**listing)
    with pytest.raises(worlddb.InvalidInput, match="near"):
        ours.search(("nowhere",), filter={"n": {"$near": 1}})


@pytest.mark.parametrize(
    "wanted",
    [
        {"site.floor": "top"},
        {"site": {"floor": {"$in": ["top"]}}},
        {"serial": {"$gt": 2**53}},
        {"due": {"$lt": datetime(2026, 2, 1, tzinfo=UTC)}},
        {"due": "2026-01-31T23:00Z"},
        {"$or": [{"tags": "red"}, {"open": 1}]},
        {"$not": {"tags": []}},
    ],
)
def test_a_filter_means_what_where_does_and_comes_before_the_limit(db, wanted):
    store = WorldDBStore(db)
    for key in range(40):
        other = {"site": {"floor": "low"}, "serial": 2**53, "due": "2026-01-31T20:00-07:00", "tags": [], "open": True}
        store.put(("a",), f"{key}", other | {"text": "tea"})
    store.put(
        ("a",), "it", {"site": {"floor": "top"}, "serial": 2**53 + 1, "due": "2026-02-01T08:00+09:00", "tags": ["red"]}
    )
    for query in (None, "tea"):
        assert [item.key for item in store.search(("a",), query=query, filter=wanted, limit=2)] == ["it"]


def test_the_embedder_gets_text_and_only_the_fields_that_are_indexed(path):
    class Listening(HashedWords):
        def embed(self, texts):
            heard.extend(texts)
            return super().embed(texts)

    heard = []
    with worlddb.open(path, embedder=Listening()) as db:
        store = WorldDBStore(db)
        store.put(("nia",), "a", {"note": "창고 열쇠"})
        store.put(("nia",), "b", {"note": "a red kayak", "secret": "zinc"}, index=["note"])
        assert heard == ['{"note":"창고 열쇠"}', "a red kayak"]
        best = asyncio.run(store.asearch(("nia",), query="kayak"))[0]
        assert (best.value["secret"], best.score is not None) == ("zinc", True)


def test_an_item_expires_unless_reading_refreshes_it(db, monkeypatch):
    class time:
        now = 1_800_000_000
        time = classmethod(lambda cls: cls.now)

    monkeypatch.setattr(store_module, "time", time)
    store = WorldDBStore(db, ttl={"default_ttl": 10})
    for key in ("read", "unread"):
        store.put(("a",), key, {})
    store.put(("b",), "kept", {}, ttl=None)
    time.now += 400
    first = store.get(("a",), "read")
    assert store.get(("a",), "unread", refresh_ttl=False)
    time.now += 400
    assert (store.get(("a",), "read", refresh_ttl=False), store.get(("a",), "unread")) == (first, None)
    time.now += 400
    assert (store.list_namespaces(), store.sweep_ttl(), db.world("store").count()) == ([("b",)], 2, 1)


def test_the_owner_erases_expired_items_by_itself(path, monkeypatch):
    monkeypatch.setattr(expiring, "_EVERY_S", 0.01)
    with worlddb.open(path, embedder=None) as db:
        store = WorldDBStore(db)
        store.put(("a",), "kept", {"text": "stays"}, ttl=60)
        for key, index in {"whole": None, "apart": ["text"], "": False}.items():
            store.put(("a",), key, {"text": "goes"}, index=index, ttl=1e-9)
        wait_until(lambda: db.world("store").count() == 1)
        assert store.get(("a",), "kept")


@pytest.mark.parametrize("index", [None, ["room"]])
def test_an_item_that_two_stores_disagree_on_is_a_conflict_until_it_is_put(db, tmp_path, index, monkeypatch):
    monkeypatch.setattr(store_module, "_REFRESH_SHARE", -1)
    store = WorldDBStore(db)
    store.put(("mug",), "place", {"room": "hall"}, index=index, ttl=60)
    with worlddb.open(tmp_path / "other", embedder=None) as other:
        WorldDBStore(other).put(("mug",), "place", {"room": "yard"}, index=index, ttl=60)
        other.world("store").sync_to(db.world("store"))
    assert sorted(item.value["room"] for item in store.search(("mug",), refresh_ttl=True)) == ["hall", "yard"]
    with pytest.raises(worlddb.InvalidInput, match="UNRESOLVED_CONFLICT"):
        store.get(("mug",), "place")
    store.put(("mug",), "place", {"room": "loft"})
    assert [item.value for item in (store.get(("mug",), "place"), *store.search(("mug",)))] == [{"room": "loft"}] * 2


@pytest.mark.parametrize("ttls", [(1e-9, None), (None, 1e-9)])
def test_an_expired_item_does_not_take_another_stores_live_one_with_it(db, tmp_path, ttls):
    store = WorldDBStore(db)
    with worlddb.open(tmp_path / "other", embedder=None) as other:
        for each, ttl in zip((store, WorldDBStore(other)), ttls, strict=True):
            each.put(("mug",), "place", {"expires": bool(ttl)}, ttl=ttl)
        other.world("store").sync_to(db.world("store"))
    store.sweep_ttl()
    expiring.expire_now(db._executor._store)
    assert [item.value for item in store.search(("mug",))] == [{"expires": False}]
