"""Has every event read again by another extractor, and tells which facts that one's work replaces."""

from functools import partial

import msgspec
from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.jobs.consolidation.run import Run
from worlddb_ledger import (
    LIGHT,
    Draft,
    Kind,
    Progress,
    Reader,
    Setting,
    Stored,
    Task,
    TaskEntry,
    decode,
    encode,
    sharing_gil,
    slices,
)

_EVENTS_PER_COMMIT = 4096


class Reextraction(msgspec.Struct, frozen=True, array_like=True):
    """The extractor `name` took over when the store had `nodes` nodes. The first `queued` wait for it already."""

    name: str = ""
    nodes: int = 0
    queued: int = 0

    def replaces(self, number: int, fact: Stored) -> bool:
        return number < self.nodes and fact.entry.kind is Kind.FACT and fact.body is not None and fact.content().implied


_AGAIN = msgspec.msgpack.Decoder(Reextraction)


def read_reextraction(reader: Reader) -> Reextraction:
    stored = reader.setting(Setting.EXTRACTING_AGAIN)
    return Reextraction() if stored is None else decode(stored, _AGAIN)


def queue_events(run: Run, name: str) -> None:
    """It resumes after a crash, and does nothing for the extractor that took over last."""
    view, again = run.store.view(), read_reextraction(run.store.ledger)
    if again.name != name:
        again = Reextraction(name, view.tip.node_count)
    events = view.tagged(Tag.KIND.of(Kind.EVENT)) - view.erased()
    events.remove_range(again.nodes, 1 << 32)
    events.remove_range(0, again.queued)
    if run.is_dry:
        events.difference_update(BitMap(event for event, _ in run.store.ledger.unfinished(Task.EXTRACT)))
        run.count("extracted", len(events))
        return

    def queue(batch: BitMap, draft: Draft) -> int:
        for event in sharing_gil(batch, LIGHT):
            if draft.node(event).body is not None:
                draft.record(TaskEntry(Task.EXTRACT, event, Progress.PENDING))
        draft.set_setting(Setting.EXTRACTING_AGAIN, encode(Reextraction(name, again.nodes, batch.max() + 1)))
        return 0

    for batch in slices(events, _EVENTS_PER_COMMIT):
        run.commit(partial(queue, batch))
