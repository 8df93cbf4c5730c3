"""Moves the horizon a step: forgets stubs, takes their entries out of the log, and drops the heads left unused."""

from collections.abc import Callable

from pyroaring import BitMap

from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.checkpoint import Checkpoint
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import (
    Cause,
    EdgeEntry,
    EraseEntry,
    NodeEntry,
    nodes_named,
)
from worlddb_ledger.log.records import Commit, encode
from worlddb_ledger.proofs.world_hashes import advance_checkpoint
from worlddb_ledger.pruning.forgetting import Forgetting
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.state import tables
from worlddb_ledger.state.tables import pack
from worlddb_ledger.system.gil import sharing_gil

# Writers wait for a step's batch, so it is small. A commit is never split.
_STEP_ENTRIES = 512
# The first release gave no cause, so such an erasure may have been asked for. This begins an array of two.
_WITHOUT_CAUSE = 0x92


def prune_step(ledger: Ledger, until: int, on_forgetting: Callable[[Draft, BitMap], None]) -> None:
    """Every erasure up to the commit `until` must have been purged. One caller at a time.

    The batch is drafted while writers go on. If one of them names a node that it forgets, it is not written.
    """
    before, seen = ledger.checkpoint(), ledger.durable
    draft, passed, entries = Draft(ledger.source, seen, 0), list[Commit](), 0
    for commit in ledger.commits(before.tip.tx, until):
        passed.append(commit)
        if (entries := entries + len(commit.entries)) >= _STEP_ENTRIES:
            break
    horizon = ledger.tip(passed[-1].tx)
    advance_checkpoint(ledger, draft.overlay, horizon.tx)
    forgetting = Forgetting(draft, horizon)
    for commit in sharing_gil(passed):
        _take_note(ledger, before, forgetting, commit)
    forgetting.run()
    thinning, at_hand = _Thinning(ledger, draft, before, forgetting.gone), {each.tx: each for each in passed}
    dropped = [tx for tx in sharing_gil(forgetting.commits) if not thinning.run(at_hand.get(tx) or ledger.commit(tx))]
    _drop_heads(draft, before, before.advanced(draft.overlay, horizon, dropped, forgetting.gone), dropped)

    def write(locked: Draft) -> None:
        since = (entry for each in locked.commits(seen.tx, locked.previous.tx) for entry in each.decode_entries())
        if not any(node in forgetting.gone for entry in since for node in nodes_named(entry)):
            for family, rows in draft.overlay.changes.items():
                locked.overlay.changes[family].update(rows)
            on_forgetting(locked, forgetting.gone)

    # A step that a power loss takes back is merely taken again.
    ledger.maintain(write, sync=False)


def _take_note(ledger: Ledger, before: Checkpoint, forgetting: Forgetting, commit: Commit) -> None:
    arrived = None
    for raw, entry in zip(commit.entries, commit.decode_entries(), strict=True):
        if isinstance(entry, EraseEntry):
            is_tidied = entry.cause is Cause.TIDIED and bytes(raw)[0] != _WITHOUT_CAUSE
            forgetting.note_erasure(entry, commit.tx, is_tidied=is_tidied)
        elif isinstance(entry, NodeEntry):
            continue
        elif any(map(before.has_forgotten, nodes_named(entry))):
            forgetting.commits.add(commit.tx)
        elif not isinstance(entry, EdgeEntry):
            arrived = arrived or ledger.numbers_in(commit)
            for node in nodes_named(entry):
                if node not in arrived:
                    forgetting.note_named(node, commit.tx)


class _Thinning:
    def __init__(self, ledger: Ledger, draft: Draft, before: Checkpoint, gone: BitMap) -> None:
        self._ledger, self._overlay, self._before, self._gone = ledger, draft.overlay, before, gone

    def run(self, commit: Commit) -> bool:
        """Delete its entries that name what is forgotten, and their rows. Return whether any entry is left."""
        gone, stays, kept_nodes = self._gone, list[bool](), list[int]()
        numbers = iter(self._ledger.numbers_in(commit))
        for entry in commit.decode_entries():
            if isinstance(entry, NodeEntry):
                stays.append((number := next(numbers)) not in gone)
                kept_nodes += [number] * stays[-1]
                continue
            stays.append(not any(node in gone or self._before.has_forgotten(node) for node in nodes_named(entry)))
            if not stays[-1]:
                for prefix, suffix, _ in tables.change_rows(entry, commit.tx, self._ledger.timeline_ended_by(entry)):
                    self._overlay.put_rows({prefix + suffix: None})
        if not all(stays):
            thinned = encode(commit.thinned(stays, kept_nodes)) if any(stays) else None
            self._overlay.changes[Family.LOG][pack(commit.tx)] = thinned
        return any(stays)


def _drop_heads(draft: Draft, before: Checkpoint, after: Checkpoint, dropped: list[int]) -> None:
    """A commit has one head at each level to answer for, as the horizon has for the commits to come."""
    heads, level = set[int](), 0
    blocks = {tx - 1 for tx in dropped} | set(range(before.tip.tx, after.tip.tx))
    while blocks:
        blocks = {block >> 1 for block in blocks}
        unused = [tx for block in blocks if not after.needs_head(tx := (2 * block + 1) << level)]
        heads.update(unused)
        blocks, level = {tx >> level + 1 for tx in unused}, level + 1
    draft.overlay.changes[Family.HEADS].update(dict.fromkeys(map(pack, heads)))
