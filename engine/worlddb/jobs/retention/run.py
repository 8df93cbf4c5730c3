"""Applies the retention rules: erases what is old, holds in no world or only repeats, and is needed by nothing."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.arrays import to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.jobs.retention.carryover import Carryover, changes_all
from worlddb.jobs.retention.judging import Judge
from worlddb.jobs.retention.rules import Rule, older_than_allowed, read_rules, rule_nodes, stored_bytes
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.write.erase.cascade import Erasure
from worlddb.write.writer import Writer
from worlddb_ledger import (
    Cause,
    Draft,
    EdgeEntry,
    EndEntry,
    Entry,
    EraseEntry,
    FactEntry,
    Kind,
    Moment,
    RetractEntry,
    yield_gil,
)

_JUDGED_AT_ONCE = 2048
# Other writers wait for one commit at a time.
_NODES_PER_COMMIT = 32
# What other writes overtake this often is left to the next run.
_ATTEMPTS = 4
_OVERTAKEN = -1

_Commit = Callable[[Callable[[Draft], int]], int]
_CARRYOVERS = WeakKeyDictionary[Store, Carryover]()


def expire(store: Store, commit: _Commit | None = None) -> int:
    """Return how many memories were erased. Age is by the clock alone, so one that is behind erases nothing early."""
    run = _Run(store, commit or (lambda build: store.commit(build)[0]))
    run.sweep(BitMap().union(*(older_than_allowed(run.first, rule) for rule in run.rules)))
    for rule in run.rules:
        if rule.max_bytes is not None:
            run.fit(rule, rule.max_bytes)
    _CARRYOVERS[store] = run.carried._replace(staying=run.staying, next_changes=run.next_changes)
    return run.erased


class _Run:
    def __init__(self, store: Store, commit: _Commit) -> None:
        self._store, self._commit = store, commit
        self._root = Filter((), valid_at=Moment(store.ledger.clock_us()))
        self.first = first = Reading(store.snapshot(), self._root)
        self.rules, self.carried = list(read_rules(first)), _CARRYOVERS.get(store, Carryover()).as_of(first)
        self.staying, self.next_changes, self.erased = self.carried.staying.copy(), dict(self.carried.next_changes), 0
        events = first.view.tagged(Tag.KIND.of(Kind.EVENT))
        self._events = BitMap().union(*(rule.nodes & events for rule in self.rules if rule.takes_events))
        self._one_source = BitMap().union(*(rule.nodes for rule in self.rules if rule.max_bytes is not None))
        may_go = self._events | first.withdrawn.hidden | first.view.tagged(Tag.KIND.of(Kind.FACT))
        self._may_go = may_go - first.view.tagged(Tag.KIND.of(Kind.ENTITY))
        self._old = BitMap()
        # The commits up to this one are known to have saved nothing that is about to be erased.
        self._checked_tx = 0

    def sweep(self, old: BitMap) -> None:
        """Newest first, since what was drawn from a node must go before it or with it."""
        self._old |= old & self._may_go
        waiting = (old & self._may_go) - self.staying
        for end in range(len(waiting), 0, -_JUDGED_AT_ONCE):
            nodes = waiting[max(0, end - _JUDGED_AT_ONCE) : end]
            for _ in range(_ATTEMPTS):
                reading = Reading(self._store.snapshot(), self._root)
                if rule_nodes(reading.view) != rule_nodes(self.first.view):
                    return
                if self._settle(reading, nodes & reading.scope.members):
                    break

    def fit(self, rule: Rule, max_bytes: int) -> None:
        """Count the oldest as old, until the rest fit or all have been judged."""
        store = self._store
        view = store.view()
        taken = stored_bytes(view, numbers := to_ordinals(rule.nodes - view.erased()))
        if (excess := int(taken.sum()) - max_bytes) <= 0:
            return
        order = store.view().columns["starts"].take(numbers).argsort(kind="stable")
        unjudged = np.isin(numbers, to_ordinals(self._may_go - self.staying))
        freed_by, done, left = np.cumsum(taken[order] * unjudged[order]), 0, to_bitmap(numbers)
        while excess > 0 and done < len(order):
            end = int(freed_by.searchsorted(excess + (freed_by[done - 1] if done else 0))) + 1
            self.sweep(to_bitmap(np.sort(numbers[order[done:end]])))
            gone = left & store.view().erased()
            excess -= int(taken[numbers.searchsorted(to_ordinals(gone))].sum())
            done, left = end, left - gone

    def _settle(self, reading: Reading, nodes: BitMap) -> bool:
        """Erase those that may go. False if another write overtook that."""
        judge = Judge(reading, self._events, self._one_source)
        going = judge.going(nodes, self.staying & self._old & reading.scope.members)
        facts = reading.snapshot.ledger.each_node(going & reading.view.tagged(Tag.KIND.of(Kind.FACT)))
        # How far back a late fact would have to start, to change what was judged on each timeline.
        latest = dict(
            sorted((stored.entry.timeline, stored.start) for stored in facts if isinstance(stored.entry, FactEntry))
        )
        self.staying -= going
        self._checked_tx = reading.known.tx
        for end in range(len(going), 0, -_NODES_PER_COMMIT):
            # Or the commit would have to catch up with the projections.
            self._store.view()
            count = self._commit(partial(self._erase, going[max(0, end - _NODES_PER_COMMIT) : end], going, latest))
            if count == _OVERTAKEN:
                return False
            self.erased += count
            yield_gil()
        self.staying |= nodes - going
        for part, time in judge.next_changes.items():
            self.next_changes[part] = min(time, self.next_changes.get(part, time))
        return True

    def _erase(self, nodes: BitMap, going: BitMap, latest: dict[int, int], draft: Draft) -> int:
        if self._checked_tx < draft.horizon().tx:
            return _OVERTAKEN
        commits = draft.commits(self._checked_tx, draft.previous.tx)
        if any(_could_save(entry, going, latest) for commit in commits for entry in commit.decode_entries()):
            return _OVERTAKEN
        count = Erasure(Writer(self._store, draft, ()), Cause.TIDIED).run(nodes)
        self._checked_tx = draft.tx if draft.entries else draft.previous.tx
        return count


def _could_save(entry: Entry, nodes: BitMap, latest: dict[int, int]) -> bool:
    """Whether it may have made one of the nodes hold again, be needed, or be more than a repeat."""
    if changes_all(entry) or isinstance(entry, RetractEntry | EraseEntry):
        return True
    if isinstance(entry, EdgeEntry):
        return entry.source in nodes or entry.target in nodes or not entry.linked
    if isinstance(entry, EndEntry):
        return entry.node in nodes or (bool(latest) and entry.at <= max(latest.values()))
    return isinstance(entry, FactEntry) and entry.timeline in latest and (entry.at or 0) <= latest[entry.timeline]
