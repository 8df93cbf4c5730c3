"""Finds what an erased container had shown to a world. It is out of sight there, but still ends what it ended."""

from worlddb.index.arrays import to_bitmap
from worlddb.index.cache import Slot
from worlddb.read.select.selection import Reading
from worlddb_ledger import Graph, Link, Tip, containers

# The answer, after the counts of placements and of erased nodes that it holds for.
_VEILS = Slot[tuple[tuple[int, int], bool]]()


def has_veils(reading: Reading) -> bool:
    """Whether an erased container was in the world."""
    view, cache = reading.view, reading.snapshot.caches
    if not view.tip.erased or not (rows := view.rows_until("placements", reading.known.tx)):
        return False
    key, state = reading.scope.key, (rows, view.tip.erased)
    earlier, found = cache.get(_VEILS, key) or (None, False)
    if earlier != state:
        erased = to_bitmap(view.columns["placements"].whole()["container"][:rows]) & view.erased()
        found = any(map(reading.has_seen, erased))
        cache.put(_VEILS, key, (state, found), 1)
    return bool(found)


def last_shown(reading: Reading, number: int) -> Tip | None:
    """The commit that erased the last container to show the node here. What was written after it never showed."""
    if reading.world is None or not has_veils(reading):
        return None
    ledger, worlds, world = reading.snapshot.ledger, reading.snapshot.worlds, reading.world.number
    now, stored = Graph(ledger, reading.view.tip.tx), ledger.node(number)

    def erased_at(container: int) -> int:
        return now.linked_at(container, Link.TWIN, container)

    def around(tx: int, erased_from: int) -> set[int]:
        graph = Graph(ledger, tx)
        return set(containers(ledger, graph, worlds, number, stored, lambda each: erased_at(each) >= erased_from))

    # An edge on the way that was unlinked since has its usual effect.
    if world not in (holders := around(reading.known.tx, 1)):
        return None
    for cut in sorted(set(map(erased_at, holders)) - {0}, reverse=True):
        tip = ledger.tip(min(cut, reading.known.tx))
        if number < tip.node_count and world in around(tip.tx, cut):
            return tip
    return None
