"""Runs the store's extractor over the events that wait for it, a bounded batch at a time."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice

from msgspec.structs import replace

from worlddb.consolidate.briefing import Briefing, earlier_turns, predicates_in_use, related_facts
from worlddb.consolidate.proposals import is_testimony, writes_for
from worlddb.consolidate.settling import progress_of, record_failure, settle
from worlddb.index.arrays import Damaged
from worlddb.models.extractors import CONTEXT_TURNS, Extractor, as_context
from worlddb.read.nodes import load_nodes
from worlddb.read.selection import Reading
from worlddb.requests import Filter
from worlddb.results import Node
from worlddb.store import Store
from worlddb.text.passages import split_passages
from worlddb.write.events import AddEvents
from worlddb.write.writer import Write
from worlddb_ledger.entries import Kind, Progress
from worlddb_ledger.errors import InvalidInput, Unavailable

BATCH_TURNS = 20
BATCH_BYTES = 12_000
PROPOSALS = 500
# After this many in a row the rest are left waiting, so that a service that is down does not hold up a long import.
OUTAGES = 3

_log = logging.getLogger("worlddb")


def extract_added(store: Store, writes: Sequence[Write]) -> None:
    """Follows a commit, so it must not raise: the caller would take its write for lost."""
    if store.extractor is None:
        return
    try:
        events = [event for write in writes if isinstance(write, AddEvents) for event in write.to_extract]
        Extraction(store, store.extractor, isolate=False).run(events)
    except Exception as error:
        _log.warning("The events are stored, but extraction stopped, and consolidate() will resume it: %r", error)


class Extraction:
    """One run, and its counts. With `isolate`, a batch that fails is tried turn by turn, so one cannot block others."""

    def __init__(self, store: Store, extractor: Extractor, *, isolate: bool) -> None:
        self._store, self._extractor, self._isolate = store, extractor, isolate
        self._outages = 0
        self.extracted = self.failed = self.dropped = 0

    def run(self, events: Iterable[int]) -> None:
        store = self._store
        for home, batch in _batches(store, events):
            if self._outages >= OUTAGES:
                break
            with store.claim(batch) as claimed:
                if waiting := [event for event in claimed if progress_of(store.ledger, event) is not Progress.DONE]:
                    self._attempt(home, waiting)

    def _attempt(self, home: int, events: list[int]) -> None:
        try:
            self._extract(home, events)
        except Damaged:
            raise
        except Exception as error:
            is_outage = isinstance(error, Unavailable)
            if self._isolate and len(events) > 1 and not is_outage:
                for event in events:
                    if self._outages < OUTAGES:
                        self._attempt(home, [event])
                return
            _log.warning("Extraction failed on %d events, and consolidate() will retry it: %r", len(events), error)
            record_failure(self._store, self._store.worlds.at(self._store.ledger, home).path, events)
            self.failed += len(events)
            self._outages = self._outages + 1 if is_outage else 0

    def _extract(self, home: int, events: list[int]) -> None:
        store = self._store
        path = store.worlds.at(store.ledger, home).path
        proposals: list[list[Write]] = []
        dropped = 0
        for briefing in _briefings(Reading(store, Filter(path, type="fact")), home, events):
            reply = self._extractor(
                list(briefing.turns), list(briefing.context), list(briefing.facts), briefing.predicates
            )
            self._outages = 0
            if not isinstance(reply, Iterable) or isinstance(reply, str | bytes | Mapping):
                raise InvalidInput(f"The extractor returned {type(reply).__name__}. It must return a list of dicts.")
            proposed = list(islice(reply, PROPOSALS + 1))
            if len(proposed) > PROPOSALS:
                raise InvalidInput(f"The extractor made over {PROPOSALS} proposals in one call. Have it make fewer.")
            for proposal in proposed:
                try:
                    proposals.append(writes_for(store, path, briefing, proposal))
                except InvalidInput as error:
                    _log.info("A proposal was dropped. %r", str(error))
                    dropped += 1
        self.dropped += settle(store, path, events, proposals, dropped)
        self.extracted += len(events)


def _batches(store: Store, events: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
    """Runs of events that share a home, in the order given. One that is over the size limit is alone in its batch."""
    nodes = ((event, store.ledger.node(event)) for event in events)
    for home, run in groupby(nodes, lambda pair: pair[1].entry.home or 0):
        batch: list[int] = []
        used = 0
        for event, stored in run:
            size = 0 if stored.body is None else len(stored.content().text.encode())
            if batch and (len(batch) == BATCH_TURNS or used + size > BATCH_BYTES):
                yield home, batch
                batch, used = [], 0
            batch.append(event)
            used += size
        yield home, batch


def _briefings(reading: Reading, home: int, events: list[int]) -> Iterator[Briefing]:
    """One for a batch, several for a long turn, and none if no fact could come of it."""
    store = reading.store
    live = [event for event in events if reading.believes(event) and store.ledger.node(event).body is not None]
    turns = load_nodes(store, live)
    if not any(map(is_testimony, turns)):
        return
    entry = store.ledger.node(home).entry
    world = (entry.home or 0) if entry.kind is Kind.SESSION else home
    context, predicates = earlier_turns(reading, home, live[0]), predicates_in_use(reading, world)
    for part in [turns] if len(turns) > 1 else _parts(turns[0]):
        yield Briefing(part, context, related_facts(reading, world, part), predicates)
        context = [*context, as_context(part[-1])][-CONTEXT_TURNS:]


def _parts(turn: Node) -> list[list[Node]]:
    return [[replace(turn, text=turn.text[start:end])] for start, end in split_passages(turn.text, BATCH_BYTES)]
