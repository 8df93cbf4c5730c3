"""A write that was accepted, at the edge of a type's range, never makes a later read raise."""

import random
import sys
import unicodedata
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from blake3 import blake3

import worlddb
from worlddb_ledger.log.values import Value

OFFSETS = [timedelta(), timedelta(hours=5), timedelta(microseconds=500_000), timedelta(days=1, minutes=-1)]
TIMES = [
    end.replace(tzinfo=timezone(sign * offset))
    for end in (datetime.min, datetime.max)
    for offset in OFFSETS
    for sign in (1, -1)[: 1 + bool(offset)]
]
QUESTIONS = [
    "Where was Nia's home yesterday?",
    "Nia's home next year",
    "Nia's home in 9999",
    "home on 0001-01-01",
    "tea",
]


def read_everything(db, tmp_path, times=(None,)):
    world = db.world("a")
    for time in times:
        for question in QUESTIONS:
            world.search(question, asked_at=time, half_life=timedelta(1), include_superseded=True)
            world.recall(question, valid_at=time, proofs=True)
            world.recall(question, known_at=time, asked_at=time)
        world.state("Nia", "home", valid_at=time)
        world.query().as_of(valid_at=time).traverse(direction="both").run()
        world.list(order_by="at", since=time, include_superseded=True)
    world.history("Nia", "home")
    world.identity("Nia")
    db.consolidate()
    world.retain(timedelta(2_999_999))
    db.optimize()
    assert db.verify().problems == []
    world.export(tmp_path / "out.jsonl")
    with worlddb.open(tmp_path / "copy.wdb", embedder=None, sync=False) as copy:
        copy.world("a").import_file(tmp_path / "out.jsonl")
        assert [(node.text, node.at) for node in copy.world("a").list().nodes] == [
            (node.text, node.at) for node in world.list().nodes
        ]


@pytest.mark.parametrize("time", TIMES, ids=str)
def test_the_first_and_last_times(db, tmp_path, time):
    world = db.world("a")
    world.define("home", single=True)
    said = ["I had tea yesterday, and will move home next year.", "Last Friday? Two weeks ago."]
    ids = world.add(said, at=time, speaker="Nia", session="s", metadata={"due": time}).ids
    world.assert_fact("Nia", "home", "Ostrel", valid_from=time, sources=ids)
    world.assert_fact("Nia", "home", time, valid_from="2020", valid_to=time if time.year > 1 else None)
    if time.year > 1:
        world.retire(world.assert_fact("Nia", "job", "potter").ids[0], at=time)
    assert (world.get(ids[0]).at, world.count(where={"due": time}, since=time)) == (time, 2)
    assert time in [period.valid_from for period in world.history("Nia", "home")]
    read_everything(db, tmp_path, (None, time))


def test_the_largest_and_smallest_numbers_and_vectors(db, tmp_path):
    world, limits = db.world("a"), np.finfo(np.float32)
    values = [2**64 - 1, -(2**63), sys.float_info.max, -sys.float_info.max, 5e-324, -0.0, date.min, date.max]
    for value in values:
        fact = world.assert_fact("Nia", "home", value, metadata={"n": value}).ids[0]
        assert (world.get(fact).fact.value, world.count(where={"n": value})) == (value, 1)
    large, small = np.sqrt(limits.max / 2.001), np.sqrt(limits.smallest_normal) * 1.001
    vectors = np.array([[large, -large], [small, 0], [limits.smallest_subnormal, large]], np.float32)
    world.add(["tea"] * 2100, vectors=np.tile(vectors, (700, 1)))
    read_everything(db, tmp_path)
    for plan in ("exact", "codes", "ivf"):
        assert [world.search(vector=each, k=1, plan=plan)[0].score for each in vectors] == pytest.approx([1] * 3)
    assert db.world().search_worlds(vector=vectors[0], pooling="attention")[0].score <= 1


def test_a_time_that_no_kept_offset_could_show_is_refused(db):
    with pytest.raises(worlddb.InvalidInput, match="offset"):
        db.world().add("tea", at="0001-01-01T00:00:00+23:59:59.999999")


def test_a_time_with_no_date_in_utc_keeps_its_instant(db):
    time = datetime.min.replace(tzinfo=timezone(timedelta(hours=5)))
    db.world().assert_fact("Nia", "home", "Ostrel", valid_from=time)
    assert db.world().history("Nia", "home")[0].valid_from == time < datetime.min.replace(tzinfo=UTC)


def test_a_values_key_is_that_of_its_nfc_form_and_needs_no_sorting_there(monkeypatch):
    draw, normalize = random.Random(0), unicodedata.normalize
    marks = "\u0301\u0316\u0323\u0344\u0f73\u0f71\u05b0\u034f\u2260\U0001d15e\u0338\u09c7\u09be"
    for _ in range(200):
        text = "".join(draw.choice("aeṩ가ᄀ") + "".join(draw.choices(marks, k=draw.randrange(90))) for _ in range(3))
        assert Value.of(text).key() == blake3(f"text {normalize('NFC', text)}".encode()).digest(16)
    given = []
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: given.append(text) or normalize(form, text))
    Value.of("a" + "\u0301\u0316" * 40_000).key()
    assert given[-1] == "a" + "\u0316" * 40_000 + "\u0301" * 40_000
