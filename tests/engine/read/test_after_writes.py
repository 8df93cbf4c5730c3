"""What a read extends after a commit gives the same results as what it makes afresh."""

import random

import numpy as np
import pytest

import worlddb
from stores import HashedWords
from worlddb.index import mentions
from worlddb.index.project import Projector
from worlddb.index.tags import Tag
from worlddb.read.lanes import word_lane
from worlddb.read.rank import candidates, layout
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter

WORDS = ["kayak", "cello", "kiln", "quilt", "harbour", "market", "sold", "painted", "Ravi", "yesterday", "my", "you"]


def draw_turn(seeded):
    text = " ".join(seeded.choices(WORDS, k=seeded.randint(1, 9))) + seeded.choice([".", "?", "", " 7"])
    said = {"content": seeded.choice([text] * 9 + ["…"]), "at": f"2026-03-{seeded.randint(10, 12)}T10:00"}
    return said | seeded.choice([{}, *({"speaker": who, "session": s} for who in ("Nia", "Teo") for s in "xy")])


def answers(world):
    asked = [("When did Nia sell my kayak to Ravi?", None), ("kiln quilt", None), ("cello sold market", ["words"])]
    return [[(hit.id, hit.score) for hit in world.search(text, lanes=lanes, k=7)] for text, lanes in asked]


@pytest.mark.parametrize("is_large", [False, True])
def test_searches_between_writes_equal_those_of_a_store_just_opened(path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(candidates, "WHOLE_SCOPE_NODES", 16)
        monkeypatch.setattr(layout, "_SAMPLE", 8)
        monkeypatch.setattr(word_lane, "DENSE_FROM_NODES", 16)
    seeded = random.Random(0)
    with worlddb.open(path, embedder=HashedWords(), sync=False) as db:
        world = db.world("a")
        ids = world.add([draw_turn(seeded) for _ in range(40)]).ids
        for step in range(36):
            answers(world)
            for _ in range(seeded.choice([1, 1, 6])):
                turns = [draw_turn(seeded) for _ in range(seeded.choice([1, 1, 2, 20]))]
                db.world(seeded.choice(["a", "a", "a/inner", "b"])).add(turns)
            if step % 12 == 5:
                world.amend(ids.pop(), "I painted the kayak, Ravi.")
            if step % 12 == 11:
                world.erase(ids.pop())
                db.optimize()
            if step % 2:
                with worlddb.open(path, embedder=HashedWords(), read_only=True) as fresh:
                    assert answers(world) == answers(fresh.world("a")), step


def test_the_best_by_words_are_the_same_by_either_kernel(db, monkeypatch):
    seeded, world = random.Random(1), db.world("a")
    for part in range(20):
        db.world("b" if part % 7 == 3 else "a").add([draw_turn(seeded) for _ in range(30)])
    for late in ("kiln", "kiln " * 70_000, "quilt"):
        world.add(late)
        found = []
        for least in (10**9, 1):
            monkeypatch.setattr(word_lane, "DENSE_FROM_NODES", least)
            found.append([world.search(" ".join(WORDS[n : n + 3]), lanes=["words"]) for n in range(8)])
        assert found[0] == found[1] and all(found[0])


@pytest.mark.parametrize("places", [slice(0, 90), slice(70, 400), slice(333, None), slice(5, None, 3)])
def test_the_best_among_some_are_the_same_by_either_kernel(db, monkeypatch, places):
    seeded, store, found = random.Random(2), db._executor._store, []
    for part in range(20):
        db.world("b" if part % 7 == 3 else "a").add([draw_turn(seeded) for _ in range(30)])
    reading = Reading(store.snapshot_of(store.view()), Filter(("a",)))
    among = reading.eligible().bitmap[places]
    for least in (10**9, 1):
        monkeypatch.setattr(word_lane, "DENSE_FROM_NODES", least)
        found.append(word_lane.best_by_words(reading.snapshot, reading.eligible(), WORDS[:3], 20, among))
    np.testing.assert_equal(*found)
    assert len(np.intersect1d(found[0][0], list(among))) == 20


def test_a_commit_indexes_itself_only_while_reads_come_between(db, monkeypatch):
    done, apply, tags_of = [], Projector.apply, mentions.tags_of
    monkeypatch.setattr(Projector, "apply", lambda *arguments: done.append("indexed") or apply(*arguments))
    monkeypatch.setattr(mentions, "tags_of", lambda content: done.append("read") or tags_of(content))
    world = db.world("a")
    for number in range(3):
        world.add(f"Note {number}")
    assert done == []
    world.search("Where is Ravi?")
    done.clear()
    world.add("We met Ravi.")
    assert done == ["indexed", "read"]
    assert len(world.search("Where is Ravi?", lanes=["entities"])) == 1 and len(done) == 2
    for number in range(20):
        world.add(f"Later note {number}")
    assert done.count("indexed") == 5


def test_an_earlier_view_does_not_see_the_tags_of_later_commits(db):
    store, world, tag = db._executor._store, db.world("a"), Tag.SPEAKER.named("Nia")
    views = []
    for number in range(4):
        world.add(f"Note {number}", speaker="Nia")
        views.append(store.snapshot().view)
    assert [len(views[place].tagged(tag)) for place in (0, 1, 3, 2)] == [1, 2, 4, 3]
    world.add("Other", speaker="Teo")
    assert store.snapshot().view.tagged(tag) is views[3].tagged(tag)
