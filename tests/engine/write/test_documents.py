"""`put`, `get(name=)` and `versions`."""

import random

import pytest

import worlddb
from stores import every_node, texts
from worlddb import InvalidInput, NotFound, Rejected


def values(documents):
    return [document.value for document in documents]


@pytest.mark.parametrize("value", ["text", "", '{"a": 1}', None, 0, 1.0, False, [], {"note": "창고", "n": [1, None]}])
def test_a_value_comes_back_as_it_went_in(db, value):
    receipt = db.world().put("state", value, metadata={"step": 1})
    document = db.world().get(name="state")
    assert (document.id, document.name, document.metadata) == (receipt.ids[0], "state", {"step": 1})
    assert repr(document.value) == repr(value)


def test_the_latest_version_is_active_and_the_rest_are_kept(db, path):
    first = db.world().put("rules", "greet warmly")
    db.world().put("rules", "greet briefly")
    db.close()
    with worlddb.open(path) as db:
        world = db.world()
        assert values(world.versions("rules")) == ["greet briefly", "greet warmly"]
        assert values(world.versions("rules", limit=1)) == texts(world.search("greet")) == ["greet briefly"]
        assert world.get(name="rules", known_at=first.tx).value == "greet warmly"
        assert values(world.versions("rules", known_at=first.tx)) == ["greet warmly"]


@pytest.mark.parametrize("seed", range(4))
def test_one_version_holds_whichever_are_retracted(db, seed):
    draw, world, kept = random.Random(seed), db.world(), {}
    for step in range(40):
        if kept and draw.random() < 0.45:
            world.retract(kept.pop(draw.choice(list(kept))))
        else:
            kept[step] = world.put("state", step).ids[0]
        assert values(world.versions("state")) == list(kept)[::-1]
        assert [node.id for node in every_node(world)] == list(kept.values())[-1:]
        assert not kept or world.get(name="state").value == max(kept)


def test_retiring_the_active_version_leaves_none(db):
    world = db.world()
    world.put("state", 1)
    world.retire(world.put("state", 2).ids[0])
    with pytest.raises(NotFound, match="'state'"):
        world.get(name="state")
    world.put("state", 3)
    assert (world.get(name="state").value, values(world.versions("state"))) == (3, [3, 2, 1])


def test_a_name_belongs_to_one_world(db):
    db.world("a/b").put("state", 1)
    for path in ("a", "a/b/c", "z"):
        assert db.world(path).versions("state") == []
        with pytest.raises(NotFound):
            db.world(path).get(name="state")


def test_a_retry_does_not_bring_an_old_version_back(db):
    world = db.world()
    first = world.put("state", 1, key="k")
    world.put("state", 2)
    assert world.put("state", 1, key="k").ids == first.ids
    for name, value in [("state", 3), ("state", "1"), ("other", 1)]:
        with pytest.raises(Rejected):
            world.put(name, value, key="k")
    assert values(world.versions("state")) == [2, 1]


def test_puts_in_one_transaction_keep_their_order(db):
    with db.transaction() as tx:
        for step in range(3):
            tx.world().put("state", step)
    assert (values(db.world().versions("state")), texts(every_node(db.world()))) == ([2, 1, 0], ["2"])


def test_bad_input_stores_nothing(db):
    world = db.world()
    stored = world.put("state", 1)
    for name, value in [("", 1), (None, 1), ("state", {1, 2}), ("state", float("inf")), ("state", "x" * 1_000_001)]:
        with pytest.raises(InvalidInput):
            world.put(name, value)
    with pytest.raises(InvalidInput, match="Put a new version"):
        world.amend(stored.ids[0], "2")
    with pytest.raises(InvalidInput, match="either"):
        world.get(stored.ids[0], name="state")
    assert db.head().tx == stored.tx
