"""Seeded random writes to a real store, with `state` and `history` compared against the plain rules."""

import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import worlddb
from plain_timelines import (
    DAYS,
    Assertion,
    Definition,
    Merging,
    PlainTimeline,
    Retirement,
    Retraction,
    Thing,
    is_inside,
)

EPISODES_PER_STORE = 10
STEPS_PER_EPISODE = 25
OPERATIONS_PER_STORE = EPISODES_PER_STORE * STEPS_PER_EPISODE

WORLDS = [(), ("a",), ("a", "b"), ("c",)]
THINGS = [Thing("Unit 1", ("a", "b")), Thing("Unit 2", ("a", "b")), Thing("Unit 3", ("a",)), Thing("Unit 4", ("c",))]
LITERALS = ["1", 1, 1.0, True]
WRITES = {"assert_fact": 56, "define": 8, "retire": 12, "retract": 6}
STEPS = WRITES | {"merge": 8, "undo": 4, "transaction": 6, "reopen": 1, "rebuild": 1}


class Abandoned(Exception):
    pass


def time_of(day):
    return None if day is None else datetime(2020, 1, 1 + day, tzinfo=UTC)


def day_of(time):
    return None if time is None else (time - time_of(0)).days


def run_store(path, seed):
    """Return a count of what was done and seen. A difference raises `AssertionError`, which names the seed."""
    run = Run(path, seed)
    try:
        for episode in range(EPISODES_PER_STORE):
            run.episode(f"episode {episode}")
    finally:
        run.db.close()
    return run.counts


