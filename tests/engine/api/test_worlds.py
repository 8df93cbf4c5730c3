"""What a world sees, and that nothing outside it shows or counts."""

import numpy as np
import pytest

import worlddb
from stores import every_node, in_threads, texts


def test_a_world_sees_itself_and_all_inside_it(db):
    for name in ("", "a", "a/b", "a/b/c", "ab", "b"):
        db.world(name).add(f"note in /{name}")
    for name, seen in {"a": {"a", "a/b", "a/b/c"}, "a/b/c": {"a/b/c"}, "b": {"b"}, "a/c": set()}.items():
        assert {hit.world for hit in db.world(name).search("note")} == seen
    assert (db.world().count(), db.world("a").world("b").count(), db.stats().worlds) == (6, 2, 5)


def test_segments_match_whole_and_literally(db):
    names = ["a", "A", "a ", "a*", "a%", "*", "..", "a/..", "a/b", ("a/b",), "é", "e\u0301"]
    for name in names:
        db.world("top").world(name).add(repr(name))
    for name in names[1:]:
        (node,) = every_node(db.world("top").world(name))
        assert (node.text, db.world(node.world).get(node.id)) == (repr(name), node)


def test_no_path_names_a_session(db):
    db.world("a").add("in the session", session="chat")
    assert db.world("a/chat").count() == 0
    db.world("a/chat").add("in the world")
    db.world("b").add("in a namesake", session="chat")
    (node,) = every_node(db.world("a"), session="chat")
    assert (node.text, node.world, db.world("a").count()) == ("in the session", "a", 2)


@pytest.mark.parametrize("reader", ["b", "a/inner", "absent"])
def test_a_foreign_id_is_not_found(db, reader):
    (id,) = db.world("a").add("mine").ids
    db.world("b").add("theirs")
    db.world("a/inner").add("theirs")
    with pytest.raises(worlddb.NotFound):
        db.world(reader).get(id)
    assert db.world().get(id).text == "mine"


def test_tenants_that_write_from_threads_never_see_each_other(db):
    def tenant(number):
        world, own = db.world(f"tenants/{number}"), f"shared marker{number}"
        for count in range(1, 6):
            world.add([own] * 4, session="chat", key=str(count), metadata={"kind": "x"}, vectors=[[1, number]] * 4)
            for found in (
                world.search(f"shared marker{(number + 1) % 20}", k=1000),
                world.search(vector=[1, 0], k=1000),
                every_node(world, where={"kind": "x"}, session="chat"),
            ):
                assert texts(found) == [own] * 4 * count
            assert set(texts(world.recall("shared").evidence)) == {own}

    in_threads(20, tenant)
    assert db.world("tenants").count() == 400


def test_other_tenants_change_no_score(db):
    draw, world = np.random.default_rng(0), db.world("a")
    world.add(["red kite", "red red fox runs", "a grey heron", "kite string"], vectors=draw.normal(size=(4, 16)))
    vector = draw.normal(size=16)

    def results():
        return [world.search("red kite"), world.search(vector=vector), world.search("red kite", vector=vector)]

    alone = results()
    db.world("b").add(["red " * 30] * 2500, speaker="Kite", vectors=draw.normal(3, size=(2500, 16)))
    assert results() == alone
    db.optimize()
    assert results() == alone
    assert [len(hits) for hits in alone] == [3, 4, 4]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("limit", [1, 4, 12, 13])
def test_pages_skip_and_repeat_nothing_whatever_is_written_between_them(db, newest_first, limit):
    world, expected = db.world("a"), [str(number) for number in range(12)]
    for text in expected:
        world.add(text, metadata={"listed": True})
        db.world("b").add("foreign", metadata={"listed": True})
    seen, cursor = [], None
    for _ in range(-(-12 // limit)):
        nodes, cursor = world.list(where={"listed": True}, limit=limit, cursor=cursor, newest_first=newest_first)
        seen += texts(nodes)
        world.add("later", metadata={"listed": newest_first})
    assert (seen, cursor) == (expected[::-1] if newest_first else expected, None)


def test_a_foreign_id_is_no_cursor(db):
    (foreign,) = db.world("b").add("theirs").ids
    db.world("a").add("mine")
    with pytest.raises(worlddb.InvalidInput, match="cursor"):
        db.world("a").list(cursor=foreign)
