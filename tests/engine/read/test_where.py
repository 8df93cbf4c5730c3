"""`where` filters, against a plain evaluator."""

import math
import operator
import random

import numpy as np
import pytest

import worlddb
from stores import every_node, texts
from worlddb.read.select.where import parse_where
from worlddb.read.select.where import passes as passes_unindexed

NUMBERS = [0, -0.0, 1, 1.0, -1, 2.5, -2.5, 256, 1e300, -1e300, 5e-324, 2**53, 2.0**53, 2**53 + 1, 2**64 - 1, 2.0**64]
NUMBERS += [2**64 - 2, -(2**63), 1 - 2**63]
BOUNDS = [*NUMBERS, "", "1", "a", "a ", "ab", "B", "é", "仓库", "x" * 38, "x" * 39]
BOUNDS += ["x" * 40, "x" * 200 + "a", "x" * 200 + "b", "x" * 38 + "é", "x" * 39 + "w"]
SCALARS = [*BOUNDS, True, False, None]
COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind(value):
    return float if type(value) is int else type(value)


def flatten(value, name=None):
    if isinstance(value, dict):
        return [pair for key, inner in value.items() for pair in flatten(inner, f"{name}.{key}" if name else key)]
    return [pair for item in value for pair in flatten(item, name)] if isinstance(value, list) else [(name, value)]


def values_pass(values, test):
    test = test if isinstance(test, dict) else {"$eq": test}
    bounds = [(COMPARISONS[name], bound) for name, bound in test.items() if name in COMPARISONS]
    results = [not bounds or any(all(kind(v) is kind(b) and holds(v, b) for holds, b in bounds) for v in values)]
    for name, operand in test.items():
        if name == "$not":
            results.append(not values_pass(values, operand))
        elif name not in COMPARISONS:
            wanted = operand if name in ("$in", "$nin") else [operand]
            results.append(
                any(kind(v) is kind(w) and v == w for v in values for w in wanted) == (name in ("$eq", "$in"))
            )
    return all(results)


def passes(metadata, where):
    def clause(name, operand):
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(metadata, each) for each in operand)
        if name == "$not":
            return not passes(metadata, operand)
        return values_pass([value for field, value in flatten(metadata) if field == name], operand)

    return all(clause(*item) for item in where.items())


def random_value(draw, depth=2):
    shape = draw.random() if depth else 1
    if shape < 0.2:
        return [random_value(draw, depth - 1) for _ in range(draw.randrange(4))]
    return {"b": random_value(draw, depth - 1)} if shape < 0.35 else draw.choice(SCALARS)


def random_test(draw):
    operands = dict.fromkeys(COMPARISONS, lambda: draw.choice(BOUNDS))
    operands |= dict.fromkeys(["$eq", "$ne"], lambda: draw.choice(SCALARS))
    operands |= dict.fromkeys(["$in", "$nin"], lambda: draw.sample(SCALARS, draw.randrange(5)))
    operands["$not"] = lambda: random_test(draw)
    if draw.random() < 0.2:
        return draw.choice(SCALARS)
    return {name: operands[name]() for name in draw.sample(list(operands), draw.randint(1, 2))}


def random_filter(draw, depth=2):
    shape = draw.random() if depth else 1
    if shape < 0.25:
        return {draw.choice(["$and", "$or"]): [random_filter(draw, depth - 1) for _ in range(draw.randint(1, 3))]}
    if shape < 0.35:
        return {"$not": random_filter(draw, depth - 1)}
    return {field: random_test(draw) for field in draw.sample(["a", "b", "a.b", "b.b"], draw.choice([1, 1, 1, 2]))}


