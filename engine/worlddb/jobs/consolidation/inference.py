"""Brings the inferred edges up to the stated ones."""

from functools import partial

from pyroaring import BitMap

from worlddb.jobs.consolidation.run import Run
from worlddb.write.graph.inferred_edges import STEPS_MAX, Inference
from worlddb.write.graph.programs import link, unlink
from worlddb.write.writer import Writer
from worlddb_ledger import Draft, Link, slices, yield_gil

# Other writers wait for one commit at a time.
_SOURCES_PER_COMMIT = 32


def infer(run: Run, stated: Link, changed: BitMap) -> None:
    """`changed` has the sources of the stated edges that were linked or unlinked."""
    sources = BitMap()

    def gather(nodes: BitMap, draft: Draft) -> int:
        sources.update(Inference(Writer(run.store, draft, ()), stated).leading_to(nodes, STEPS_MAX - 1))
        return 0

    for some in slices(changed, _SOURCES_PER_COMMIT):
        run.commit(partial(gather, some))
    for some in slices(sources, _SOURCES_PER_COMMIT):
        run.count("edges_inferred", run.commit(partial(_settle, run, stated, some)))


def _settle(run: Run, stated: Link, sources: BitMap, draft: Draft) -> int:
    writer, added = Writer(run.store, draft, ()), 0
    inference = Inference(writer, stated)
    for source in sources:
        yield_gil()
        stored, following = inference.stored(source), inference.following(source)
        for target in sorted(stored - following):
            unlink(writer, source, inference.inferred, target)
        added += sum(link(writer, source, inference.inferred, target) for target in sorted(following - stored))
    return added
