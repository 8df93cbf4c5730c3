"""`consolidate`: the passes in order, and their report."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import chain

from msgspec import Struct
from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.jobs.consolidation.backlog import by_world, read_backlog
from worlddb.jobs.consolidation.contradictions import sweep
from worlddb.jobs.consolidation.cursor import Cursor, read_cursor, write_cursor
from worlddb.jobs.consolidation.extraction import Extraction
from worlddb.jobs.consolidation.inference import infer
from worlddb.jobs.consolidation.merge_proposals import propose_merges
from worlddb.jobs.consolidation.run import Run
from worlddb.jobs.consolidation.summaries import Summaries, Waiting
from worlddb.jobs.consolidation.writing import Writing
from worlddb.read.composed.composition import compose_again
from worlddb_ledger import Erased, Kind, Place, Task, callers, slices

# The second round reads what was written during the first, and so lets the cursor pass it.
_ROUNDS = 3
# On a cluster this many worlds share each call and each commit, whose fixed costs fall to this process.
_WORLDS_TOGETHER = 16


class Consolidation(Struct, frozen=True, kw_only=True):
    """What one call of `consolidate` did or, in a dry run, would begin with."""

    # Events.
    extracted: int = 0
    extractions_failed: int = 0
    summaries: int = 0
    summaries_withdrawn: int = 0
    summaries_failed: int = 0
    # Facts and summaries that were unusable, or whose sources changed while a model worked.
    proposals_dropped: int = 0
    edges_inferred: int = 0
    contradictions: int = 0
    merges_proposed: int = 0
    # Memories that retention erased.
    expired: int = 0
    embedded: int = 0


def run_passes(run: Run) -> Consolidation:
    store = run.store
    if run.extracts and run.workers.models.extractor is not None:
        _extract(run)
    cursor = read_cursor(store.ledger)
    for turn in range(1 if run.is_dry else _ROUNDS):
        cursor = _digest(run, cursor, is_first=not turn)
        if cursor.tx == store.tip().tx and cursor.due_us != 0:
            break
    if not run.is_dry:
        write_cursor(store.ledger, cursor)
        store.uses.save()
        compose_again(store.snapshot())
    return Consolidation(**run.counts)


def _extract(run: Run) -> None:
    """In the order of arrival within a world, so that each batch sees the facts of those before it."""
    view = run.store.view()
    events = BitMap(event for event, _ in run.store.ledger.unfinished(Task.EXTRACT) if event < view.tip.node_count)
    if run.is_dry:
        run.count("extracted", len(events))
    else:
        groups = by_world(run.store, view, events)
        _each_world(run, "extracting", groups, lambda worlds: Extraction(run, True).run(worlds[0][1]), 1)


def _digest(run: Run, cursor: Cursor, is_first: bool) -> Cursor:
    """One round over all that is new. Return the cursor that it has earned."""
    store, view = run.store, run.store.view()
    backlog, waiting = read_backlog(store, view, cursor.tx, run.finished), list[Waiting]()
    if cursor.due_us is not None:
        if (is_first and run.age_us is None) or cursor.due_us <= store.ledger.clock_us():
            backlog.touched |= BitMap.deserialize(cursor.waiting)
        else:
            waiting.append(Waiting(BitMap.deserialize(cursor.waiting), cursor.due_us))
    if run.summarizes_again and is_first:
        backlog.touched.add_range(0, view.tip.node_count)
    for stated, changed in backlog.linked.items():
        infer(run, stated, changed)
    digested = store.ledger.tip(cursor.tx).node_count

    def digest_worlds(worlds: list[tuple[Place, BitMap]]) -> None:
        writing = Writing(run)
        planners = [Summaries(run, world, digested) for world, _ in worlds]
        try:
            for world, touched in worlds:
                sweep(run, world, touched & view.tagged(Tag.KIND.of(Kind.FACT)))
            writing.write([planner.levels(touched) for planner, (_, touched) in zip(planners, worlds, strict=True)])
            run.finished.update(writing.commits)
        except Erased:
            if not store.erased_since(view.tip):
                raise
            waiting.extend(Waiting(touched, 0) for _, touched in worlds)
        waiting.extend(chain(writing.waiting, *(planner.waiting for planner in planners)))

    together = _WORLDS_TOGETHER if run.workers.are_remote else 1
    _each_world(run, "summarizing", by_world(store, view, backlog.touched), digest_worlds, together)
    run.count("merges_proposed", propose_merges(store, view, cursor.tx, run.commit))
    nodes = BitMap().union(*(each.nodes for each in waiting))
    return Cursor(
        view.tip.tx, nodes.serialize() if nodes else b"", min((each.due_us for each in waiting), default=None)
    )


def _each_world(
    run: Run, step: str, groups: dict[int, BitMap], work: Callable[[list[tuple[Place, BitMap]]], None], together: int
) -> None:
    """With a cluster, several worlds are under way at once. Their threads mostly wait, and take turns to commit."""
    store, done, total = run.store, 0, sum(map(len, groups.values()))
    numbers, size = list(groups), max(1, min(together, len(groups) // run.workers.lanes))
    parts = list(slices(numbers, size))

    def work_on(worlds: list[int]) -> int:
        run.check()
        work([(store.worlds.at(store.ledger, world), groups[world]) for world in worlds])
        return sum(len(groups[world]) for world in worlds)

    if run.workers.lanes == 1:
        for part in parts:
            run.progress(step, done := done + work_on(part), total)
        return
    with ThreadPoolExecutor(run.workers.lanes, "worlddb-consolidate") as threads:
        worlds, running = parts[::-1], set[Future[int]]()
        try:
            while worlds or running:
                while worlds and len(running) < run.workers.lanes:
                    running.add(threads.submit(work_on, worlds.pop()))
                with _idle():
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                run.progress(step, done := done + sum(future.result() for future in finished), total)
        except BaseException:
            run.stop.set()
            raise


@contextmanager
def _idle() -> Iterator[None]:
    """Or the threads that work for this call would keep pausing for it."""
    own = callers & {threading.get_ident()}
    callers.difference_update(own)
    try:
        yield
    finally:
        callers.update(own)
