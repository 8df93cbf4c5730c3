"""`is_spent` against reads of the same ledger without the spent rows."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identities_named
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import Family, is_spent, unpack


def second(number):
    return datetime.fromtimestamp(number, UTC)


def answers(store, since):
    snapshot, found = store.snapshot(), []
    for tx in {since, min(since + 2, snapshot.view.tip.tx), snapshot.view.tip.tx}:
        for path in ((), ("a",), ("b",)):
            reading = Reading(snapshot, Filter(path, known_at=tx))
            for subject in (each for name in ("Unit 1", "Unit 2") for each in identities_named(reading, name)):
                timeline = Authority(reading).timeline(subject, "at")
                for timeline.single in (True, False):
                    found.append(
                        [(p[:3], [(s.assertion.fact, s.end) for s in p.stretches]) for p in timeline.periods()]
                    )
    return found


def without_rows(monkeypatch, source, facts):
    scan = source.scan

    def is_kept(key):
        place = {b"a": slice(-8, None), b"b": slice(-8, None), b"e": slice(17, 25)}.get(key[:1])
        return place is None or unpack(key[place]) not in facts

    def thinned(family, prefix=b"", start=b"", reverse=False):
        rows = scan(family, prefix, start, reverse)
        return (row for row in rows if family is not Family.TABLES or is_kept(prefix + row[0]))

    monkeypatch.setattr(source, "scan", thinned)


@pytest.mark.parametrize("seed", range(20))
def test_no_answer_changes_when_all_the_spent_stubs_go(db, seed, monkeypatch):
    draw, store, ids = random.Random(seed), db._executor._store, []
    units = {"a": db.world("a").entity("Unit 1"), "b": db.world("b").entity("Unit 2")}
    for start in draw.choices(range(24), k=20):
        home = draw.choice("aaab" if seed % 2 else "a")
        end = second(start + draw.choice([1, 2, 9])) if draw.random() < seed % 5 / 8 else None
        world = db.world("" if seed % 3 == 0 and draw.random() < 0.3 else home)
        ids += world.assert_fact(units[home], "at", draw.choice("AAABC"), valid_from=second(start), valid_to=end).ids
    root = db.world()
    root.link(units["a"], "same_as", units["b"])
    root.accept_merge(root.merges()[0].id)
    for fact in draw.sample(ids, 2):
        root.retire(fact, at=root.get(fact).at + timedelta(seconds=draw.randint(1, 8)))
    for fact in draw.sample(ids, 2):
        root.retract(fact)
    erased = draw.sample(ids, 13)
    root.erase(erased[:6])
    root.erase(erased[6:])
    since = store.ledger.tip(draw.choice([12, db.head().tx - 4, db.head().tx]))
    numbers = [store.ledger.number_of(bytes.fromhex(fact)) for fact in erased]
    spent = {number for number in numbers if is_spent(store.ledger, number, since)}
    before = answers(store, since.tx)
    without_rows(monkeypatch, store.ledger.source, spent)
    assert spent and answers(store, since.tx) == before


@pytest.mark.parametrize("lasts", [None, 2])
def test_repeats_and_old_periods_are_spent_and_a_change_is_not(db, lasts):
    world, ledger = db.world(), db._executor._store.ledger
    ids = [
        world.assert_fact("Unit 1", "at", value, valid_from=second(at), valid_to=lasts and second(at + lasts)).ids[0]
        for at, value in enumerate("ABBAAAAACBC")
    ]
    gone = [0, 1, 2, 4, 5, 6, 8, 9]
    world.erase([ids[place] for place in gone])
    kept = [place for place in gone if not is_spent(ledger, ledger.number_of(bytes.fromhex(ids[place])))]
    assert kept == ([] if lasts else [8])
