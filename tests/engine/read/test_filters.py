"""A filter means what it says: times, a node's own fields, order, and no cut before it."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

import worlddb
from stores import every_node, texts
from worlddb import requests

START = datetime(2026, 2, 1, tzinfo=UTC)


def pages(world, limit, **arguments):
    page, found = None, []
    while page is None or page.cursor:
        page = world.list(limit=limit, cursor=page and page.cursor, **arguments)
        found += page.nodes
    return found


def test_times_in_metadata_compare_as_instants(db):
    dues = {
        "tokyo": datetime(2026, 2, 1, 8, tzinfo=timezone(timedelta(hours=9))),
        "denver": "2026-01-31T20:00-07:00",
        "day": date(2026, 2, 1),
        "just after": "2026-02-01 00:00:00.000000001Z",
        "month": "2026-03",
        "no time": "soon",
    }
    db.world().add([{"content": name, "metadata": {"task": {"due": due}}} for name, due in dues.items()])
    for test, expected in [
        ({"$lt": START}, ["tokyo"]),
        ({"$gt": START}, ["denver", "just after", "month"]),
        ({"$gte": "2026", "$lte": "2026-02-01"}, ["tokyo", "day"]),
        (START - timedelta(hours=1), ["tokyo"]),
        ({"$in": [START, "2026-02-01T03:00:00Z"]}, ["denver", "day"]),
        ({"$nin": ["2026-02-01T01:00:00.000000001+01:00", "soon"]}, ["tokyo", "denver", "day", "month"]),
        ({"$gte": "2026-03"}, ["month", "no time"]),
    ]:
        assert texts(every_node(db.world(), where={"task.due": test})) == expected, test


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ({"speaker": "Nia"}, "speaker="),
        ({"$or": [{"role": {"$ne": "user"}}]}, "role="),
        ({"session": {"$in": ["s1"]}}, "session="),
        ({"type": "event"}, "type="),
        ({"at": {"$gte": START}}, "since="),
        ({"key": "m1"}, "key="),
    ],
)
def test_where_on_a_nodes_own_field_names_the_argument_whatever_other_worlds_hold(db, where, advice):
    fields = {"speaker": "Nia", "role": "user", "session": "s1", "type": "event", "at": START, "key": "m1"}
    db.world("a").add({"content": "tea", **fields})
    db.world("b").add({"content": "tea", **fields, "metadata": fields | {"role": "admin"}})
    for read in (
        db.world("a").count,
        db.world("a").list,
        lambda where: db.world("a").query().filter(where=where).run(),
    ):
        with pytest.raises(worlddb.InvalidInput, match=advice):
            read(where=where)
    assert (db.world("b").count(where=where), db.world("empty").count(where=where)) == (1, 0)
    assert db.world("a").count(where={"type": "invoice"}) == db.world("a").count(where={"key": "other"}) == 0


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_random_ranges_names_and_orders_agree_with_a_plain_list(db, seed):
    draw, world = random.Random(seed), db.world("a")

    def time():
        return START + timedelta(milliseconds=draw.choice([100, 10**7, -(10**10)]) * draw.randrange(40))

    def row():
        names = {"speaker": ["Nia", "nia", None], "role": ["user", "assistant", None], "session": ["x", "y", None]}
        return {"content": "tea", "at": draw.choice([None, time(), time()])} | {
            k: draw.choice(v) for k, v in names.items()
        }

    for size in (900, 100, 10):
        world.add([row() for _ in range(size)])
        db.world("b").add([row() for _ in range(size)])
        if size == 900:
            db.optimize()
    nodes = every_node(world)
    for _ in range(25):
        since, until = sorted([time(), time()])
        choices = {"since": since, "until": until, "speaker": ["Nia"], "role": ["user", "tool"], "session": ["x", "y"]}
        asked = {name: choices[name] for name in draw.sample(list(choices), draw.randrange(3))}
        expected = [
            node
            for node in nodes
            if all(getattr(node, name) in asked[name] for name in asked.keys() - {"since", "until"})
            and ("since" not in asked or (node.at and node.at >= since))
            and ("until" not in asked or (node.at and node.at < until))
        ]
        assert world.count(**asked) == len(expected)
        assert {hit.id for hit in world.search("tea", k=2000, **asked)} == {node.id for node in expected}
        assert {each.id for each in world.recall("tea", **asked).evidence} <= {node.id for node in expected}
        expected.sort(key=lambda node: node.at or node.recorded_at)
        backward = draw.random() < 0.5
        found = pages(world, draw.choice([7, 300]), order_by="at", newest_first=backward, **asked)
        assert found == (expected[::-1] if backward else expected)
    assert world.count(speaker=[]) == 0


def test_a_reply_does_not_bring_the_question_that_the_filter_left_out(db):
    turns = [
        {"role": "user", "content": "Where is the kiln?"},
        {"role": "assistant", "content": "The kiln is upstairs."},
    ]
    db.world().add(turns, session="s")
    assert [each.role for each in db.world().recall("kiln upstairs", role="assistant").evidence] == ["assistant"]


@pytest.mark.parametrize("order_by", ["stored", "at"])
def test_a_cursor_outlives_its_node_but_only_in_its_own_world(db, order_by):
    db.world("a").add(["one", "two", "three"])
    cursor = db.world("a").list(limit=2, order_by=order_by).cursor
    db.world("b").add("other")
    db.world("a").erase(cursor)
    for _ in range(2):
        assert texts(db.world("a").list(cursor=cursor, order_by=order_by).nodes) == ["three"]
        with pytest.raises(worlddb.InvalidInput, match="not one that this world gave"):
            db.world("b").list(cursor=cursor, order_by=order_by)
        db.optimize()


def test_count_is_the_length_of_the_list(db):
    world = db.world("a")
    world.define("home", single=True)
    for year in range(2020, 2024):
        world.assert_fact("Nia", "home", f"town {year}", valid_from=str(year))
    world.retire(world.add(["old", "new"]).ids[0])
    for asked in ({}, {"type": "fact"}, {"valid_at": "2021-06"}, {"include_superseded": True}, {"since": "2022"}):
        assert world.count(**asked) == len(pages(world, 1, **asked)) > 0


def test_a_graph_query_filters_before_it_cuts(db):
    world = db.world("a")
    rows = [{"content": "tea " * (1 + (n < 200)), "at": START + timedelta(n), "metadata": {"n": n}} for n in range(300)]
    ids = list(world.add(rows).ids)
    (hub,) = world.add("hub").ids
    world.link_many([(hub, "refers_to", each) for each in ids] + [(each, "refers_to", ids[0]) for each in ids[290:]])
    window = {"since": START + timedelta(290)}
    for query in (
        world.query().filter(**window),
        world.query(ids).filter(where={"n": {"$gte": 290}}),
        world.query(hub).traverse().filter(**window),
        world.query().traverse(keep_start=False).filter(**window),
        world.query().connected("refers_to", to=ids[0], direction="out").filter(where={"n": {"$gt": 0}}),
        world.query(text="tea").filter(**window),
        world.query(text="tea").connected("refers_to", direction="out"),
    ):
        result = query.run(max_nodes=20)
        assert ({node.id for node in result.nodes}, result.truncated) == (set(ids[290:]), False)


@pytest.mark.parametrize("left_out", [3, 20])
def test_inner_worlds_are_left_out_however_many_they_are(db, left_out):
    outer, names = db.world("a"), tuple(map(str, range(20)))
    for turn in range(2):
        with db.transaction() as tx:
            for path in ("a", *(f"a/{name}/deep" for name in names)):
                tx.world(path).add(f"In {path}, time {turn}")
        wanted = requests.Filter(("a",), outside=(*names[:left_out], "absent"))
        inside = sum(outer.world(name).count() for name in names[:left_out])
        assert outer._run(requests.Count(wanted)) == outer.count() - inside < outer.count()
        assert outer._run(requests.Count(requests.Filter(("a",), is_shallow=True))) == turn + 1
