"""Finds what an export would bring back of that which this store has erased, before any of it is written."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from worlddb.core.store import Store
from worlddb.requests import Path
from worlddb.upkeep.exports.lines import EdgeLine, EndLine, EntryLine, NodeLine
from worlddb_ledger import BEGINNING, Cause


class ErasedIds(NamedTuple):
    """Sets of the file's ids."""

    # Erased here, or resting on what is: restored as stubs.
    gone: set[str]
    # Sessions, timelines and entities that went here only for being unused, and that new nodes need again.
    needed: set[str]


def find_erased(store: Store, path: Path, read: Callable[[], Iterable[EntryLine]]) -> ErasedIds:
    """Follows the rules of an erasure through the file, as if its nodes had been here at the time."""
    lost, tidied = set[str](), set[str]()
    for line, cause in _erased_here(store, path, read()) if store.tip().erased else ():
        (tidied if cause is Cause.TIDIED and _exists_for_others(line) else lost).add(line.id)
    if not lost and not tidied:
        return ErasedIds(set(), set())
    uses = _Uses(store, read())
    gone, waiting = set(lost), list(lost)
    while waiting:
        for node in uses.resting_on[waiting.pop()] - gone:
            if uses.is_new(node) and uses.has_lost_its_grounds(node, gone):
                gone.add(node)
                waiting.append(node)
    for node, users in uses.users.items():
        if users <= gone and (node in tidied or (users and uses.is_new(node))):
            gone.add(node)
    return ErasedIds(gone, tidied - gone)


def _exists_for_others(line: NodeLine) -> bool:
    return line.kind in ("session", "timeline") or bool(line.kind == "entity" and line.content and line.content.implied)


def _erased_here(store: Store, path: Path, lines: Iterable[EntryLine]) -> Iterator[tuple[NodeLine, Cause]]:
    """The lines whose id, or whose key, is that of an erased node."""
    ledger, paths = store.ledger, dict[str | None, Path]()
    for line in lines:
        if not isinstance(line, NodeLine):
            continue
        if (content := line.content) is None:
            # Retention took it there, and may have left an amendment that says the same.
            number = None if line.asked else ledger.number_of(bytes.fromhex(line.id))
            if number is not None and ledger.was_erased_on_request(number):
                yield line, Cause.ASKED
            continue
        around = paths.get(line.home, path)
        if line.kind in ("world", "session"):
            paths[line.id] = (*around, content.text) if line.kind == "world" and line.home else around
        number = ledger.number_of(bytes.fromhex(line.id))
        key = None if line.foreign_key else content.key
        if number is None and key and (world := store.worlds.find(ledger, around, ledger.durable.node_count)):
            number = ledger.find(world.marks.key(key, content.part[0] if content.part else 0))
            number = None if number is None or ledger.cause_of(number) is Cause.WHOLE_WORLD else number
        if number is not None and line.home is not None and ledger.node(number).body is None:
            yield line, ledger.cause_of(number)


class _Uses:
    """What rests on what, among the file's nodes that have content."""

    def __init__(self, store: Store, lines: Iterable[EntryLine]) -> None:
        self._ledger = store.ledger
        self._kinds: dict[str, str] = {}
        # An amendment of a fact has the same as that fact.
        self._starts: dict[str, object] = {}
        self._entities: dict[str | None, str | None] = {}
        # A node goes with any one that it needs, the wording that it amends included, and with all of its sources.
        self._needs: dict[str, set[str]] = defaultdict(set)
        self._sources: dict[str, set[str]] = defaultdict(set)
        self.resting_on: dict[str, set[str]] = defaultdict(set)
        # The memories that each session, timeline and implied entity is there for.
        self.users: dict[str, set[str]] = {}
        for line in lines:
            if isinstance(line, NodeLine) and line.kind == "fact":
                self._starts[line.id] = line.timeline, line.at
            if isinstance(line, NodeLine) and line.content is not None:
                self._note_node(line)
            elif isinstance(line, EdgeLine):
                self._note_edge(line)
            elif isinstance(line, EndLine) and line.by and line.at == BEGINNING:
                self._note(self._needs, line.by, line.node)

    def is_new(self, node: str) -> bool:
        return self._ledger.number_of(bytes.fromhex(node)) is None

    def has_lost_its_grounds(self, node: str, gone: set[str]) -> bool:
        sources = self._sources[node]
        return not gone.isdisjoint(self._needs[node]) or (bool(sources) and sources <= gone)

    def _note_node(self, line: NodeLine) -> None:
        self._kinds[line.id] = line.kind
        if line.kind == "timeline":
            self._entities[line.id] = line.about
        if _exists_for_others(line):
            self.users[line.id] = set()
        value = line.content and line.content.value
        named = str(value[1]) if value and value[0] == "entity" else None
        for other in filter(None, (line.home, line.about, line.timeline, self._entities.get(line.timeline), named)):
            if line.kind != "proposal" or other == line.home:
                self._note(self._needs, line.id, other)
            if other in self.users and line.kind not in ("timeline", "proposal"):
                self.users[other].add(line.id)

    def _note_edge(self, edge: EdgeLine) -> None:
        kinds = self._kinds.get(edge.source), self._kinds.get(edge.target)
        start = self._starts.get(edge.source)
        if edge.linked and edge.type == "supersedes" and start and start == self._starts.get(edge.target):
            self._note(self._needs, edge.source, edge.target)
        if not edge.linked or None in kinds:
            return
        if edge.type == "derived_from" and kinds[0] in ("summary", "fact", "entity"):
            self._note(self._needs if kinds[0] == "summary" else self._sources, edge.source, edge.target)
        elif edge.type == "implies" and self._sources[edge.target]:
            self._note(self._sources, edge.target, edge.source)

    def _note(self, grounds: dict[str, set[str]], node: str, ground: str) -> None:
        grounds[node].add(ground)
        self.resting_on[ground].add(node)
