"""Keeps an erased fact at work on a timeline that has several stored parts, as those of merged subjects have.

Erasure destroys the predicate and the value that tied it to the other parts. A `twin` edge ties it to a part, or to a
fact, that still has the same. The edge holds no text. One from a part to itself says that it was single-valued, in case
its world's definitions are erased too. One from a container to itself dates its erasure, in a restored copy too.
"""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from worlddb.index.tags import Tag
from worlddb.write.graph.programs import link
from worlddb.write.writer import Writer
from worlddb_ledger import FactEntry, Kind, Link, Stored, entity_in, entity_key, is_single


class Twins:
    def __init__(self, writer: Writer, standing: Callable[[int], list[int]]) -> None:
        """`standing` gives the nodes of a tag that are not erased."""
        self._writer, self._draft, self._graph, self._standing = writer, writer.draft, writer.graph, standing
        self._predicates: dict[int, str] = {}
        self._single: set[int] = set()
        self._containers: list[int] = []
        self._facts: list[tuple[int, FactEntry, bytes]] = []
        # A merge that was undone counts too, since a past `known_at` still shows it.
        self._merged = cache(lambda entity: self._graph.identity(entity, past=True))
        self._parts_of = cache(self._find_parts)

    def note_definitions(self, timelines: Iterable[int]) -> None:
        """Call it before any of the nodes that go with these timelines is erased."""
        draft = self._draft
        single = cache(lambda home, name: is_single(draft, self._writer.store.worlds, home, name, draft.node_count))
        for timeline in timelines:
            if (stored := draft.node(timeline)).body is not None and single(stored.entry.home, stored.content().text):
                self._single.add(timeline)

    def note(self, number: int, stored: Stored) -> None:
        """Call it for each node, just before it is erased."""
        if next(self._graph.targets(number, Link.CONTAINS, past=True), None) is not None:
            self._containers.append(number)
        if stored.entry.kind is Kind.TIMELINE:
            self._predicates[number] = stored.content().text
        elif isinstance(stored.entry, FactEntry) and stored.value_key is not None:
            self._facts.append((number, stored.entry, stored.value_key))

    def link(self) -> None:
        for timeline in self._predicates:
            for part in self._parts(timeline):
                link(self._writer, timeline, Link.TWIN, part)
                if timeline in self._single:
                    link(self._writer, timeline, Link.TWIN, timeline)
        for fact, entry, value_key in self._facts:
            entity, parts = entity_in(value_key), self._parts(entry.timeline)
            keys = [
                value_key,
                *(entity_key(other) for other in (self._merged(entity) if entity else ()) if other != entity),
            ]
            is_twin = next(self._graph.sources(fact, Link.TWIN), None) is not None
            if parts and (is_twin or self._ends_its_value(fact, entry)):
                # One on each part, since a world may see only some of them.
                for twin in filter(None, (self._with_value(part, keys) for part in parts)):
                    link(self._writer, fact, Link.TWIN, twin)
        for container in self._containers:
            link(self._writer, container, Link.TWIN, container)

    def _ends_its_value(self, fact: int, entry: FactEntry) -> bool:
        ends = chain(self._draft.retirements(fact), self._graph.sources(fact, Link.SUPERSEDES))
        return entry.valid_to is not None or next(ends, None) is not None

    def _with_value(self, part: int, keys: list[bytes]) -> int | None:
        home = self._writer.store.worlds.at(self._draft, self._draft.node(part).entry.home or 0)
        return next((fact for key in keys for fact in self._draft.group(home.marks.value(part, key))), None)

    def _parts(self, timeline: int) -> list[int]:
        """The parts that are left of its timeline."""
        stored = self._draft.node(timeline)
        predicate = self._predicates.get(timeline) or stored.content().text
        return self._parts_of(stored.entry.about or 0).get(predicate, [])

    def _find_parts(self, subject: int) -> dict[str, list[int]]:
        parts: dict[str, list[int]] = {}
        for entity in self._merged(subject):
            for part in self._standing(Tag.TIMELINE_OF.of(entity)):
                parts.setdefault(self._draft.node(part).content().text, []).append(part)
        return parts
