"""A fact that is stated again and again: the folded timeline against the plain one, and what the reads give."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import worlddb
from worlddb.read.evidence import restated
from worlddb.read.facts import outlines
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identities_named
from worlddb.read.facts.repeats import in_order
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import Timeline
from worlddb_ledger.state import timelines

START = datetime(2020, 1, 1, tzinfo=UTC)


def second(number):
    return START + timedelta(seconds=number)


def compare(db, draw, known_at):
    reading = Reading(db._executor._store.snapshot(), Filter((), known_at=known_at))
    authority, folds = Authority(reading), 0
    for subject in identities_named(reading, "Unit 1"):
        folded = authority.timeline(subject, "at")
        rules = {"single": folded.single, "known": reading.known, "identify": authority._identify}
        plain = Timeline(
            reading.snapshot.ledger, folded.parts, is_retracted=reading.withdrawn.retracted.__contains__, **rules
        )

        def outline(periods, fields):
            found = [
                (p[:fields], list(in_order(reading.view, p)), list(in_order(reading.view, p, backward=True)))
                for p in periods
            ]
            return sorted(found, key=lambda each: each[1])

        periods = folded.periods()
        assert outline(periods, 3) == outline(plain.periods(), 3)
        folds += any(stretch.assertion.repeats for period in periods for stretch in period.stretches)
        for time in (int(second(draw.randrange(90)).timestamp() * 1e6) for _ in range(3)):
            assert outline(folded.holding(time), 2) == outline(plain.holding(time), 2)
    return folds


@pytest.mark.parametrize("seed", range(12))
def test_the_folded_timeline_follows_every_change_as_the_plain_one_does(db, seed, monkeypatch):
    monkeypatch.setattr(outlines, "_READ_MOST", 2)
    draw, world, ids, folds = random.Random(seed), db.world(), [], 0
    world.define("at", single=seed % 3 != 0)
    values = [*map(world.entity, "AB"), "C"]
    units, value, closed = [world.entity("Unit 1"), world.entity("Unit 2")], values[0], seed % 4 / 3
    for step in range(80):
        chance = draw.random()
        if chance < 0.8 or len(ids) < 5:
            value = draw.choice(values) if draw.random() < 0.15 else value
            start = draw.randrange(step + 1) if draw.random() < 0.2 else step - step % draw.choice([1, 1, 3])
            end = second(start + draw.choice([1, 3, 3, 3, 20])) if draw.random() < closed**2 else None
            ids += world.assert_fact(
                units[draw.random() < 0.1], "at", value, valid_from=second(start), valid_to=end
            ).ids
        elif chance < 0.83:
            fact = draw.choice(ids)
            world.retire(fact, at=world.get(fact).at + timedelta(seconds=draw.randint(1, 15)))
        elif chance < 0.88:
            world.retract(fact := ids.pop(draw.randrange(len(ids))))
        elif chance < 0.97:
            world.erase([ids.pop(draw.randrange(len(ids))) for _ in range(draw.randint(1, 3))])
        elif pair := draw.choice([units, values[:2], None]):
            world.link(pair[0], "same_as", pair[1])
            for merge in world.merges():
                world.accept_merge(merge.id) if merge.status == "pending" else None
        if draw.random() < 0.7:
            folds += compare(db, draw, draw.randint(1, db.head().tx) if draw.random() < 0.25 else None)
    assert folds


def sight(db, frames, place="Bay B", lasts=None):
    """Return each frame's event and fact."""
    ids = {}
    for frame in frames:
        with db.transaction() as tx:
            world, end = tx.world("rover"), lasts and second(frame + lasts)
            seen = world.add(f"Saw pallet 7 in {place}.", at=second(frame), key=f"frame-{frame}-{place}")
            world.assert_fact("pallet 7", "is_in", place, sources=seen.ids, valid_to=end)
        ids[frame] = tx.receipt.ids
    return ids


