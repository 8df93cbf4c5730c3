"""Keeps an erased fact at work on a timeline that has several stored parts, as those of merged subjects have.

Erasure destroys the predicate and the value that tied it to the other parts. A `twin` edge ties it to a part, or to a
fact, that still has the same. The edge holds no text. One from a part to itself says that it was single-valued, in case
its world's definitions are erased too. One from a container to itself dates its erasure, in a restored copy too.
One from a fact to itself says that a twin's value is only merged with its own, which it then never spares.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial

from worlddb.index.tags import Tag
from worlddb.write.graph.programs import link
from worlddb.write.writer import Writer
from worlddb_ledger import FOREVER, FactEntry, Kind, Link, Setting, Stored, closure, entity_in, entity_key, is_single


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

    def link(self, *, was_asked: bool) -> None:
        for timeline in self._predicates:
            for part in self._parts(timeline):
                link(self._writer, timeline, Link.TWIN, part)
                if timeline in self._single:
                    link(self._writer, timeline, Link.TWIN, timeline)
        self._link_facts(was_asked)
        for container in self._containers:
            link(self._writer, container, Link.TWIN, container)

    def _link_facts(self, was_asked: bool) -> None:
        has_synced = was_asked and next(self._draft.settings_under(Setting.SYNC_AT), None) is not None
        # Retention must not change what holds now, so for it a merge of values that was undone does not count.
        with_value = cache(partial(self._with_value, self._merged if was_asked else cache(self._graph.identity)))

        def sources(fact: int) -> Iterable[int]:
            return self._graph.sources(fact, Link.TWIN)

        for fact, entry, value_key in self._facts:
            parts, last_start = self._parts(entry.timeline), FOREVER
            if parts and entry.valid_to is None and not self._retired_at(fact):
                if not any(sources(fact)):
                    # It only spares its value. On its own part the token does that, though not in another store.
                    parts = [part for part in parts if was_asked and (has_synced or part != entry.timeline)]
                elif not was_asked:
                    # Or retention would hand the edge on for ever, and each stub on the way would have to stay.
                    last_start = max(map(self._reach, closure(sources(fact), sources)))
            # One on each part, since a world may see only some of them.
            for twin in filter(None, (with_value(part, value_key, last_start) for part in parts)):
                link(self._writer, fact, Link.TWIN, twin)
                if self._draft.node(twin).value_key != value_key:
                    link(self._writer, fact, Link.TWIN, fact)

    def _retired_at(self, fact: int) -> list[int]:
        successors = self._draft.nodes(list(self._graph.sources(fact, Link.SUPERSEDES)))
        return [*(each.us for each in self._draft.retirements(fact)), *(each.start for each in successors)]

    def _reach(self, erased: int) -> int:
        """It acts on no fact that starts later."""
        return max([self._draft.node(erased).start, *self._retired_at(erased)])

    def _with_value(
        self, merged: Callable[[int], list[int]], part: int, value_key: bytes, last_start: int
    ) -> int | None:
        draft, entity = self._draft, entity_in(value_key)
        marks = self._writer.store.worlds.at(draft, draft.node(part).entry.home or 0).marks
        keys = dict.fromkeys([value_key, *map(entity_key, merged(entity) if entity else ())])
        facts = (fact for key in keys for fact in draft.group(marks.value(part, key)))
        return next((fact for fact in facts if draft.node(fact).start <= last_start), None)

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
