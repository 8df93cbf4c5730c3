"""Amendments and the versions of a name: which is current, what each keeps, and what goes with one."""

from datetime import timedelta

import numpy as np
import pytest

import worlddb
from stores import HashedWords, every_node, texts
from worlddb import InvalidInput, NotFound, Rejected


@pytest.fixture
def world(db):
    return db.world("a")


def stored(world):
    return [node.text for node in every_node(world, include_superseded=True) if node.type != "entity"]


def wordings(world, kind, count=3):
    if kind == "document":
        return [world.put("name", f"v{n}").ids[0] for n in range(count)]
    ids = world.add("v0", key="k").ids if kind == "event" else world.assert_fact("Nia", "has", "v0", key="k").ids
    for n in range(1, count):
        ids += world.amend(ids[-1], f"v{n}").ids
    return ids


@pytest.mark.parametrize("kind", ["event", "fact"])
def test_a_key_finds_the_current_version(world, kind):
    ids = wordings(world, kind)
    assert world.get(key="k").id == ids[2]
    assert world.get(key="k", known_at=2).id == ids[1]
    assert [world.get(id).status for id in ids] == ["AMENDED", "AMENDED", "HOLDS"]
    world.erase(ids[1])
    assert world.get(key="k").id == ids[2]
    world.erase(ids[2])
    with pytest.raises(NotFound, match="erased"):
        world.get(key="k")


def test_retracting_an_amendment_in_the_middle_leaves_the_first_wording_replaced_at_every_time(world):
    ids = wordings(world, "event")
    world.retract(ids[1])
    assert texts(world.list(valid_at="2000").nodes) == ["v2"]
    world.retract(ids[2])
    assert (world.get(key="k").id, texts(world.list().nodes)) == (ids[0], ["v0"])


def test_each_status_and_a_count_that_agrees_with_the_list(world):
    def fact(predicate, value, start, end=None):
        return world.assert_fact("Nia", predicate, value, valid_from=start, valid_to=end).ids[0]

    world.define("in", single=True)
    events = world.add(["holds", "retired", "retracted", "old", "new"], at="2020").ids
    world.retire(events[1]), world.retract(events[2]), world.link(events[4], "supersedes", events[3])
    facts = [
        fact("in", "A", "2020"),
        fact("in", "B", "2021"),
        fact("in", "C", "2999"),
        fact("has", "x", "2020", "2021"),
    ]
    facts += [fact("has", "y", "2020"), fact("has", "y", "2021")]
    before = world.retire(facts[-1], at="2022").tx - 1
    assert [world.get(id).status for id in events] == ["HOLDS", "RETIRED", "RETRACTED", "SUPERSEDED", "HOLDS"]
    assert [world.get(id).status for id in facts] == ["SUPERSEDED", "HOLDS", "FUTURE", "ENDED", "RETIRED", "RETIRED"]
    assert world.get(facts[-1], known_at=before).status == "HOLDS"
    for filters in ({}, {"valid_at": "2020-06"}, {"include_superseded": True}, {"known_at": before}):
        assert world.count(**filters) == len(every_node(world, **filters))
    assert {node.status for node in every_node(world)} == {"HOLDS"}


def test_a_past_read_does_not_show_a_kind_that_was_given_later(world):
    fact = world.assert_fact("Nia", "works_at", world.entity("Acme"))
    before = world.get(fact.ids[0], known_at=fact.tx), world.state("Nia", "works_at", known_at=fact.tx)
    world.entity("Acme", kind="company")
    assert (world.get(fact.ids[0], known_at=fact.tx), world.state("Nia", "works_at", known_at=fact.tx)) == before
    assert world.get(fact.ids[0]).fact.value.kind == "company"


@pytest.mark.parametrize("embedder", [None, HashedWords(dimensions=4)])
def test_an_amendment_keeps_the_callers_vector_unless_it_is_given_another(path, embedder):
    with worlddb.open(path, embedder=embedder) as db:
        world, north, south = db.world("a"), np.array([1, -1, 1, -1]), np.array([-1, -1, 1, 1])
        world.add("elsewhere", vectors=[[1, 1, 1, 1]])
        kept = world.amend(world.add("old", vectors=[north], metadata={"a": 1}).ids[0], "new and longer").ids[0]
        (hit,) = world.search(vector=north, k=1)
        assert (hit.id, hit.metadata) == (kept, {"a": 1})
        world.amend(kept, vector=south, metadata={"b": 2})
        (hit,) = world.search(vector=south, k=1)
        assert (hit.text, hit.metadata, db.verify().ok) == ("new and longer", {"b": 2}, True)


