"""Runs the store's extractor over the events that wait for it, a bounded batch at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from worlddb.core.snapshot import Snapshot
from worlddb.core.store import Store
from worlddb.index.arrays import Damaged
from worlddb.jobs.consolidation.briefing import Briefing, earlier_turns, predicates_in_use, related_facts
from worlddb.jobs.consolidation.extracted import commit_extracted, progress_of, record_failure
from worlddb.jobs.consolidation.proposals import is_testimony, writes_for
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.workers import LocalWorkers, Models, result_of
from worlddb.models.extractors import CONTEXT_TURNS, as_context, batch_tokens
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.results import Node
from worlddb.text.passages import split_passages
from worlddb.text.tokens import estimate_tokens
from worlddb.write.events import AddEvents
from worlddb.write.writer import Write
from worlddb_ledger import InvalidInput, Progress, Unavailable

BATCH_TURNS = 20
BATCH_BYTES = 12_000
# A turn's label, speaker, role and time.
_FRAME_TOKENS = 70
_WORK = "Extraction"

_log = logging.getLogger("worlddb")


def extract_added(store: Store, writes: Sequence[Write]) -> None:
    """Follows a commit, so it must not raise: the caller would take its write for lost."""
    if store.extractor is None:
        return
    try:
        events = [event for write in writes if isinstance(write, AddEvents) for event in write.to_extract]
        Extraction(Run(store, LocalWorkers(Models(store.extractor, store.summarizer))), False).run(events)
    except Exception as error:
        _log.warning("The events are stored, but extraction stopped, and consolidate() will resume it: %r", error)


class Extraction:
    """With `isolate`, a batch that fails is tried turn by turn, so that one cannot block the others."""

    def __init__(self, run: Run, isolate: bool) -> None:
        self._run, self._store, self._isolate = run, run.store, isolate

    def run(self, events: Iterable[int]) -> None:
        store = self._store
        for home, batch in _batches(store, events, batch_tokens(self._run.workers.models.extractor)):
            if self._run.is_down(_WORK):
                break
            with store.claim(batch) as claimed:
                if waiting := [event for event in claimed if progress_of(store.ledger, event) is not Progress.DONE]:
                    self._attempt(home, waiting)

    def _attempt(self, home: int, events: list[int]) -> None:
        if self._isolate:
            self._run.check()
        try:
            self._extract(home, events)
        except Damaged:
            raise
        except Exception as error:
            if self._isolate and len(events) > 1 and not isinstance(error, Unavailable):
                for event in events:
                    if not self._run.is_down(_WORK):
                        self._attempt(home, [event])
                return
            self._run.note_failure(_WORK, error)
            record_failure(self._store, self._store.worlds.at(self._store.ledger, home).path, events)
            self._run.count("extractions_failed", len(events))

    def _extract(self, home: int, events: list[int]) -> None:
        store, run = self._store, self._run
        path = store.worlds.at(store.ledger, home).path
        reading, proposals, dropped = Reading(store.snapshot(), Filter(path, type="fact")), list[list[Write]](), 0
        for briefing, outcome in run.workers.map("extract", ((b, tuple(b)) for b in _briefings(reading, home, events))):
            proposed, run.outages[_WORK] = result_of(outcome), 0
            briefing = _unchanged(reading, store.snapshot(), briefing)
            for proposal in proposed:
                try:
                    proposals.append(writes_for(store, path, briefing, proposal))
                except InvalidInput as error:
                    _log.info("A proposal was dropped. %r", str(error))
                    dropped += 1
        run.count("proposals_dropped", commit_extracted(store, path, events, proposals, dropped))
        run.count("extracted", len(events))


def _unchanged(before: Reading, now: Snapshot, briefing: Briefing) -> Briefing:
    """Without the turns that were taken back while the model worked, so that no proposal can rest on them."""
    ledger = before.snapshot.ledger
    gone = Reading(now, before.filter).withdrawn.hidden - before.withdrawn.hidden
    if not gone:
        return briefing
    return briefing._replace(
        turns=[t for t in briefing.turns if (ledger.number_of(bytes.fromhex(t.id)) or 0) not in gone]
    )


def _batches(store: Store, events: Iterable[int], most_tokens: float) -> Iterator[tuple[int, list[int]]]:
    """Runs of events that share a home, in the order given. One that is over a size limit is alone in its batch.

    An extractor could split a batch itself, but the second part would not see the facts of the first.
    """
    nodes = ((event, store.ledger.node(event)) for event in events)
    for home, run in groupby(nodes, lambda pair: pair[1].entry.home or 0):
        batch: list[int] = []
        used_bytes = used_tokens = 0
        for event, stored in run:
            text = "" if stored.body is None else stored.content().text
            size, tokens = len(text.encode()), estimate_tokens(text) + _FRAME_TOKENS
            is_full = len(batch) == BATCH_TURNS or used_bytes + size > BATCH_BYTES or used_tokens + tokens > most_tokens
            if batch and is_full:
                yield home, batch
                batch, used_bytes, used_tokens = [], 0, 0
            batch.append(event)
            used_bytes, used_tokens = used_bytes + size, used_tokens + tokens
        yield home, batch


def _briefings(reading: Reading, home: int, events: list[int]) -> Iterator[Briefing]:
    """One for a batch, several for a long turn, and none if no fact could come of it."""
    snapshot = reading.snapshot
    live = [event for event in events if reading.believes(event) and snapshot.ledger.node(event).body is not None]
    turns = load_nodes(Authority(reading), live)
    if not any(map(is_testimony, turns)):
        return
    world = snapshot.worlds.world_of(snapshot.ledger, home).number
    context, predicates = earlier_turns(reading, home, live[0]), predicates_in_use(reading, world)
    for part in [turns] if len(turns) > 1 else _parts(turns[0]):
        yield Briefing(part, context, related_facts(reading, world, part), predicates)
        context = [*context, as_context(part[-1])][-CONTEXT_TURNS:]


def _parts(turn: Node) -> list[list[Node]]:
    return [[replace(turn, text=turn.text[start:end])] for start, end in split_passages(turn.text, BATCH_BYTES)]
