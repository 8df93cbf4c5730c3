"""A write that returns is stored, or its receipt says why not."""

from datetime import timedelta

import pytest

import worlddb
from stores import HashedWords, texts
from worlddb import Rejected

WRITES = {
    "add": lambda world, text: world.add(text, key="slot"),
    "list": lambda world, text: world.add([text, "more"], key="slot"),
    "put": lambda world, text: world.put("name", text, key="slot"),
    "fact": lambda world, text: world.assert_fact("Nia", "says", text, key="slot"),
}


@pytest.fixture
def modelled(path):
    with worlddb.open(path, embedder=HashedWords(), sync=False) as db:
        yield db


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("has_rule", [False, True])
def test_an_erased_key_is_rejected(db, write, has_rule):
    world = db.world("a")
    if has_rule:
        world.retain(timedelta(days=1), events=True)
    world.erase(write(world, "secret").ids)
    head = db.head()
    for text in ("secret", "other words"):
        with pytest.raises(Rejected, match="'slot' was erased"):
            write(world, text)
    assert db.head() == head


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("name", ["", "a"])
@pytest.mark.parametrize("earlier", ["one", "other words"])
def test_erase_all_frees_the_keys_even_within_a_transaction(modelled, write, name, earlier, tmp_path):
    first = write(modelled.world(name), earlier)
    with modelled.transaction() as tx:
        tx.world(name).erase_all()
        again = write(tx.world(name), "one")
    world = modelled.world(name)
    assert world.get(key="slot").id == again.ids[0] != first.ids[0]
    assert again.ids[0] in [hit.id for hit in world.search("one", lanes=["vectors"])]
    assert modelled.verify().ok
    world.export(tmp_path / "out.jsonl")
    with worlddb.open(tmp_path / "copy", embedder=HashedWords()) as copy:
        copy.world("b").import_file(tmp_path / "out.jsonl")
        assert copy.world("b").get(key="slot").id == again.ids[0]


@pytest.mark.parametrize("way", ["erase", "retract"])
def test_a_transaction_may_name_the_entity_that_it_has_just_taken_away(modelled, way):
    world = modelled.world("a")
    fact = world.assert_fact("Nia", "likes", "tea").ids[0]
    entity = world.entity("Nia").id
    with modelled.transaction() as tx:
        tx.world("a").erase(fact) if way == "erase" else tx.world("a").retract(entity)
        tx.world("a").assert_fact("Nia", "likes", "cocoa")
    assert world.state("Nia", "likes").values == ["cocoa"]
    assert texts(world.search("Nia", type="entity", lanes=["vectors"])) == ["Nia"]


def test_a_handler_may_name_the_entity_that_its_commit_has_erased(modelled):
    class Asserting(worlddb.EdgeType):
        def on_insert(self, edge, context):
            context.assert_fact("Nia", "likes", "cocoa")

    world = modelled.world("a")
    world.register_edge_type("asserts", Asserting())
    fact, ends = world.assert_fact("Nia", "likes", "tea").ids, world.add(["one", "two"]).ids
    with modelled.transaction() as tx:
        tx.world("a").erase(fact)
        tx.world("a").link(ends[0], "asserts", ends[1])
    assert world.state("Nia", "likes").values == ["cocoa"]


def test_an_import_counts_an_erased_key_as_skipped(db, tmp_path):
    world, file = db.world("a"), tmp_path / "chat.jsonl"
    file.write_text('{"content": "one", "key": "1"}\n{"content": "two", "key": "2"}\n')
    world.import_file(file)
    world.erase(world.get(key="1").id)
    assert world.import_file(file) == worlddb.Imported(0, 1, 1, {"erased": 1})


@pytest.mark.parametrize("has_keys", [False, True])
def test_a_replayed_log_skips_what_retention_took_and_what_is_drawn_from_it(db, has_keys):
    def saw(place, at):
        with db.transaction() as tx:
            rover = tx.world("rover")
            seen = rover.add(f"Saw it in {place}.", at=at, key=place)
            fact = rover.assert_fact("pallet", "is_in", place, sources=seen.ids, key=f"f{place}" if has_keys else None)
            rover.link(fact.ids[0], "refers_to", seen.ids[0])
            rover.retire(fact.ids[0], at="2999")
        return tx.receipt

    world = db.world("rover")
    world.define("is_in", single=True)
    saw("A", "2020"), saw("B", "2021")
    world.retain(timedelta(days=90), events=True)
    db.optimize()
    head, replayed = db.head(), saw("A", "2020")
    assert (replayed.skipped, replayed.duplicates, db.head()) == (4, 0, head)
    assert world.add("Saw it in A.", at="2020", key="A").skipped == 1
    assert [period.value for period in world.history("pallet", "is_in")] == ["B"]
