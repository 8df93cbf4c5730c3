"""Commits prepared writes, all or none, and makes their receipt."""

from collections.abc import Sequence

from worlddb.results import Receipt
from worlddb.store import Store
from worlddb.write.once import earlier_receipt, keep_receipt
from worlddb.write.writer import Outcome, Unprepared, Write, Writer
from worlddb_ledger.draft import Draft
from worlddb_ledger.moments import Moment
from worlddb_ledger.records import Stored
from worlddb_ledger.vectors import read_generation


def commit(store: Store, writes: Sequence[Write], once: bytes | None = None) -> Receipt:
    """A second commit with the same `once` gets the first one's receipt, and writes nothing."""
    store.check_writable()

    def build(draft: Draft) -> Receipt:
        if once is not None and (earlier := earlier_receipt(draft, once)) is not None:
            return earlier
        outcome = _apply(store, draft, writes)
        receipt = _receipt(draft, writes, outcome)
        if draft.entries:
            store.embedding.enter(draft, None)
            if once is not None:
                keep_receipt(draft, once, receipt)
        return receipt

    while True:
        try:
            return store.commit(build)[0]
        except Unprepared:
            store.follow_embedder()
            for write in writes:
                write.prepare()


def _receipt(draft: Draft, writes: Sequence[Write], outcome: Outcome) -> Receipt:
    matches = [item for item in outcome if isinstance(item, Stored)]
    # A retry gets the receipt of the write that it repeats.
    last = draft if draft.entries else max(matches, key=lambda stored: stored.tx, default=draft.previous)
    return Receipt(
        [(item.entry.id if isinstance(item, Stored) else item).hex() for item in outcome],
        last.tx,
        None if last.recorded_at is None else Moment(last.recorded_at).to_datetime(),
        len(matches) + sum(write.duplicates for write in writes),
        sum(write.skipped for write in writes),
        sum(write.erased for write in writes),
    )


def _apply(store: Store, draft: Draft, writes: Sequence[Write]) -> Outcome:
    embedding = store.embedding
    if read_generation(draft) != embedding.record.generation:
        raise Unprepared
    aliases: dict[bytes, bytes] = {}
    outcome: Outcome = []
    any_outdated = False
    for write in writes:
        writer = Writer(store, draft, write.world, aliases)
        writer.is_outdated = write.begun_with is not embedding
        outcome += write.apply(writer)
        write.begun_with = embedding
        any_outdated |= writer.is_outdated
    if any_outdated:
        raise Unprepared
    return outcome
