"""Finds the earlier versions of a memory: the wordings that it amends, or what was put under its name before."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

from worlddb.write.writer import Writer
from worlddb_ledger import BEGINNING, Commit, EndEntry, Kind, Link, Stored, closure, could_correct


class Versions:
    """A `supersedes` edge that a caller linked joins two memories, and makes neither a version of the other."""

    def __init__(self, writer: Writer) -> None:
        self._draft, self._graph, self._view = writer.draft, writer.graph, writer.store.index.view
        self._amendments: dict[int, set[tuple[int | None, int]]] = {}

    def earlier(self, number: int, stored: Stored) -> list[int]:
        """Without one that has come back, since what replaced it was retracted."""
        if stored.entry.kind is Kind.DOCUMENT:
            versions: Iterator[int] = takewhile(number.__gt__, self._draft.group(stored.groups[0]))
        else:
            versions = closure([number], lambda each: (other for other in self._beside(each) if other < number))
        return [each for each in versions if each != number and self._is_replaced(each)]

    def amended_by(self, number: int) -> Iterator[int]:
        """Itself, and the line of wordings that led to it."""
        return closure([number], self._amended)

    def _beside(self, number: int) -> list[int]:
        later = self._graph.sources(number, Link.SUPERSEDES, past=True)
        return [*self._amended(number), *(each for each in later if self._amends(each, number))]

    def _amended(self, number: int) -> list[int]:
        return [old for old in self._graph.targets(number, Link.SUPERSEDES, past=True) if self._amends(number, old)]

    def _amends(self, new: int, old: int) -> bool:
        draft, stored = self._draft, self._draft.node(new)
        if new < old or not could_correct(stored, draft.node(old)):
            return False
        if stored.entry.kind is Kind.FACT:
            return draft.is_retracted(old)
        if stored.tx <= self._view.tip.tx:
            return (new, old) in self._projected
        if stored.tx not in self._amendments:
            commit = Commit(draft.tx, 0, draft.entries) if stored.tx == draft.tx else draft.commit(stored.tx)
            ends = (entry for entry in commit.decode_entries() if isinstance(entry, EndEntry))
            self._amendments[stored.tx] = {(end.by, end.node) for end in ends if end.at == BEGINNING}
        return (new, old) in self._amendments[stored.tx]

    @cached_property
    def _projected(self) -> set[tuple[int, int]]:
        """From the projections, since an old commit may have been pruned."""
        endings = self._view.columns["endings"].whole()
        ends = endings[endings["at"] == BEGINNING]
        return set(zip(ends["by"].tolist(), ends["node"].tolist(), strict=True))

    def _is_replaced(self, number: int) -> bool:
        return self._draft.is_retracted(number) or next(self._graph.sources(number, Link.SUPERSEDES), None) is not None
