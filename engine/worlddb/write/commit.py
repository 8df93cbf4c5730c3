"""Commits prepared writes, all or none, and makes their receipt."""

from collections.abc import Sequence

from worlddb.results import Receipt
from worlddb.store import Store
from worlddb.write.writer import Outcome, Unprepared, Write, Writer
from worlddb_ledger.draft import Draft
from worlddb_ledger.moments import Moment
from worlddb_ledger.records import Stored


def commit(store: Store, writes: Sequence[Write]) -> Receipt:
    store.check_writable()

    def build(draft: Draft) -> tuple[Outcome, bool]:
        aliases: dict[bytes, bytes] = {}
        outcome = [item for write in writes for item in write.apply(Writer(store, draft, write.world, aliases))]
        if draft.entries:
            store.embedding.enter(draft, None)
        return outcome, bool(draft.entries)

    while True:
        try:
            (outcome, wrote), tip = store.commit(build)
            break
        except Unprepared:
            for write in writes:
                write.prepare()
    matches = [item for item in outcome if isinstance(item, Stored)]
    # A retry gets the receipt of the write that it repeats.
    last = tip if wrote or not matches else max(matches, key=lambda stored: stored.tx)
    return Receipt(
        [(item.entry.id if isinstance(item, Stored) else item).hex() for item in outcome],
        last.tx,
        None if last.recorded_at is None else Moment(last.recorded_at).to_datetime(),
        len(matches) + sum(write.duplicates for write in writes),
        sum(write.skipped for write in writes),
    )