@pytest.mark.parametrize("seed", range(3))
def test_random_filters_select_what_a_plain_evaluator_does(db, seed):
    draw, stored = random.Random(seed), {"small": [], "large": []}
    for batch in range(4):
        for name, count in (("small", 2), ("large", 40)):
            rows = [{f: random_value(draw) for f in draw.sample(["a", "b", "a.b"], 2)} for _ in range(count)]
            ids = db.world(name).add([{"content": "row", "metadata": row} for row in rows]).ids
            stored[name] += zip(ids, rows, strict=True)
        db.world("crowd").add(["row"] * 300, metadata={"a": SCALARS[batch::4]})
        if batch % 2 == 0:
            db.optimize()
        for where in [random_filter(draw) for _ in range(40)]:
            for name, rows in stored.items():
                found = [node.id for node in every_node(db.world(name), where=where)]
                assert found == [id for id, row in rows if passes(row, where)], where
    assert [node.metadata for node in every_node(db.world("large"))] == [row for _, row in stored["large"]]


def test_both_ends_of_a_range_apply_in_every_kind_of_read(db):
    world, where = db.world(), {"weight": {"$gte": 5, "$lte": 8}}
    for weight in (2, 6, 11):
        world.add(f"crate {weight}", metadata={"weight": weight}, vectors=[1, weight])
    assert texts(world.search("crate", where=where)) == texts(world.search(vector=[1, 0], where=where)) == ["crate 6"]
    assert texts(world.recall("crate", where=where).evidence) == texts(every_node(world, where=where)) == ["crate 6"]
    assert world.count(where=where) == 1


def test_one_equals_one_point_zero_but_not_true_or_its_text(db):
    db.world().add([{"content": repr(value), "metadata": {"n": value}} for value in (1, 1.0, True, "1")])
    for value, expected in ((1, ["1", "1.0"]), (True, ["True"]), (1.0, ["1", "1.0"]), ("1", ["'1'"])):
        assert texts(every_node(db.world(), where={"n": value})) == expected


def test_within_finds_the_points_of_a_ball_before_and_after_they_are_saved(db):
    draw, world = random.Random(0), db.world("a")

    def point():
        return [draw.choice([draw.randint(-3, 3), draw.uniform(-3, 3), -0.0]) for _ in range(draw.choice([2, 3]))]

    paths = [[point() for _ in range(draw.choice([1, 1, 2]))] for _ in range(300)]
    poses = [path[0] if len(path) == 1 else path for path in paths] + [[1], [1, 2, 3, 4], [True, False], ["1", "2"], 1]
    world.add([{"content": str(n), "metadata": {"robot": {"pose": pose}}} for n, pose in enumerate(poses)])
    for turn in range(60):
        centre, radius = point(), draw.choice([0, 1, 2.5, 1e308])
        where = {"robot.pose": {"$within": {"center": centre, "radius": radius}}}
        near = [
            any(len(each) >= len(centre) and math.dist(each[: len(centre)], centre) <= radius for each in path)
            for path in paths
        ]
        assert sorted(map(int, texts(every_node(world, where=where)))) == [n for n in range(300) if near[n]]
        assert [passes_unindexed(parse_where(where), {"robot": {"pose": pose}}) for pose in poses[:20]] == near[:20]
        if turn == 30:
            db.optimize()
    assert db.verify().ok


@pytest.mark.parametrize(
    "ball", [[1, 2], {"center": [1, 2]}, {"center": [1], "radius": 1}, {"center": [1, 2], "radius": -1}]
)
def test_a_wrong_ball_is_refused(db, ball):
    with pytest.raises(worlddb.InvalidInput, match="within"):
        db.world("a").count(where={"pose": {"$within": ball}})


def test_a_place_a_time_and_a_vector_are_asked_together(db):
    times = np.datetime64(1_780_000_000 * 10**9, "ns") + np.arange(4) * np.timedelta64(1, "h")
    rows = [{"content": str(n), "at": at, "metadata": {"pose": np.array([n % 2, 0.0])}} for n, at in enumerate(times)]
    db.world("a").add(rows, vectors={"image": np.eye(4) + 1})
    where = {"pose": {"$within": {"center": np.array([1.0, 0.2]), "radius": 0.5}}}
    assert texts(db.world("a").search(vector=np.ones(4), space="image", where=where, since=times[2])) == ["3"]
    with pytest.raises(worlddb.InvalidInput, match="datetime64"):
        db.world("a").add("late", at=1_780_000_000)
