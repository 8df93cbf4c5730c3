"""Reads edges as they stood after a commit."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from worlddb_ledger.log.entries import HIDDEN_LINKS, INFERRED, REGISTERED_LINKS, Link
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state.tables import INCOMING, OUTGOING, THREE_NUMBERS, pack, unpack

# The built-in types that callers can name.
LINKS = {link.name.lower(): link for link in Link if link not in HIDDEN_LINKS}
_INFERRED_NAMES = {stated.name.lower(): inferred.name.lower() for stated, inferred in INFERRED.items()}
# From a fact to each entity that it names. Queries compute it, and it is never stored.
ABOUT = "about"


def closure(nodes: Iterable[int], step: Callable[[int], Iterable[int]]) -> Iterator[int]:
    """Yield the nodes, then all that `step` leads to, nearest first."""
    waiting = list(dict.fromkeys(nodes))
    seen = set(waiting)
    for node in waiting:
        yield node
        for other in step(node):
            if other not in seen:
                seen.add(other)
                waiting.append(other)


class Graph:
    """Knows nothing of scopes: callers drop the nodes that they may not show."""

    def __init__(self, reader: Reader, tx: int) -> None:
        self._source, self._tx = reader.source, tx
        self._reader = reader
        self._names: dict[int, str | None] = {}

    def has_edges(self) -> bool:
        """False only if the whole store has never had one."""
        return next(self._source.scan(Family.TABLES, OUTGOING), None) is not None

    def targets(self, node: int, link: int, *, past: bool = False) -> Iterator[int]:
        """With `past`, those unlinked since too."""
        return (other for _, other, linked in self._states(OUTGOING, node, pack(link)) if linked or past)

    def sources(self, node: int, link: int, *, past: bool = False) -> Iterator[int]:
        return (other for _, other, linked in self._states(INCOMING, node, pack(link)) if linked or past)

    def neighbours(self, node: int, link: int, *, past: bool = False) -> list[int]:
        """Both ways, for the edge types that are symmetric."""
        return [*self.targets(node, link, past=past), *self.sources(node, link, past=past)]

    def edges(self, node: int, *, outgoing: bool) -> Iterator[tuple[int, int]]:
        """Yield (type, other node) for edges of every type."""
        states = self._states(OUTGOING if outgoing else INCOMING, node, b"")
        return ((link, other) for link, other, linked in states if linked)

    def named_edges(self, node: int, names: Collection[str] | None, *, outgoing: bool) -> Iterator[tuple[str, int]]:
        """Yield (type's name, other node) for the types named, or for all that callers can name."""
        table = OUTGOING if outgoing else INCOMING
        if names is not None:
            # Asking for a type brings what was inferred from it, under its own name.
            names = dict.fromkeys([*names, *(_INFERRED_NAMES[name] for name in names if name in _INFERRED_NAMES)])
        wanted = [pack(LINKS[name]) for name in names or () if name in LINKS]
        runs = [self._states(table, node, beginning) for beginning in wanted]
        if names is None:
            runs.append(self._states(table, node, b""))
        elif set(names) - {*LINKS, ABOUT}:
            # Each world has its own code for a registered name.
            runs.append(self._states(table, node, b"", pack(REGISTERED_LINKS)))
        for link, other, linked in chain.from_iterable(runs):
            if linked and link not in HIDDEN_LINKS:
                name = self.type_name(link)
                if name is not None and (names is None or name in names):
                    yield name, other

    def type_name(self, link: int) -> str | None:
        """None for a registered type whose node is erased."""
        if link < REGISTERED_LINKS:
            return Link(link).name.lower()
        if link not in self._names:
            stored = self._reader.node(link - REGISTERED_LINKS)
            self._names[link] = None if stored.body is None else stored.content().text
        return self._names[link]

    def state(self, source: int, link: int, target: int) -> bool | None:
        """True if the edge is there, False if it was unlinked, and None if it never was."""
        return next((linked for _, _, linked in self._states(OUTGOING, source, pack(link) + pack(target))), None)

    def last_changed(self, node: int, link: int) -> int:
        """The last commit that linked or unlinked an edge of this type, to or from the node; else 0."""
        runs = (self._source.scan(Family.TABLES, table + pack(node) + pack(link)) for table in (OUTGOING, INCOMING))
        commits = (unpack(suffix[-8:]) for suffix, _ in chain.from_iterable(runs))
        return max((tx for tx in commits if tx <= self._tx), default=0)

    def linked_at(self, source: int, link: int, target: int) -> int:
        """The last commit that linked or unlinked the edge; else 0."""
        rows = self._source.scan(Family.TABLES, OUTGOING + THREE_NUMBERS.pack(source, link, target))
        return max((tx for suffix, _ in rows if (tx := unpack(suffix)) <= self._tx), default=0)

    def identity(
        self, entity: int, is_visible: Callable[[int], bool] = lambda _: True, *, past: bool = False
    ) -> list[int]:
        """The entities that accepted merges make one with this, itself included, lowest first."""
        return sorted(closure([entity], lambda each: filter(is_visible, self.neighbours(each, Link.MERGED, past=past))))

    def reaches(self, start: int, goal: int, links: Collection[int]) -> bool:
        """Searches from both ends and stops when either runs out, so extending a long chain costs little."""
        seen, waiting = ({start}, {goal}), ([start], [goal])
        while waiting[0] and waiting[1] and start != goal:
            side = len(seen[1]) < len(seen[0])
            node = waiting[side].pop()
            for link in links:
                for other in self.sources(node, link) if side else self.targets(node, link):
                    if other in seen[not side]:
                        return True
                    if other not in seen[side]:
                        seen[side].add(other)
                        waiting[side].append(other)
        return start == goal

    def _states(self, table: bytes, node: int, beginning: bytes, first: bytes = b"") -> Iterator[tuple[int, int, bool]]:
        """Yield each edge's last known state."""
        last: tuple[int, int, bool] | None = None
        for suffix, linked in self._source.scan(Family.TABLES, table + pack(node), first or beginning):
            if not suffix.startswith(beginning):
                break
            link, other, tx = THREE_NUMBERS.unpack(suffix)
            if tx <= self._tx:
                if last is not None and (last[1] != other or last[0] != link):
                    yield last
                last = (link, other, linked == b"\1")
        if last is not None:
            yield last