@pytest.mark.parametrize(("single", "lasts"), [(True, None), (False, None), (True, 10**9)])
def test_a_long_period_is_given_by_its_first_and_latest_facts(db, single, lasts):
    rover, asked = db.world("rover"), ("pallet 7", "is_in")
    rover.define("is_in", single=single)
    ids = sight(db, random.Random(0).sample(range(100), 100), lasts=lasts)
    known = db.head().tx
    ids |= sight(db, range(100, 150), lasts=lasts)

    def cited(**when):
        return [node.id for node in rover.state(*asked, **when).evidence]

    def ends(first, last):
        return [ids[first][-1], ids[last][-1], ids[first][0], ids[last][0]]

    assert cited() == ends(0, 149)
    assert cited(known_at=known) == ends(0, 99)
    assert cited(valid_at=second(120)) == ends(0, 120)
    assert len(cited(valid_at=second(31))) == 64
    (period,) = rover.history(*asked)
    assert (period.valid_from, period.ids, period.count) == (second(0), ends(0, 149)[:2], 150)
    assert [node.id for node in rover.facts().nodes] == [ids[0][-1]]
    assert rover.count(type="fact") == 150
    (line,) = (line for line in rover.recall("Where is pallet 7?").text.splitlines() if "fact" in line)
    assert "stated 150 times" in line

    rover.retract(ids[149][0])
    assert cited() == ends(0, 148)
    denial = rover.add("The pallet was never in Bay B.")
    rover.link(denial.ids[0], "contradicts", ids[77][-1])
    assert {node.id for node in rover.state(*asked).conflicts} == {denial.ids[0], ids[77][-1]}


def test_recall_searches_past_the_repeats_and_misses_nothing_that_differs(db, monkeypatch):
    monkeypatch.setattr(restated, "WHOLE_SCOPE_NODES", 0)
    rover = db.world("rover")
    ids = sight(db, range(100))
    leak = rover.add("Pallet 7 is leaking oil.", at=second(50)).ids
    rover.assert_fact("pallet 7", "is_in", "Bay B", sources=leak)
    found = rover.recall("Where is pallet 7?")
    assert {ids[0][0], ids[99][0], *leak} <= {node.id for node in found.evidence}
    assert len(found.trace["candidates"]) == 4
    assert rover.recall("Is pallet 7 leaking?").evidence[0].id == leak[0]
    assert "100 times" in rover.recall("Where did I last see pallet 7?").text


def test_a_filtered_recall_asks_about_the_facts_that_pass(db):
    world = db.world()
    ids = [world.assert_fact("Nia", "lives_in", "Ostrel", valid_from=second(each)).ids[0] for each in range(50)]
    found = world.recall("Where does Nia live?", since=second(20), until=second(21))
    assert (found.evidence[0].id, found.trace["gate"]["stated"]) == (ids[20], 1)


@pytest.mark.parametrize("seed", range(6))
def test_runs_that_are_not_decoded_give_what_the_plain_timeline_does(db, seed, monkeypatch):
    monkeypatch.setattr(outlines, "_READ_MOST", 2)
    monkeypatch.setattr(outlines.OutlinedTimeline, "_kept", lambda self: self._outline)
    monkeypatch.setattr(timelines, "_RUN_LEAST", 2)
    monkeypatch.setattr(timelines, "_RUN_MOST", 7 + 9 * seed)
    draw, world, ids = random.Random(seed), db.world(), []
    world.define("at", single=seed % 3 != 0)
    for _ in range(15):
        first, value = draw.randrange(80), draw.choice("AAAB")
        starts = [first + draw.randrange(12) if seed % 2 else first + each // 2 for each in range(draw.choice([1, 20]))]
        rows = ({"subject": "Unit 1", "predicate": "at", "value": value, "valid_from": second(at)} for at in starts)
        ids += world.assert_facts(row | {"metadata": {"n": draw.random()}} for row in rows).ids
        fact, chance = ids.pop(draw.randrange(len(ids))), draw.random()
        if chance < 0.2:
            world.retire(fact, at=world.get(fact).at + timedelta(seconds=draw.randint(1, 5)))
        elif chance < 0.6:
            draw.choice([world.retract, world.erase])(fact)
        compare(db, draw, None)
        compare(db, draw, draw.randint(1, db.head().tx))
    assert compare(db, draw, None)


def test_a_contradiction_inside_a_run_is_found_after_opening(tmp_path):
    with worlddb.open(tmp_path / "store", embedder=None, sync=False) as db:
        rover, last = db.world("rover"), sight(db, range(40))[39][-1]
        rover.link(denial := rover.add("It was never there.").ids[0], "contradicts", last)
        sight(db, range(40, 80))
    with worlddb.open(tmp_path / "store", embedder=None) as db:
        assert {node.id for node in db.world("rover").state("pallet 7", "is_in").conflicts} == {denial, last}
