"""Which nodes each rule governs, and which of them are too old or take too much room."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.times import dated_within
from worlddb.index.view import View
from worlddb.read.select.selection import Reading
from worlddb_ledger import BEGINNING, Kind


class Rule(NamedTuple):
    world: int
    # The memories that no rule further in governs.
    nodes: BitMap
    max_age_us: int | None
    takes_events: bool
    max_bytes: int | None


def stored_bytes(view: View, numbers: Ordinals) -> Array:
    """Of each of the sorted nodes: its body and its vectors."""
    sizes: Array = view.columns["sizes"].take(numbers).astype(np.int64)
    for space in view.spaces:
        if count := int(numbers.searchsorted(len(space.spans))):
            sizes[:count] += space.spans.take(numbers[:count])[:, 1].astype(np.int64) * space.record.vector_bytes
    return sizes


def rule_nodes(view: View) -> BitMap:
    return view.tagged(Tag.KIND.of(Kind.RETENTION)) - view.erased()


def read_rules(reading: Reading) -> Iterator[Rule]:
    snapshot, view, ledger = reading.snapshot, reading.view, reading.snapshot.ledger
    rules = {stored.entry.home or 0: stored.content().metadata for stored in ledger.nodes(list(rule_nodes(view)))}
    left = reading.scope.members
    # Innermost first, since the nearest rule decides.
    for world in sorted(rules, key=lambda home: -len(snapshot.worlds.at(ledger, home).lineage)):
        nodes, rule = view.tagged(Tag.MEMBER.of(world)) & left, rules[world]
        left = left - nodes
        yield Rule(world, nodes, rule["max_age_us"], rule["events"], rule.get("max_bytes"))


def older_than_allowed(reading: Reading, rule: Rule) -> BitMap:
    if rule.max_age_us is None:
        return BitMap()
    view, born_before = reading.view, max(reading.time - rule.max_age_us, BEGINNING + 1)
    recorded_before = reading.snapshot.ledger.tip_at(born_before - 1, view.tip.tx).node_count
    dated = dated_within(view, rule.nodes, None, born_before)
    numbers = to_ordinals((rule.nodes & BitMap(range(recorded_before))) - dated)
    return dated | to_bitmap(numbers[view.columns["times"].take(numbers) == BEGINNING])