def test_an_amendment_of_what_the_model_embedded_is_embedded_again(embedded):
    world = embedded.world("a")
    ids = world.add(["The ferry leaves at noon.", "Cats sleep all day."]).ids
    world.amend(ids[0], "Bread needs flour and yeast.")
    assert texts(world.search("baking a loaf", lanes=["vectors"], k=1)) == ["Bread needs flour and yeast."]


@pytest.mark.parametrize("kind", ["event", "fact", "document"])
@pytest.mark.parametrize("place", range(3))
def test_erasing_a_version_takes_the_earlier_ones(world, kind, place):
    ids = wordings(world, kind)
    world.erase(ids[place])
    assert [text[-2:] for text in stored(world)] == ["v0", "v1", "v2"][place + 1 :]


@pytest.mark.parametrize("kind", ["event", "document"])
def test_erasing_a_retracted_version_spares_the_one_that_came_back(world, kind):
    ids = wordings(world, kind, 2)
    world.retract(ids[1])
    world.erase(ids[1])
    assert texts(world.list().nodes) == ["v0"]


def test_a_retracted_wording_goes_with_the_one_that_took_its_place(world):
    ids = wordings(world, "event", 2)
    world.retract(ids[1])
    assert (world.erase(world.amend(ids[0], "v2").ids).erased, stored(world)) == (3, [])


def test_a_memory_that_a_caller_superseded_is_no_version(db, world):
    with db.transaction() as tx:
        old, new = tx.world("a").add(["old", "new"]).ids
        tx.world("a").link(new, "supersedes", old)
    world.erase(new)
    assert (stored(world), world.count()) == (["old"], 0)


def test_retention_takes_an_old_wording_and_leaves_the_key_working(db, world):
    (new,) = world.amend(world.add("old", at="2020", key="k").ids[0], "new").ids
    world.retain(timedelta(days=1))
    db.optimize()
    assert (stored(world), world.get(key="k").id) == (["new"], new)


def test_rounds_of_put_and_retract_link_one_edge_each(db, world):
    world.put("name", "kept")
    for n in range(50):
        world.retract(world.put("name", f"trial {n}").ids[0])
    links = [change for commit in db.changes() for change in commit.changes if change.kind == "linked"]
    assert (len(links), world.get(name="name").value) == (50, "kept")
    world.put("name", "last")
    assert texts(world.list().nodes) == ["last"]


@pytest.mark.parametrize("at", ["2020", "2019", None])
def test_a_fact_cannot_be_retired_by_its_start(world, at):
    (fact,) = world.assert_fact("Nia", "likes", "tea", valid_from="2020" if at else "2999").ids
    with pytest.raises(InvalidInput, match="retract"):
        world.retire(fact, at=at)
    with pytest.raises(InvalidInput, match="retract"):
        world.link(world.add("earlier", at="2019").ids[0], "supersedes", fact)


def test_a_fact_does_not_rest_on_a_wording_that_was_corrected(world):
    (said,) = world.add("My dentist is Dr Meyer", speaker="Nia").ids
    world.assert_fact("Nia", "dentist", "Dr Meyer", sources=[said])
    (tagged,) = world.amend(said, metadata={"topic": "health"}).ids
    assert [node.id for node in world.state("Nia", "dentist").evidence[1:]] == [tagged]
    (corrected,) = world.amend(tagged, "My dentist is Dr Larsen").ids
    assert world.state("Nia", "dentist").reason == "INCOMPLETE_PROVENANCE"
    assert "Meyer" not in world.recall("Who is Nia's dentist?").text
    world.retract(corrected)
    assert world.state("Nia", "dentist").values == ["Dr Meyer"]


CHANGES = {
    "erase": lambda world, theirs, own: world.erase(theirs),
    "amend": lambda world, theirs, own: world.amend(theirs, "changed"),
    "retire": lambda world, theirs, own: world.retire(theirs),
    "retract": lambda world, theirs, own: world.retract(theirs),
    "supersede": lambda world, theirs, own: world.link(own, "supersedes", theirs),
    "give a source": lambda world, theirs, own: world.link(theirs, "derived_from", own),
    "place in it": lambda world, theirs, own: world.link(theirs, "contains", own),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("whole_world", [False, True])
def test_a_world_cannot_change_what_it_is_only_shown(db, world, change, whole_world):
    (theirs,), (own,) = db.world("owner").add("theirs").ids, world.add("own").ids
    db.world().link(world, "contains", db.world("owner") if whole_world else theirs)
    head = db.head()
    with pytest.raises(Rejected, match="another world"):
        change(world, theirs, own)
    assert db.head() == head
    if not whole_world:
        world.unlink(world, "contains", theirs)
        assert (texts(world.list().nodes), db.world("owner").count()) == (["own"], 1)
