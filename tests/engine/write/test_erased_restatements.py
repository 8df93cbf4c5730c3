"""An erased fact does not end its own value, on any part of its timeline, and that brings no other value back."""

import random
from datetime import timedelta

import pytest

import worlddb
from worlddb.read.facts import outlines


@pytest.fixture
def db(path, clock):
    with worlddb.open(path, embedder=None, sync=False, clock=clock) as db:
        db.world().define("is_in", single=True)
        yield db


@pytest.fixture
def root(db):
    return db.world()


@pytest.fixture
def inner(db):
    db.world("inner").retain(None)
    return db.world("inner")


@pytest.fixture
def mug(inner):
    return inner.entity("mug")


def put(world, subject, value, start, end=None):
    return world.assert_fact(
        subject, "is_in", value, valid_from=f"{2000 + start}", valid_to=end and f"{2000 + end}"
    ).ids


def periods(world, subject):
    found = world.history(subject, "is_in")
    return [(p.value, p.valid_from.year - 2000, p.valid_to and p.valid_to.year - 2000) for p in found]


def merge(world, one, other):
    world.link(one, "same_as", other)
    (proposal,) = world.merges()
    world.accept_merge(proposal.id)
    return proposal.id


@pytest.mark.parametrize("is_merged", [True, False], ids=["of a merged subject", "in an outer world"])
def test_it_ends_nothing(root, inner, mug, is_merged, tmp_path):
    first, _ = put(inner, mug, "hall", 1), put(inner, mug, "hall", 2)
    if is_merged:
        merge(root, root.entity("cup"), mug)
    root.erase(put(root, "cup" if is_merged else mug, "hall", 3))
    inner.erase(first)
    root.export(tmp_path / "out.jsonl")
    with worlddb.open(tmp_path / "copy", embedder=None) as copy:
        copy.world("b").import_file(tmp_path / "out.jsonl")
        assert periods(root, mug) == periods(copy.world("b"), mug) == [("hall", 2, None)]


@pytest.mark.parametrize("seed", range(6))
def test_no_erasure_lets_a_value_hold_for_longer(root, seed):
    draw, names, ids = random.Random(seed), [root.entity(name) for name in ("mug", "cup", "jar")], []
    merge(root, names[1], names[0]), merge(root, names[2], names[0])

    def held():
        return {(value, year) for value, start, end in periods(root, "mug") for year in range(start, end or 20)}

    for year in draw.choices(range(10), k=14):
        end = year + draw.randint(1, 5) if draw.random() < 0.25 else None
        ids += put(root, draw.choice(names), draw.choice("AAAB"), year, end)
        if draw.random() < 0.15:
            root.retire(ids[-1], at=str(2000 + year + draw.randint(1, 9)))
    for fact in draw.sample(ids, 13):
        before = held()
        root.erase(fact)
        assert held() <= before


def test_it_does_not_carry_a_value_past_where_it_ended_itself(root, inner, mug):
    merge(root, jar := root.entity("jar"), mug)
    put(inner, mug, "hall", 1), inner.erase(put(inner, mug, "hall", 9))
    later = put(root, jar, "hall", 5)
    assert periods(root, mug) == [("hall", 1, 9)]
    root.erase(later)
    assert periods(root, mug) == [("hall", 1, 9)]


def test_it_ends_a_value_that_was_once_merged_with_its_own(root, inner, mug):
    hall, shed = inner.entity("hall"), root.entity("shed")
    root.undo_merge(merge(root, hall, shed))
    put(inner, mug, hall, 1)
    root.erase(put(root, mug, shed, 5))
    assert periods(root, mug) == [(hall, 1, 5)]


def test_pruning_brings_nothing_back(db, root, inner, mug, clock):
    put(inner, mug, "hall", 2), put(root, mug, "hall", 3), root.erase(put(inner, mug, "hall", 4))
    put(root, mug, "shed", 5, 7)
    root.retain(timedelta(days=1)), db.retain_log(timedelta(hours=1))
    for _ in range(4):
        clock.now += timedelta(hours=2)
        root.add("Tick.")
        db.optimize()
    assert db.stats().horizon_tx and root.state(mug, "is_in").values == []


def test_an_erasure_in_a_world_that_is_out_of_sight_changes_nothing(db, root, inner, mug):
    put(inner, mug, "hall", 1)
    fact = put(other := db.world("other"), "cup", "hall", 5)
    merge(root, other.entity("cup"), mug)
    root.link(folder := inner.add("A folder").ids[0], "contains", other)
    root.erase(folder)
    before = periods(inner, mug)
    other.erase(fact)
    assert periods(inner, mug) == before


def test_an_outline_forgets_a_value_once_retention_has_taken_the_twin(db, path, root, inner, mug, monkeypatch):
    monkeypatch.setattr(outlines, "_READ_MOST", 0)
    put(inner, mug, "desk", 1), put(root, mug, "hall", 10), put(root, mug, "shed", 12), put(root, mug, "hall", 20)
    inner.erase(put(inner, mug, "hall", 5))
    periods(root, mug)
    root.retain(timedelta(days=1)), db.optimize(), periods(root, mug)
    put(root, mug, "hall", 3)
    with worlddb.open(path, embedder=None, read_only=True) as fresh:
        assert periods(root, mug) == periods(fresh.world(), mug)


def test_retention_on_a_subject_that_was_parted_leaves_the_other(db, root):
    mug, jar = root.entity("mug"), root.entity("jar")
    root.undo_merge(merge(root, jar, mug))
    put(root, mug, "desk", 1, 2), root.erase(put(root, jar, "shed", 10)), put(root, jar, "hall", 4)
    root.retain(timedelta(days=1)), db.optimize()
    assert periods(root, jar) == [("hall", 4, None)]


def test_retention_of_a_retired_value_leaves_one_that_was_parted_from_it(db, root, mug):
    hall, yard = root.entity("hall"), root.entity("yard")
    root.undo_merge(merge(root, hall, yard))
    root.retire(put(root, mug, yard, 1)[0], at="2009"), put(root, mug, hall, 5)
    root.retain(timedelta(days=1)), db.optimize()
    assert periods(root, mug) == [(hall, 5, None)]
