"""The change feed."""

from datetime import UTC, datetime

import pytest

import worlddb
from worlddb import InvalidInput
from worlddb.upkeep import changes


def told(commit):
    return [(change.kind, change.of) for change in commit.changes]


def test_each_write_is_told_in_order(db):
    world = db.world("acme/nia")
    said = world.add("I moved.", session="chat")
    world.define("lives_in", single=True)
    fact = world.assert_fact("Nia", "lives_in", "Ostrel", sources=said.ids).ids[0]
    world.retire(fact, at="2099-01-01")
    world.unlink(fact, "derived_from", said.ids[0])
    world.retract(fact)
    first, defined, asserted, retired, unlinked, retracted = db.changes()
    assert (first.tx, first.recorded_at) == (said.tx, said.recorded_at)
    assert [change.world for change in first.changes] == ["", "acme", "acme/nia", "acme/nia", "acme/nia"]
    assert first.changes[-1].node == world.get(said.ids[0])
    assert defined.changes[0].details == {"predicate": "lives_in", "single": True}
    assert told(asserted) == [("added", "entity"), ("added", "fact"), ("linked", "fact")]
    assert retired.changes[0].details == {"at": datetime(2099, 1, 1, tzinfo=UTC)}
    assert (unlinked.changes[0].id, told(unlinked)) == (fact, [("unlinked", "fact")])
    assert unlinked.changes[0].details == {"type": "derived_from", "target": said.ids[0]}
    assert told(retracted) == [("retracted", "fact")]
    with pytest.raises(AttributeError):
        first.tx = 9


def test_erased_content_and_paths_never_show(db):
    world = db.world("quoll/quoll")
    said = world.add("quoll", session="quoll", key="quoll").ids[0]
    world.entity("Quoll", aliases=["quoll two"])
    world.define("quoll", single=True)
    world.assert_fact("Quoll", "quoll", "quoll", sources=[said])
    world.put("quoll", "quoll")
    assert "quoll" in repr(list(db.changes()))
    db.world("quoll").erase_all()
    commits = list(db.changes())
    assert "quoll" not in repr(commits).lower()
    assert said in {change.id for change in commits[-1].changes if change.kind == "erased"}


def test_pages_join_up_and_a_follower_goes_on_from_its_head(db, path, monkeypatch):
    monkeypatch.setattr(changes, "_PAGE_COMMITS", 3)
    monkeypatch.setattr(changes, "_PAGE_CHANGES", 4)
    for n in range(8):
        db.world("a").add(["note"] * (n + 1))
    assert [commit.tx for commit in db.changes(1)] == list(range(2, 9))
    with worlddb.open(path, read_only=True) as follower:
        head = follower.head()
        assert list(follower.changes(head)) == []
        db.world("a").add("later")
        assert [commit.changes[0].node.text for commit in follower.changes(head)] == ["later"]


@pytest.mark.parametrize("since", [1, -1, "0"])
def test_a_since_that_the_store_never_had_is_refused(db, since):
    with pytest.raises(InvalidInput, match="since"):
        list(db.changes(since))
