"""Many facts at once, as columns from the projections, and what can be said of their timelines without reading them."""

from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.read.select.selection import Reading
from worlddb.read.select.shelf_life import ShelfLife
from worlddb_ledger import BEGINNING, FOREVER, ROOT, Kind


class Assertions(NamedTuple):
    """An item of each array for each fact. `values` are equal for equal values on one stored timeline."""

    facts: Ordinals
    timelines: Ordinals
    values: Array
    starts: Array
    ends: Array

    @classmethod
    def standing(cls, reading: Reading, facts: BitMap) -> "Assertions":
        """Those of the facts that the read knows, and that are not retracted or erased."""
        view = reading.view
        numbers = to_ordinals(reading.known_only(facts) - reading.withdrawn.retracted - view.erased())
        rows, starts = view.columns["facts"].take(numbers), view.columns["times"].take(numbers)
        return cls(numbers, rows["timeline"].copy(), rows["value"].copy(), starts, rows["end"].copy())

    @classmethod
    def begun(cls, reading: Reading, facts: BitMap) -> "Assertions":
        """Of those, the ones that start by the read's time."""
        found = cls.standing(reading, facts)
        return found.only(found.starts <= reading.time)

    def only(self, mask: Array) -> "Assertions":
        return self if mask.all() else Assertions(*(column[mask] for column in self))

    def last_starts(self, places: Array) -> Array:
        """For each fact, the last start of those with its place."""
        return _greatest(self.starts, places, places)


class _Verdict(NamedTuple):
    in_sight: BitMap
    life: ShelfLife
    holding: BitMap
    undecided: BitMap


_VERDICTS = Slot[_Verdict]()


def single_timelines(reading: Reading, parts: BitMap) -> BitMap:
    """Those of the stored timelines that `is_single` is true of."""
    view, single = reading.view, BitMap()
    numbers = to_ordinals(reading.known_only(view.tagged(Tag.KIND.of(Kind.DEFINITION))) - view.erased())
    homes = view.columns["traits"].take(numbers)["home"].tolist()
    # A world has a higher number than those around it, so the nearest world's latest word comes last.
    for home, number in sorted(zip(homes, numbers.tolist(), strict=True)):
        if (inside := view.tagged(Tag.STRUCTURE.of(home))).intersect(parts):
            said = reading.snapshot.ledger.node(number).content()
            defined = inside & parts & view.tagged(Tag.PREDICATE.named(said.text))
            if said.value == ("plain", True):
                single |= defined
            else:
                single -= defined
    return single


def joined_timelines(reading: Reading) -> BitMap:
    """The stored timelines that may be read as one with others."""
    flags = reading.view.flags
    return reading.view.tagged_with_any(Tag.TIMELINE_OF, flags.merged | flags.spread) | flags.twinned


def judge_together(reading: Reading) -> tuple[BitMap, BitMap]:
    """Return the scope's facts that hold, and those that only their timelines can tell of. No other holds."""
    view, caches = reading.view, reading.snapshot.caches
    in_sight = reading.known_only(reading.scope.members & view.tagged(Tag.KIND.of(Kind.FACT)))
    # What the columns decide is the same in every scope, so the root's verdict serves until a node is added.
    whole = caches.get(_VERDICTS, (ROOT, ()))
    if whole is not None and whole.life.node_count == reading.known.node_count and whole.life.covers(reading):
        return whole.holding & in_sight, whole.undecided & in_sight
    kept = caches.get(_VERDICTS, reading.scope.key)
    if kept is None or kept.in_sight != in_sight or not kept.life.covers(reading):
        kept = _judge(reading, in_sight)
        caches.put(_VERDICTS, reading.scope.key, kept, 6 * len(in_sight))
    return kept.holding, kept.undecided


def _judge(reading: Reading, in_sight: BitMap) -> _Verdict:
    view, standing = reading.view, Assertions.standing(reading, in_sight)
    is_begun = standing.starts <= reading.time
    rows = standing.only(is_begun)
    ahead = (standing.starts[~is_begun], rows.ends[rows.ends > reading.time])
    life = ShelfLife.of(reading, reading.time, min(int(times.min(initial=FOREVER)) for times in ahead))
    parts = to_bitmap(rows.timelines)
    numbers = to_ordinals(parts)
    places = _places_in(numbers, rows.timelines)
    is_open = rows.ends == FOREVER

    # Where one value holds at a time, the last goes back as far as it was restated with no other between.
    last_values = np.zeros(len(numbers), rows.values.dtype)
    is_last = rows.starts == rows.last_starts(places)
    last_values[places[is_last]] = rows.values[is_last]
    is_other = rows.values != last_values[places]
    broken_at = _greatest(rows.starts[is_other], places[is_other], places)
    is_single = _among(numbers, single_timelines(reading, parts))[places]
    holds = np.where(is_open, ~is_single | (rows.starts > broken_at), rows.ends > reading.time)

    # That leaves out values that share a start, and an end that a restatement may carry on.
    is_unclear = is_single & ~is_other & (rows.starts == broken_at)
    if not is_open.all():
        keys = rows.timelines.astype(np.uint64) << np.uint64(32) | rows.values
        _, alike, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_unclear |= ~is_open & (counts[alike] > 1)
    of_merged = to_ordinals(view.tagged_with_any(Tag.ABOUT, view.flags.merged) & in_sight)
    unclear = to_bitmap(rows.timelines[is_unclear]).union(
        to_bitmap(view.columns["facts"].take(of_merged)["timeline"]),
        joined_timelines(reading),
        view.flags.revised,
        parts - reading.scope.structure,
    )
    is_left = _among(numbers, parts & unclear)[places]
    return _Verdict(in_sight, life, to_bitmap(rows.facts[holds & ~is_left]), to_bitmap(rows.facts[is_left]))


def _places_in(numbers: Ordinals, wanted: Ordinals) -> Array:
    """As `searchsorted`, by a table. Its pages take no memory unless they are written to."""
    table = np.empty(int(numbers.max(initial=0)) + 1, np.intp)
    table[numbers] = np.arange(len(numbers))
    return table.take(wanted)


def _greatest(times: Array, places: Array, wanted: Array) -> Array:
    """The greatest of the times at each wanted place, or less than any time."""
    greatest = np.full(int(wanted.max(initial=0)) + 1, BEGINNING - 1, np.int64)
    np.maximum.at(greatest, places, times)
    return greatest.take(wanted)


def _among(numbers: Ordinals, some: BitMap) -> Array:
    """A mask of the sorted numbers, for some of them."""
    mask = np.zeros(len(numbers), np.bool_)
    mask[numbers.searchsorted(to_ordinals(some))] = True
    return mask
