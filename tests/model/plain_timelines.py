"""The rules of timelines by brute force, one day at a time. It shares no code with the product."""

from typing import NamedTuple

# Facts start and end before the last day, which therefore stands for all later time.
DAYS = range(9)


class Thing(NamedTuple):
    name: str
    home: tuple


class Assertion(NamedTuple):
    id: str
    world: tuple
    subject: Thing
    predicate: str
    value: object
    start: int
    end: int | None


class Definition(NamedTuple):
    world: tuple
    predicate: str
    single: bool


class Retirement(NamedTuple):
    fact: Assertion
    at: int


class Retraction(NamedTuple):
    fact: Assertion


class Merging(NamedTuple):
    pair: frozenset
    accepted: bool


def is_inside(world, outer):
    return world[: len(outer)] == outer


class PlainTimeline:
    """What a reader in `world` makes of the records known so far."""

    def __init__(self, records, world, subject, predicate):
        self._records = records
        merges = dict(self._all(Merging))
        self._pairs = [pair for pair in merges if merges[pair] and all(is_inside(end.home, world) for end in pair)]
        stated = [
            fact
            for fact in self._all(Assertion)
            if fact.predicate == predicate and is_inside(fact.world, world) and fact.subject in self.meaning(subject)
        ]
        self.single = any(self._is_single(fact.world, predicate) for fact in stated)
        retracted = {each.fact.id for each in self._all(Retraction)}
        self._facts = [fact for fact in stated if fact.id not in retracted]
        self._retired = [(self.meaning(fact.value), at) for fact, at in self._all(Retirement) if fact in stated]

    def meaning(self, value):
        """Equal for values that count as one."""
        if not isinstance(value, Thing):
            return isinstance(value, bool), value
        same = frozenset([value])
        for _ in self._pairs:
            same = same.union(*(pair for pair in self._pairs if pair & same))
        return same

    def history(self):
        """A set of (meaning, first day, the day after the last or None, ids)."""
        periods = set()
        for meaning in {self.meaning(fact.value) for fact in self._facts}:
            facts = [fact for fact in self._facts if self.meaning(fact.value) == meaning]
            start, ids = None, set()
            for day in DAYS:
                if today := {fact.id for fact in facts if self._holds(fact, day)}:
                    start, ids = start if ids else day, ids | today
                elif ids:
                    periods.add((meaning, start, day, frozenset(ids)))
                    ids = set()
            if ids:
                periods.add((meaning, start, None, frozenset(ids)))
        return periods

    def _holds(self, fact, day):
        meaning = self.meaning(fact.value)
        if day < fact.start or any(value == meaning and fact.start < at <= day for value, at in self._retired):
            return False
        if fact.end is not None:
            return day < fact.end
        equals = [other for other in self._facts if self.meaning(other.value) == meaning]
        if ends := [other.end for other in equals if other.start == fact.start and other.end is not None]:
            return day < max(ends)
        return not any(fact.start < other.start <= day for other in (self._facts if self.single else equals))

    def _is_single(self, world, predicate):
        said = {each.world: each.single for each in self._all(Definition) if each.predicate == predicate}
        return said.get(max((outer for outer in said if is_inside(world, outer)), key=len, default=None), False)

    def _all(self, kind):
        return [record for record in self._records if isinstance(record, kind)]
