"""Has every event read again by another extractor, and tells which facts that one's work replaces."""

import msgspec
from pyroaring import BitMap

from worlddb.consolidate.run import Run
from worlddb.index.tags import Tag
from worlddb_ledger.courtesy import LIGHT, courteously
from worlddb_ledger.draft import Draft
from worlddb_ledger.entries import Kind, Progress, Task, TaskEntry
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Stored, decode, encode

_SETTING = "extracting again"
_EVENTS_A_COMMIT = 4096


class Again(msgspec.Struct, frozen=True, array_like=True):
    """The extractor `name` took over when the store had `nodes` nodes. The first `queued` wait for it already."""

    name: str = ""
    nodes: int = 0
    queued: int = 0

    def replaces(self, number: int, fact: Stored) -> bool:
        return number < self.nodes and fact.entry.kind is Kind.FACT and fact.body is not None and fact.content().implied


_AGAIN = msgspec.msgpack.Decoder(Again)


def read_again(reader: Reader) -> Again:
    stored = reader.setting(_SETTING)
    return Again() if stored is None else decode(stored, _AGAIN)


def queue_events(run: Run, name: str) -> None:
    """It resumes after a crash, and does nothing for the extractor that took over last."""
    view, again = run.store.view(), read_again(run.store.ledger)
    if again.name != name:
        again = Again(name, view.tip.node_count)
    events = view.tagged(Tag.KIND.of(Kind.EVENT)) - view.erased()
    events.remove_range(again.nodes, 1 << 32)
    events.remove_range(0, again.queued)
    if run.is_dry:
        events.difference_update(BitMap(event for event, _ in run.store.ledger.unfinished(Task.EXTRACT)))
        run.count("extracted", len(events))
        return
    for first in range(0, len(events), _EVENTS_A_COMMIT):

        def queue(draft: Draft, first: int = first) -> int:
            batch = events[first : first + _EVENTS_A_COMMIT]
            for event in courteously(batch, LIGHT):
                if draft.node(event).body is not None:
                    draft.record(TaskEntry(Task.EXTRACT, event, Progress.PENDING))
            draft.set_setting(_SETTING, encode(Again(name, again.nodes, batch.max() + 1)))
            return 0

        run.commit(queue)
