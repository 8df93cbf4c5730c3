"""Commits prepared writes, all or none, and makes their receipt."""

from collections.abc import Sequence
from functools import partial

from worlddb.core.store import Store
from worlddb.results import Receipt
from worlddb.write.items import embed
from worlddb.write.receipts import earlier_receipt, keep_receipt
from worlddb.write.writer import Expired, Notes, Outcome, Unprepared, Write, Writer
from worlddb_ledger import Draft, Moment, Stored, Unavailable, read_generation

_ATTEMPTS = 8


def commit(store: Store, writes: Sequence[Write], once: bytes | None = None) -> Receipt:
    """A second commit with the same `once` gets the first one's receipt, and writes nothing."""
    store.check_writable()

    def build(notes: Notes, draft: Draft) -> Receipt:
        if once is not None and (earlier := earlier_receipt(draft, once)) is not None:
            return earlier
        outcome = _apply(store, draft, writes, notes)
        receipt = _receipt(draft, writes, outcome)
        if draft.entries:
            store.embedding.enter(draft, None)
            if once is not None:
                keep_receipt(draft, once, receipt)
        return receipt

    for attempt in range(_ATTEMPTS):
        # What is still without a vector after the first attempt is embedded inside the commit.
        notes = Notes(unembedded=None if attempt else [])
        try:
            return store.commit(partial(build, notes))[0]
        except Unprepared:
            store.follow_embedder()
            for write in writes:
                write.prepare()
            embed(store, notes.unembedded or [])
    raise Unavailable("The store's embedder, or what the write depends on, changed during each attempt. Try again.")


def _receipt(draft: Draft, writes: Sequence[Write], outcome: Outcome) -> Receipt:
    matches = [item for item in outcome if isinstance(item, Stored)]
    # A retry gets the receipt of the write that it repeats.
    last = draft if draft.entries else max(matches, key=lambda stored: stored.tx, default=draft.previous)
    return Receipt(
        [(item.entry.id if isinstance(item, Stored) else item).hex() for item in outcome],
        last.tx,
        None if last.recorded_at is None else Moment(last.recorded_at).to_datetime(),
        len(matches) + sum(write.duplicates for write in writes),
        sum(write.skipped + write.passed_over for write in writes),
        sum(write.erased for write in writes),
    )


def _apply(store: Store, draft: Draft, writes: Sequence[Write], notes: Notes) -> Outcome:
    embedding = store.embedding
    if read_generation(draft) != embedding.record.generation:
        raise Unprepared
    outcome: Outcome = []
    any_outdated = False
    for write in writes:
        writer = Writer(store, draft, write.world, notes)
        writer.is_outdated = write.begun_with is not embedding
        write.passed_over = 0
        try:
            outcome += write.apply(writer)
        except Expired:
            write.passed_over = 1
            notes.expired.update(map(bytes.fromhex, write.expect({})))
        write.begun_with = embedding
        any_outdated |= writer.is_outdated
    if any_outdated or notes.unembedded:
        raise Unprepared
    return outcome
