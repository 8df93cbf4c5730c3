"""Keeps the scopes of recent searches on the device, and extends them as they grow.

A broad scope is a mask, with a bit for each row. A narrow one is a list of rows. All lie in one array of words,
of which the host has a copy: what the device proposes is checked against it.
"""

from collections.abc import Hashable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb_kernels.arrays import Integers, Ordinals
from worlddb_kernels.compiled.masks import mark_rows
from worlddb_kernels.compiled.passes import END, TAKEN, WAITING, look_up
from worlddb_kernels.cuda.launching import Gpu, OnDevice, address_of
from worlddb_kernels.cuda.owners import Owners
from worlddb_kernels.scopes import Scope, Table, rows_of

# One pass over the rows serves 128 queries, so it beats gathering from this share of them.
_BROAD_SHARE, _BROAD_MIN = 1 / 128, 256
_ENTRIES_MAX = 1 << 16
_WORDS_MIN = 1 << 14
_NO_ROW = 2**32 - 1

_LINEAGE, _SIZE = attrgetter("lineage"), attrgetter("size")


class _Entry(NamedTuple):
    """A row of the table that `look_up` reads."""

    place: int = 0
    listed: int = 0
    first: int = _NO_ROW
    end: int = 0
    rows: int = 0
    room: int = 0
    # How many of the scope's nodes it has, and the one after those, or 0 if that is not known.
    taken: int = 0
    waiting: int = 0
    used: int = 0


