"""Brings the inferred edges up to the stated ones."""

from functools import partial

from pyroaring import BitMap

from worlddb.jobs.consolidation.run import Run
from worlddb.write.graph.inferred_edges import STEPS_MAX, Closure
from worlddb.write.graph.programs import link, unlink
from worlddb.write.writer import Writer
from worlddb_ledger import Draft, Link, yield_gil

# Other writers wait for one commit at a time.
_SOURCES_A_COMMIT = 32


def infer(run: Run, stated: Link, changed: BitMap) -> None:
    """`changed` has the sources of the stated edges that were linked or unlinked."""
    sources = BitMap()

    def gather(nodes: BitMap, draft: Draft) -> int:
        sources.update(_closure(run, draft, stated)[1].leading_to(nodes, STEPS_MAX - 1))
        return 0

    for first in range(0, len(changed), _SOURCES_A_COMMIT):
        run.commit(partial(gather, changed[first : first + _SOURCES_A_COMMIT]))
    for first in range(0, len(sources), _SOURCES_A_COMMIT):
        run.count(
            "edges_inferred", run.commit(partial(_settle, run, stated, sources[first : first + _SOURCES_A_COMMIT]))
        )


def _closure(run: Run, draft: Draft, stated: Link) -> tuple[Writer, Closure]:
    writer = Writer(run.store, draft, ())
    return writer, Closure(writer, stated)


def _settle(run: Run, stated: Link, sources: BitMap, draft: Draft) -> int:
    (writer, closure), added = _closure(run, draft, stated), 0
    for source in sources:
        yield_gil()
        stored, following = closure.stored(source), closure.following(source)
        for target in sorted(stored - following):
            unlink(writer, source, closure.inferred, target)
        added += sum(link(writer, source, closure.inferred, target) for target in sorted(following - stored))
    return added
