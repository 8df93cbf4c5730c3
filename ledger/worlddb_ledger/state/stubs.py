"""Says whether an erased fact's stub still decides when a standing fact ends.

It must hold in every world, under either definition and at every `known_at` that is left, so it errs towards keeping.
Each reason for letting a stub go rests only on rows that start earlier. So all that are spent may go together.
"""

from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from worlddb_ledger.log.entries import FactEntry, Kind, Link
from worlddb_ledger.log.moments import BEGINNING, FOREVER
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Tip
from worlddb_ledger.log.values import entity_in, entity_key
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.graph import Graph, closure
from worlddb_ledger.state.periods import Assertion
from worlddb_ledger.state.tables import ENDS, FOUR_NUMBERS, TIME_BIAS, pack
from worlddb_ledger.state.timelines import Timeline
from worlddb_ledger.state.worlds import Worlds


def is_spent(reader: Reader, number: int, since: Tip | None = None) -> bool:
    """Whether deleting an erased fact's rows would change no answer about a fact that is not erased.

    Only reads at `since` or later count, which is the horizon unless given. A stub that is kept needs its timeline's
    node, and all that `twin` edges lead to from either.
    """
    entry = reader.node(number).entry
    if not isinstance(entry, FactEntry):
        return True
    stub = _Stub(reader, Graph(reader, FOREVER), number, entry, max(number, (since or reader.horizon()).node_count))
    parts = stub.parts()
    return not parts or not (stub.ends_another(parts) or stub.ends_its_value(parts))


class _Stub(NamedTuple):
    reader: Reader
    graph: Graph
    number: int
    entry: FactEntry
    # Every read that sees the stub knows the nodes below this.
    known: int

    def parts(self) -> set[int]:
        """The stored timelines that are not erased, and that some read may join with the stub's."""
        reader, graph, worlds, parts = self.reader, self.graph, Worlds(), set[int]()

        def holders(node: int) -> list[int]:
            home = reader.node(node).entry.home
            return [*graph.sources(node, Link.CONTAINS, past=True), *([] if home is None else [home])]

        for part in closure([self.entry.timeline], lambda each: graph.targets(each, Link.TWIN)):
            if part in parts or (stored := reader.node(part)).body is None:
                continue
            parts.add(part)
            for entity in graph.identity(stored.entry.about or 0, past=True):
                for world in (
                    each for each in closure([entity], holders) if reader.node(each).entry.kind is Kind.WORLD
                ):
                    found = reader.find(worlds.at(reader, world).marks.timeline(entity, stored.content().text))
                    parts.update([] if found is None else [found])
        return parts

    def ends_another(self, parts: set[int]) -> bool:
        """Whether an open fact with another token reaches its start."""
        own, start = (self.entry.timeline, self.entry.value), self.entry.at or 0
        before = next(filter(self._is_sure, self._timeline(own[0]).backward(start - 1)), None)
        for part in parts:
            passed: set[tuple[int, int]] = set()
            for at, rows in groupby(self._timeline(part).backward(start - 1), attrgetter("start")):
                if part != own[0] and at < (before.start if before else BEGINNING):
                    break
                together = list(rows)
                if any(_is_open(each) and each.token != own and passed <= {each.token} for each in together):
                    return True
                sure = list(filter(self._is_sure, together))
                passed.update(each.token for each in sure)
                if own in passed or len(passed) > 1 or any(each.value is not None for each in sure):
                    break
        return False

    def ends_its_value(self, parts: set[int]) -> bool:
        """Whether its stated end, or a retirement made through it, reaches a fact with its value."""
        entry, retired = self.entry, self._retired_at()
        if entry.valid_to is None and not retired:
            return False
        key, keys = self._keys()
        own = entry.timeline, entry.value

        def is_equal(other: Assertion) -> bool:
            return other.value is not None and (other.value in keys or other.token == own)

        def is_reached(timeline: Timeline, last: int, end: int) -> bool:
            """By an open fact that starts by `last`, and that nothing earlier has ended by `end`."""
            for at, rows in groupby(timeline.backward(last), attrgetter("start")):
                together = list(rows)
                if any(_is_open(each) and is_equal(each) for each in together):
                    return True
                ending = (each for each in together if each.token == own and (each.end or FOREVER) <= end)
                if at < (entry.at or 0) and any(map(self._is_sure, ending)):
                    break
            return False

        for timeline in map(self._timeline, parts):
            if key is not None and entry.valid_to is not None and is_reached(timeline, entry.at or 0, entry.valid_to):
                return True
            if any(is_reached(timeline, at - 1, at) or any(map(is_equal, timeline.covering(at))) for at in retired):
                return True
        return False

    def _keys(self) -> tuple[bytes | None, set[bytes]]:
        """Its value's key, if a standing fact has that value, and all that may count as equal to it."""
        twins = islice(closure([self.number], lambda fact: self.graph.targets(fact, Link.TWIN)), 1, None)
        key = next(filter(None, (self.reader.node(twin).value_key for twin in twins)), None)
        if (entity := entity_in(key)) is None:
            return key, {key} if key else set()
        return key, set(map(entity_key, self.graph.identity(entity, past=True)))

    def _retired_at(self) -> set[int]:
        if next(self.graph.sources(self.number, Link.SUPERSEDES, past=True), None) is None:
            return {moment.us for moment in self.reader.retirements(self.number)}
        rows = self.reader.source.scan(Family.TABLES, ENDS + pack(self.entry.timeline))
        return {at - TIME_BIAS for at, fact, *_ in (FOUR_NUMBERS.unpack(key) for key, _ in rows) if fact == self.number}

    def _is_sure(self, row: Assertion) -> bool:
        """Whether it counts in every read of its part that sees the stub, and spares no token but its own."""
        is_asked = row.value is None and self.reader.was_erased_on_request(row.fact)
        if is_asked and next(self.graph.targets(row.fact, Link.TWIN), None) is not None:
            return False
        return row.fact < self.known and not self.reader.is_retracted(row.fact)

    def _timeline(self, part: int) -> Timeline:
        """With all its rows, since a fact that is retracted still holds at an earlier `known_at`."""
        everything = Tip(FOREVER, node_count=FOREVER)
        return Timeline(
            self.reader,
            [part],
            single=True,
            known=everything,
            is_retracted=lambda _: False,
            identify=bytes,
            twinned=range(0),
        )


def _is_open(row: Assertion) -> bool:
    return row.value is not None and row.end is None