class Masks:
    """For one table. What a method sends is there by the time that it ends, so any stream may read it."""

    def __init__(self, gpu: Gpu, budget_bytes: int) -> None:
        # A kernel reads two words at once.
        self._gpu, self._words_max = gpu, budget_bytes // 8 * 2
        self.owners = Owners()
        self._batches = 0
        self._clear()

    def place(self, table: Table, scopes: Sequence[Scope]) -> Integers | None:
        """Return each scope's entry, or None if they do not all fit at once.

        Python runs only for a scope that is new, has grown, or is older than the one that is kept.
        """
        self.owners.extend_to(table)
        self._batches += 1
        sizes = np.fromiter(map(_SIZE, scopes), np.int64, len(scopes))
        placed, behind, ahead = self._look_up(table, scopes, sizes)
        if behind:
            places = ((sizes > placed[:, TAKEN]) & (placed[:, WAITING] < len(table.spans))).nonzero()[0]
            # Of each lineage, the largest comes last and stays.
            grown = list(map(scopes.__getitem__, places[sizes[places].argsort()].tolist()))
            try:
                for scope in dict(zip(map(_LINEAGE, grown), grown, strict=True)).values():
                    if not self._extend(table, scope):
                        return None
            finally:
                self._gpu.finish()
            placed, _, ahead = self._look_up(table, scopes, sizes)
        for place in (sizes < placed[:, TAKEN]).nonzero()[0].tolist() if ahead else ():
            nodes = scopes[place].bitmap
            placed[place, END] = min(placed[place, END], _end_row(table, nodes.max()) if nodes else 0)
        return placed

    def _clear(self) -> None:
        # Slot 0 is the entry of any scope that has none.
        self._slots: dict[Hashable, int] = {}
        self._entries = np.array([_Entry()] * 64, np.int64)
        self.words, self._filled = np.zeros(0, np.uint32), 0
        self.on_device: OnDevice = None

    def _look_up(self, table: Table, scopes: Sequence[Scope], sizes: Integers) -> tuple[Integers, int, int]:
        slots = np.fromiter(map(self._slots.get, map(_LINEAGE, scopes), repeat(0)), np.int64, len(scopes))
        placed = np.empty((len(scopes), len(_Entry._fields)), np.int64)
        return placed, *look_up(
            self._entries, slots, sizes, len(table.spans), len(table.vectors), self._batches, placed
        )

    def _extend(self, table: Table, scope: Scope) -> bool:
        """Take in the scope's nodes that the table has. Return False if there is no room."""
        nodes, entry = scope.bitmap, _Entry(*self._entries[self._slots.get(scope.lineage, 0)].tolist())
        taken = nodes.rank(len(table.spans) - 1)
        if scope.lineage not in self._slots and len(self._slots) >= _ENTRIES_MAX and not self._repack(0):
            return False
        if taken > entry.taken:
            end = len(table.spans)
            extended = self._append(table, entry, _within(nodes, nodes[entry.taken], end)) if entry.room else None
            if (extended := extended or self._make(table, scope.lineage, _within(nodes, 0, end))) is None:
                return False
            entry = extended
        slot = self._slots.get(scope.lineage, len(self._slots) + 1)
        if slot == len(self._entries):
            self._entries = np.concatenate([self._entries, self._entries])
        waiting = nodes[taken] if taken < scope.size else 0
        self._entries[slot] = entry._replace(taken=taken, waiting=waiting, used=self._batches)
        self._slots[scope.lineage] = slot
        return True

    def _make(self, table: Table, lineage: Hashable, nodes: BitMap) -> _Entry | None:
        """Return a new entry, with room to grow, unless the budget has none."""
        end, listed = _end_row(table, nodes.max()), None
        if len(nodes) < max(_BROAD_SHARE * len(table.vectors), _BROAD_MIN):
            listed = _list_rows(table, nodes)
            if not len(listed):
                return _Entry()
        room = (end // 32 + end // 256 if listed is None else len(listed) + len(listed) // 2) // 2 * 2 + 32
        if self._filled + room > len(self.words) and not self._repack(room, lineage):
            return None
        entry = _Entry(self._filled, room=room)
        self._filled += room
        return self._mark(table, entry, nodes) if listed is None else self._list(entry, listed)

    def _append(self, table: Table, entry: _Entry, nodes: BitMap) -> _Entry | None:
        """Return None if the entry has no room for them."""
        if not entry.listed:
            return self._mark(table, entry, nodes) if _end_row(table, nodes.max()) <= 32 * entry.room else None
        if entry.listed + len(nodes) > entry.room:
            return None
        rows = _list_rows(table, nodes)
        return self._list(entry, rows) if entry.listed + len(rows) <= entry.room else None

    def _mark(self, table: Table, entry: _Entry, nodes: BitMap) -> _Entry:
        first, end = int(table.spans[nodes.min(), 0]), _end_row(table, nodes.max())
        mask = self.words[entry.place : entry.place + entry.room]
        count = mark_rows(np.frombuffer(nodes.serialize(), np.uint8), table.spans, self.owners.plain, mask)
        # The device's memory starts as rubbish, so the gap before the new rows is sent too.
        self._send(entry.place + entry.end // 32, entry.place + -(-end // 64) * 2)
        return entry._replace(first=min(entry.first, first), end=end, rows=entry.rows + count)

    def _list(self, entry: _Entry, rows: Integers) -> _Entry:
        if not len(rows):
            return entry
        start, count = entry.place + entry.listed, entry.listed + len(rows)
        self.words[start : start + len(rows)] = rows
        self._send(start, start + len(rows))
        return entry._replace(listed=count, first=min(entry.first, int(rows[0])), end=int(rows[-1]) + 1, rows=count)

    def _send(self, start: int, end: int) -> None:
        self._gpu.send(self.words[start:end], address_of(self.on_device, 4 * start))

    def _repack(self, room: int, outgrown: Hashable = None) -> bool:
        """Move to new arrays with `room` to spare. This batch's entries stay, and recent ones up to half full."""
        kept, filled = dict[Hashable, _Entry](), 0
        entries = ((lineage, _Entry(*self._entries[slot].tolist())) for lineage, slot in self._slots.items())
        for lineage, entry in sorted(entries, key=lambda each: -each[1].used):
            is_full = 2 * (filled + entry.room + room) > self._words_max or 2 * len(kept) >= _ENTRIES_MAX
            if is_full and entry.used < self._batches:
                break
            if lineage != outgrown:
                kept[lineage], filled = entry, filled + entry.room
        if filled + room > self._words_max or len(kept) >= _ENTRIES_MAX:
            return False
        earlier, gpu = self.words, self._gpu
        gpu.finish_all()
        self._clear()
        gpu.free_unused()
        # Searches that are under way keep the earlier words.
        words, moved, place = np.zeros(min(max(2 * (filled + room), _WORDS_MIN), self._words_max), np.uint32), [], 0
        for entry in kept.values():
            words[place : place + entry.room] = earlier[entry.place : entry.place + entry.room]
            moved.append(entry._replace(place=place))
            place += entry.room
        on_device = gpu.empty(len(words), np.uint32)
        gpu.send(words[:filled], address_of(on_device))
        table, slots = np.array([_Entry(), *moved], np.int64), {each: slot for slot, each in enumerate(kept, 1)}
        self.words, self.on_device, self._filled, self._entries, self._slots = words, on_device, filled, table, slots
        return True


def _within(nodes: BitMap, first: int, end: int) -> BitMap:
    # A slice would go through the nodes one by one.
    bounds = BitMap()
    bounds.add_range(first, end)
    inside = nodes & bounds
    inside.run_optimize()
    return inside


def _end_row(table: Table, node: int) -> int:
    """The row after those of the node, and of all before it."""
    first, count = table.spans[min(node, len(table.spans) - 1)].tolist() if len(table.spans) else (0, 0)
    return int(first + count)


def _list_rows(table: Table, nodes: BitMap) -> Integers:
    numbers: Ordinals = np.frombuffer(nodes.to_array(), np.uint32)
    return rows_of(table.spans, numbers, len(table.vectors))[0]
