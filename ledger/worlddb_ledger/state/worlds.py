"""Finds and creates the nodes that stand for worlds and sessions."""

from collections.abc import Iterable
from typing import NamedTuple

from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import Kind, NodeEntry
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.log.records import Body, Content
from worlddb_ledger.state.marks import Marks

ROOT = 0

_REMEMBERED = 16_384


class Place(NamedTuple):
    """A world or a session that exists."""

    number: int
    salt: bytes
    path: tuple[str, ...]
    # Its own number, and that of each world around it.
    lineage: tuple[int, ...]

    @property
    def marks(self) -> Marks:
        return Marks(self.salt)


class _Remembered(NamedTuple):
    era: int | None
    by_path: dict[tuple[str, ...], Place]
    by_number: dict[int, Place]


class Worlds:
    """Remembers a bounded number of places, and only ones below `settled`: a draft's may never be committed."""

    def __init__(self) -> None:
        self.settled = 0
        self._remembered = _Remembered(0, {}, {})

    def find(self, reader: Reader, path: tuple[str, ...], node_count: int) -> Place | None:
        """Return the world at `path`, if it is among the first `node_count` nodes."""
        place = self._current(reader).by_path.get(path)
        if place is None and node_count:
            parent = self.find(reader, path[:-1], node_count) if path else None
            number = ROOT if not path else parent and reader.find(parent.marks.place(Kind.WORLD, path[-1]))
            place = self.at(reader, number) if isinstance(number, int) else None
        return place if place is not None and place.number < node_count else None

    def find_session(self, reader: Reader, world: Place, name: str) -> int | None:
        return reader.find(world.marks.place(Kind.SESSION, name))

    def at(self, reader: Reader, number: int) -> Place:
        """Return the place with this number. A session has the path of its world."""
        remembered = self._current(reader)
        if (place := remembered.by_number.get(number)) is not None:
            return place
        stored = reader.node(number)
        if stored.entry.home is None:
            place = Place(number, stored.nonce, (), (number,))
        else:
            parent = self.at(reader, stored.entry.home)
            named = stored.entry.kind is Kind.WORLD and stored.body is not None
            path = (*parent.path, stored.content().text) if named else parent.path
            place = Place(number, stored.nonce, path, (number, *parent.lineage))
        if number < self.settled:
            remembered.by_number[number] = place
            if stored.entry.kind is Kind.WORLD and stored.body is not None:
                remembered.by_path[place.path] = place
        return place

    def is_within(self, reader: Reader, place: int, world: int) -> bool:
        """Whether the place is that world, or lies inside it."""
        return world in self.at(reader, place).lineage

    def world_of(self, reader: Reader, home: int) -> Place:
        """The world with this number, or that of the session with it."""
        entry = reader.node(home).entry
        return self.at(reader, entry.home or ROOT if entry.kind is Kind.SESSION else home)

    def paths(self, reader: Reader, numbers: Iterable[int]) -> dict[int, tuple[str, ...]]:
        known = self._current(reader).by_number
        return {number: (known.get(number) or self.at(reader, number)).path for number in numbers}

    def ensure(self, draft: Draft, path: tuple[str, ...]) -> Place:
        place = self.find(draft, path, draft.node_count)
        if place is not None:
            return place
        parent = self.ensure(draft, path[:-1]) if path else None
        return self.at(draft, _create(draft, parent, Kind.WORLD, path[-1] if path else ""))

    def ensure_session(self, draft: Draft, world: Place, name: str) -> int:
        return self.find_session(draft, world, name) or _create(draft, world, Kind.SESSION, name)

    def _current(self, reader: Reader) -> _Remembered:
        """What was remembered before a place was erased is dropped, and a read that began earlier cannot add to it."""
        remembered, era = self._remembered, reader.places_era
        if era == remembered.era and len(remembered.by_number) < _REMEMBERED:
            return remembered
        fresh = _Remembered(era, {}, {})
        if era is not None and era >= (remembered.era or 0):
            self._remembered = fresh
        return fresh


def _create(draft: Draft, parent: Place | None, kind: Kind, name: str) -> int:
    body = Body.of(Content(type=kind.name.lower(), text=name))
    if parent is None:
        return draft.add_node(NodeEntry(body.id, kind, None), body, [])
    return draft.add_node(NodeEntry(body.id, kind, parent.number), body, [parent.marks.place(kind, name)])