class Run:
    """Each episode has worlds of its own, so that it stays short enough to check at every past commit."""

    def __init__(self, path, seed):
        self.path, self.seed, self.random, self.counts = path, seed, random.Random(seed), Counter()
        self.db = worlddb.open(path, embedder=None, sync=False)

    def episode(self, name):
        self.name, self.records, self.proposals = name, [], {}
        with self.db.transaction() as tx:
            self.entities = {thing: self.world(tx, thing.home).entity(thing.name) for thing in THINGS}
        self.things = {entity.id: thing for thing, entity in self.entities.items()}
        self.latest_question = ((), THINGS[0], "p")
        if self.random.random() < 0.6:
            self.world(self.db, ()).define("p", single=True)
            self.records.append(Definition((), "p", True))
        past = []
        for step in self.draw(STEPS, STEPS_PER_EPISODE):
            self.counts[step] += 1
            getattr(self, step)(self.db)
            self.check(self.latest_question, self.records, None)
            known_at = self.db.stats().recorded_at if self.random.random() < 0.1 else self.db.head().tx
            past.append((known_at, len(self.records), self.latest_question))
        for known_at, known, question in past:
            self.check(question, self.records[:known], known_at)
            self.check(self.any_question(), self.records[:known], known_at)

    def assert_fact(self, target):
        subject, predicate = self.random.choices(THINGS, [8, 3, 2, 1])[0], self.random.choice("ppppq")
        world = subject.home if self.random.random() < 0.8 else self.around(subject.home)
        in_sight = [thing for thing in THINGS if is_inside(thing.home, world)]
        value, start = self.random.choice(LITERALS + in_sight), self.random.choice(DAYS[:6])
        end = self.random.choice(DAYS[start + 1 : -1]) if self.random.random() < 0.35 else None
        by_name = world == subject.home and self.random.random() < 0.5
        receipt = self.world(target, world).assert_fact(
            subject.name if by_name else self.entities[subject],
            predicate,
            self.entities.get(value, value),
            valid_from=time_of(start),
            valid_to=time_of(end),
        )
        self.records.append(Assertion(receipt.ids[0], world, subject, predicate, value, start, end))
        self.latest_question = (self.around(world), subject, predicate)

    def define(self, target):
        definition = Definition(self.random.choice(WORLDS), self.random.choice("ppq"), self.random.random() < 0.7)
        self.world(target, definition.world).define(definition.predicate, single=definition.single)
        self.records.append(definition)

    def retire(self, target):
        fact, at = self.any_fact(target), self.random.choice(DAYS[:-1])
        at = max(at, fact.start + 1)
        self.world(target, self.around(fact.world)).retire(fact.id, at=time_of(at))
        self.records.append(Retirement(fact, at))

    def retract(self, target):
        fact = self.any_fact(target)
        self.world(target, self.around(fact.world)).retract(fact.id)
        self.records.append(Retraction(fact))

    def merge(self, db):
        top, ends = self.world(db, ()), sorted(self.random.sample(THINGS, 2))
        if (pair := frozenset(ends)) not in self.proposals:
            top.link(self.entities[ends[0]], "same_as", self.entities[ends[1]])
            (self.proposals[pair],) = (merge.id for merge in top.merges())
        top.accept_merge(self.proposals[pair])
        self.records.append(Merging(pair, True))

    def undo(self, db):
        if not self.proposals:
            self.merge(db)
        pair = self.random.choice(list(self.proposals))
        self.world(db, ()).undo_merge(self.proposals[pair])
        self.records.append(Merging(pair, False))

    def transaction(self, db):
        before = len(self.records)
        with suppress(Abandoned), db.transaction() as tx:
            for write in self.draw(WRITES, 3):
                getattr(self, write)(tx)
            if self.random.random() < 0.25:
                del self.records[before:]
                raise Abandoned

    def reopen(self, db):
        db.close()
        self.db = worlddb.open(self.path, sync=False)

    def rebuild(self, db):
        db.rebuild()

    def check(self, question, records, known_at):
        path, subject, predicate = question
        plain, world = PlainTimeline(records, *question), self.world(self.db, path)
        asked = self.random.choice([subject.name, self.entities[subject]]), predicate
        day = self.random.choice([*DAYS, None])
        context = f"seed {self.seed}, {self.name}, {question}, known_at {known_at}, day {day}: {records}"

        def meaning(value):
            return plain.meaning(self.things[value.id] if isinstance(value, worlddb.Entity) else value)

        periods, wanted = world.history(*asked, known_at=known_at), plain.history()
        found = [(meaning(p.value), day_of(p.valid_from), day_of(p.valid_to), frozenset(p.ids)) for p in periods]
        assert Counter(found) == Counter(wanted), context
        assert found == sorted(found, key=lambda period: period[1]), context

        today = DAYS[-1] if day is None else day
        held = {value: ids for value, start, end, ids in wanted if start <= today and (end is None or today < end)}
        reason = "UNRESOLVED_CONFLICT" if plain.single and len(held) > 1 else None if held else "NO_EVIDENCE"
        state = world.state(*asked, valid_at=time_of(day), known_at=known_at)
        assert state.reason == reason, context
        assert Counter(map(meaning, state.values)) == Counter([] if reason else list(held)), context
        # A state cites what had started by then, of the periods that hold.
        started = {fact.id for fact in records if isinstance(fact, Assertion) and fact.start <= today}
        cited = {node.id for node in (state.conflicts if reason else state.evidence)}
        assert cited == set().union(*held.values()) & started, context
        self.counts[reason or "SUPPORTED"] += 1

    def any_fact(self, target):
        if not any(isinstance(record, Assertion) for record in self.records):
            self.assert_fact(target)
        fact = self.random.choice([record for record in self.records if isinstance(record, Assertion)])
        self.latest_question = (self.around(fact.world), fact.subject, fact.predicate)
        return fact

    def any_question(self):
        subject = self.random.choices(THINGS, [8, 3, 2, 1])[0]
        return self.around(subject.home), subject, self.random.choice("ppppq")

    def around(self, world):
        return world[: self.random.randint(0, len(world))]

    def draw(self, weights, count):
        return self.random.choices(list(weights), list(weights.values()), k=count)

    def world(self, target, path):
        return target.world((self.name, *path))
