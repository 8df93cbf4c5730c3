"""Plans one world's summaries, level by level: first its sessions, loose events and facts, and then those summaries."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.jobs.consolidation.backlog import by_home
from worlddb.jobs.consolidation.batches import Job
from worlddb.jobs.consolidation.run import Run
from worlddb.models.objects import name_of
from worlddb.read.facts.authority import Authority
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb_ledger import FactEntry, Kind, Link, Place, sharing_gil, slices

SOURCES_MAX = 64

# New summaries stand beside the one above them until taking them in would reread no more than this many for each.
_REREAD_MAX = 8
_TOUCHED_PER_SUMMARY = 4


class Waiting(NamedTuple):
    """Sources that were too young, or whose summary failed or was dropped, and when to look at them again."""

    nodes: BitMap
    due_us: int


class Summaries:
    def __init__(self, run: Run, world: Place, digested: int) -> None:
        """`digested` counts the nodes that the cursor has passed."""
        self._run, self._store, self._world, self._digested = run, run.store, world, digested
        self._author = name_of(run.workers.models.summarizer)
        self.waiting: list[Waiting] = []
        self._look()

    def levels(self, touched: BitMap) -> Iterator[list[Job]]:
        """Each level must be written before the next is asked for. The work follows the news, not the world's size."""
        view = self._reading.view
        facts = self._beside(touched & view.tagged(Tag.KIND.of(Kind.FACT)))
        # Named values are a program's state, such as checkpoints, and may have an expiry that a summary would outlive.
        fresh = touched & view.tagged(Tag.KIND.of(Kind.EVENT))
        for level in count(1):
            self._run.check()
            jobs = [*self._plan(level, fresh, False), *self._plan(level, facts if level == 1 else BitMap(), True)]
            before = self._level(level)
            yield jobs
            self._look()
            if not (made := self._level(level)):
                return
            fresh = (made - before) | (made & touched) | BitMap(old for job in jobs for old in job.replaces)

    def _look(self) -> None:
        self._reading = Reading(self._store.snapshot(), Filter(self._world.path))
        self._authority = Authority(self._reading)

    def _level(self, level: int) -> BitMap:
        """The world's own summaries of that level, standing or not."""
        return self._reading.view.tagged(Tag.SUMMARY_OF.of(self._world.number << 8 | level))

    def _standing(self, nodes: BitMap) -> BitMap:
        return (nodes & self._reading.scope.members) - self._reading.withdrawn.hidden

    def _beside(self, facts: BitMap) -> BitMap:
        """A fact may end others on its timeline, or by going bring one back. A read checks those that this misses."""
        view, found = self._reading.view, facts.copy()
        entries = (stored.entry for stored in sharing_gil(self._store.ledger.each_node(facts)))
        for timeline in BitMap(entry.timeline for entry in entries if isinstance(entry, FactEntry)):
            found |= view.tagged(Tag.TIMELINE.of(timeline))[-SOURCES_MAX:]
        return found

    def _plan(self, level: int, touched: BitMap, of_facts: bool) -> Iterator[Job]:
        if not touched:
            return
        above = self._standing(self._level(level))
        if level > 1:
            touched = touched | BitMap(self._level(level - 1).iter_equal_or_larger(self._newest(above)))
        stale, loose = self._uncovered(touched, above)
        loose = self._standing(loose)
        if of_facts:
            loose = BitMap(filter(self._authority.holds, sharing_gil(loose)))
        if level > 1 and len(self._standing(self._level(level - 1))) < 2:
            loose = BitMap()
        homes = by_home(self._reading.view, loose) if level == 1 else {self._world.number: loose}
        is_any_good = len(above) > len(stale)
        for home, nodes in sorted(homes.items()):
            if (
                nodes
                and is_any_good
                and (last := self._with_room(home, 0 if of_facts else level, above, stale, len(nodes)))
            ):
                if level > 1 and not stale and len(last[1]) > len(nodes) * _REREAD_MAX:
                    return
                if self._is_good(last[0]):
                    stale[last[0]], nodes = last[1], nodes | last[1]
            owners = {min(kept): old for old, sources in stale.items() if (kept := sources & nodes)} if stale else {}
            for sources in map(list, slices(nodes, SOURCES_MAX)):
                replaces = [owners[source] for source in sources if source in owners]
                for old in replaces:
                    del stale[old]
                if level > 1 or self._is_due(sources):
                    yield Job(self._world.path, level, home, of_facts, sources, replaces)
        if stale:
            yield Job(self._world.path, level, self._world.number, of_facts, [], sorted(stale))

    def _newest(self, above: BitMap) -> int:
        """Those left to stand beside come after this one. What a run that was cut short wrote does not count."""
        count = above.range_cardinality(0, self._digested)
        return above[count - 1] if count else 0

    def _uncovered(self, touched: BitMap, above: BitMap) -> tuple[dict[int, BitMap], BitMap]:
        """Return the stale summaries of the nodes, each with its sources, and all that then has no summary."""
        graph, covered, stale = self._reading.graph, BitMap(), dict[int, BitMap]()
        # Where most was touched, it is less work to go through the summaries than to look for them.
        loose = (node for node in sharing_gil(touched) if node not in covered)
        found = (each for node in loose for each in graph.sources(node, Link.DERIVED_FROM) if each in above)
        for summary in sharing_gil(above) if _TOUCHED_PER_SUMMARY * len(above) <= len(touched) else found:
            if (sources := BitMap(graph.targets(summary, Link.DERIVED_FROM))).intersect(touched):
                covered |= sources
                if not self._is_good(summary):
                    stale[summary] = sources
        return stale, BitMap.union(touched - covered, *stale.values())

    def _is_good(self, summary: int) -> bool:
        if self._run.summarizes_again and self._store.ledger.node(summary).content().metadata["by"] != self._author:
            return False
        return self._authority.holds(summary)

    def _with_room(
        self, home: int, slot: int, above: BitMap, stale: dict[int, BitMap], wanted: int
    ) -> tuple[int, BitMap] | None:
        """The newest summary of the same sort, if the new sources fit in it, so that small ones do not pile up."""
        alike = above and self._reading.view.tagged(Tag.SUMMARY_IN.of(home << 8 | slot)) & above
        if not alike or alike.max() in stale:
            return None
        sources = BitMap(self._reading.graph.targets(alike.max(), Link.DERIVED_FROM))
        return (alike.max(), sources) if len(sources) + wanted <= SOURCES_MAX else None

    def _is_due(self, sources: list[int]) -> bool:
        """A source is as old as its date or, with none, its arrival."""
        if (age_us := self._run.age_us) is None:
            return True
        due_us = max(stored.start for stored in self._store.ledger.nodes(sources)) + age_us
        if due_us > self._store.ledger.clock_us():
            self.waiting.append(Waiting(BitMap(sources), due_us))
        return due_us <= self._store.ledger.clock_us()
