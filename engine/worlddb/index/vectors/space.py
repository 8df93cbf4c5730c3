"""One vector space as of one commit: whose each row is, and all that is derived from the rows."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct
from pyroaring import BitMap

from worlddb.index.arrays import Array, Checked, Damaged, Ordinals, expand_ranges, to_ordinals
from worlddb.index.columns import Column, SavedColumn
from worlddb.index.vectors.ann import Ann, Method, SavedAnn
from worlddb.index.vectors.codes import FROM_ROWS, Codes, SavedCodes, save_codes
from worlddb.index.vectors.ledger_rows import LedgerRows, mapped
from worlddb_kernels import Kernels, Packed, Searched
from worlddb_kernels.routes import Needs
from worlddb_ledger import Reader, SealedVectors, SpaceRecord, read_rows


class SavedSpace(Struct, frozen=True):
    record: SpaceRecord
    spans: SavedColumn
    rows: int
    codes: SavedCodes | None
    anns: list[SavedAnn]
    purges: int


@dataclass(frozen=True)
class Space:
    """Never changes. A node's rows are either all in the ledger's segments, or all in the tail of `vectors`."""

    record: SpaceRecord
    # For each node, its first row and how many it has. A forgotten node has zeros.
    spans: Column
    vectors: Column
    # The rows of the nodes whose spans are saved. Only they have codes.
    saved_rows: int = 0
    codes: Codes | None = None
    anns: dict[Method, Ann] = field(default_factory=dict)
    purges: int = 0

    @classmethod
    def empty(cls, record: SpaceRecord) -> "Space":
        return cls(record, Column.over(Checked(np.empty((0, 2), np.uint32))), Column.over(LedgerRows(record)))

    @classmethod
    def load(cls, folder: Path, saved: SavedSpace, sealed: SealedVectors | None) -> "Space":
        spans = Column.load(folder, saved.spans, np.uint32)
        # A backup leaves out the rows of erased nodes, so its rows have other numbers.
        if saved.rows not in (sealed.boundary(len(spans)) if sealed else [0]):
            raise Damaged("The ledger does not have the vectors that the projections count.")
        vectors = Column.over(LedgerRows(saved.record, sealed, saved.rows))
        codes = Codes.load(folder, saved.codes) if saved.codes else None
        anns = {each.coverage.method: Ann(folder, each) for each in saved.anns}
        return cls(saved.record, spans, vectors, saved.rows, codes, anns, saved.purges)

    @property
    def saved(self) -> SavedSpace:
        codes, anns = self.codes.saved if self.codes else None, [each.saved for each in self.anns.values()]
        return SavedSpace(self.record, self.spans.stored, self.saved_rows, codes, anns, self.purges)

    @property
    def unsaved_rows(self) -> int:
        return max(len(self.spans.tail), len(self.vectors) - self.saved_rows)

    @property
    def identity(self) -> Hashable:
        """Changes with a rebuild, a purge or another model, and a copy of the rows must then start afresh."""
        return self.spans.stored.file, self.purges

    @cached_property
    def saved_vectors(self) -> Array:
        """Rows may be read once `vectors.sealed` has checked them."""
        return self.vectors.sealed.data[: self.saved_rows]

    @cached_property
    def files(self) -> Hashable:
        """Changes when the saved rows or their codes do, other than by growing, or when the lists do."""
        codes, lists = self.codes, self.anns.get("ivf")
        names = (column and column.file for column in (self.spans.saved, codes and codes.column.saved))
        return *names, lists and lists.saved.column.file

    def searched(self, needs: Needs) -> Searched:
        """The space as the search kernel takes it, with no more read in than a batch's routes need."""
        if (searched := self._searched.get(needs)) is None:
            rows, spans, codes, lists = self.vectors, self.spans, self.codes, self.anns.get("ivf")
            tail = rows.tail.reshape(len(rows.tail), rows.sealed.data.shape[1])
            checked = rows.sealed.checked if isinstance(rows.sealed, LedgerRows) else np.empty(0, np.uint8)
            searched = Searched(self.record.metric, rows.sealed.data, tail, spans.sealed.data, spans.tail, checked)
            if codes and needs >= Needs.CODES:
                searched.codebook, searched.codes = codes.codebook, codes.column.sealed.data
            if lists and needs >= Needs.CENTRES:
                searched.centres = lists.centres
            if codes and lists and needs >= Needs.SHARED:
                searched.shared = self._shared(codes.column, lists)
            self._searched[needs] = searched
        return searched

    @cached_property
    def _searched(self) -> dict[Needs, Searched]:
        return {}

    def _shared(self, codes: Column, lists: Ann) -> Packed:
        count = min(lists.coverage.nodes, self.spans.sealed_rows)

        def pack() -> Packed:
            spans = self.spans.take(nodes := self.spans.sealed.rows_in_use(count))
            return Packed(codes.sealed.whole(), spans, nodes, lists.of_rows(), lists.list_count)

        return lists.packed(codes.stored.file, count, pack)

    def count_saved(self, nodes: Ordinals) -> int:
        """How many of the sorted nodes have their spans in the file."""
        saved = self.spans.sealed_rows
        return len(nodes) if len(nodes) and nodes[-1] < saved else int(nodes.searchsorted(np.uint32(saved)))

    def check_rows_of(self, column: Checked, nodes: Ordinals) -> None:
        """Of a column that has a row for each passage. The nodes' spans are saved, and have been checked."""
        if column.is_whole or not len(nodes):
            return
        spans = self.spans.sealed.data
        if 2 * len(nodes) > nodes[-1] - nodes[0]:
            column.check_range(int(spans[nodes[0], 0]), int(spans[nodes[-1]].sum()))
        else:
            firsts, counts = spans.take(nodes, axis=0).T
            column.check_rows(expand_ranges(firsts, counts) if np.count_nonzero(counts - 1) else firsts)

    def scores(self, kernels: Kernels, nodes: Ordinals, query: Array) -> Array:
        """Return the score of each sorted node's nearest passage, or -inf if it has no vector."""
        vectors, spans, metric, count = self.vectors, self.spans, self.record.metric, self.count_saved(nodes)
        saved, recent = nodes[:count], nodes[count:]
        scores = np.full(len(nodes), -np.inf, np.float32)
        if count and self.saved_rows:
            spans.sealed.check_rows(saved)
            self.check_rows_of(vectors.sealed, saved)
            scores[:count] = kernels.scan(vectors.sealed.data, spans.sealed.data, saved, query, metric)
        if len(recent) and len(vectors) > self.saved_rows:
            own, places = spans.take(recent), np.arange(len(recent), dtype=np.uint32)
            cut = int(own[:, 0].searchsorted(np.uint32(vectors.sealed_rows)))
            if cut:
                vectors.sealed.check_range(int(own[0, 0]), int(own[cut - 1].sum()))
                scores[count:][:cut] = kernels.scan(vectors.sealed.data, own, places[:cut], query, metric)
            if cut < len(recent):
                own[cut:, 0] -= vectors.sealed_rows
                scores[count + cut :] = kernels.scan(vectors.tail, own, places[cut:], query, metric)
        return scores

    def columns(self) -> Iterator[Column]:
        """All that have a file in the index."""
        codes = [self.codes.column] if self.codes else []
        own = (self.spans, *codes, *(column for ann in self.anns.values() for column in ann.columns()))
        return (column for column in own if column.saved)

    def is_continued_by(self, later: "Space | None") -> bool:
        """Whether both are saved in one file, which a rebuild or another model replaces."""
        ours, theirs = self.spans.saved, later.spans.saved if later else None
        return ours is not None and theirs is not None and ours.file == theirs.file

    def rows_of(self, nodes: Ordinals) -> tuple[Array, Array]:
        """Return the rows of the sorted nodes, and how many each has."""
        firsts, counts = self.spans.take(nodes).T
        return expand_ranges(firsts, counts), counts

    def saved_rows_of(self, nodes: Ordinals) -> Array:
        return self.rows_of(nodes[nodes < self.spans.sealed_rows])[0]

    def standing(self, erased: BitMap, first: int = 0) -> tuple[Array, Ordinals]:
        """The saved rows of the nodes from `first` on that are not erased, and the node of each."""
        rows, counts = self.rows_of(nodes := to_ordinals(BitMap(range(first, self.spans.sealed_rows)) - erased))
        return rows, nodes.repeat(counts)

    def extended(self, reader: Reader, node_count: int, *, forgotten: bool = False) -> "Space":
        """With `forgotten`, all the nodes that it adds are."""
        first, vectors = len(self.spans), self.vectors
        if first >= node_count:
            return self
        rows = read_rows(reader, self.record, range(first, node_count))
        places = np.arange(len(vectors), len(vectors) + len(rows.unsealed) + 1)
        if rows.sealed is not None:
            held, end = rows.held_rows, rows.sealed_rows.stop
            if not rows.sealed_rows.start <= len(vectors) <= (held[0] if len(held) else end):
                raise Damaged("The ledger does not have the vectors that the projections count.")
            places = np.concatenate([held, places + (end - len(vectors))])
            vectors = mapped(self.record, vectors, rows.sealed, end)
        if forgotten:
            spans = self.spans.with_zeros(node_count - first)
        else:
            counts = np.bincount(rows.nodes - np.uint32(first), minlength=node_count - first)
            spans = self.spans.extended(np.stack([places[counts.cumsum() - counts], counts], axis=1))
        return replace(self, spans=spans, vectors=vectors.extended(rows.unsealed))

    def save(self, folder: Path, sealed: SealedVectors | None, erased: BitMap) -> "Space":
        """`sealed` has all the rows. Nothing is derived from those of the `erased` nodes."""
        count, codes = len(self.vectors), self.codes
        if sealed is None and count:
            raise Damaged("The ledger no longer has the vectors that the projections count.")
        vectors = self.vectors if sealed is None else mapped(self.record, self.vectors, sealed, count)
        space = replace(self, spans=self.spans.save(folder, "spans"), vectors=vectors, saved_rows=count)
        codes = None if codes is None or codes.is_outdated(count) else codes
        if count < FROM_ROWS or (codes is not None and len(codes.column) == count):
            return space
        rows, _ = space.standing(erased, self.spans.sealed_rows if codes else 0)
        return replace(space, codes=save_codes(codes, vectors.sealed, self.record.metric, rows, folder))

    def rebased(self, saved: "Space") -> "Space":
        """This space, on top of an earlier state of it that has since been saved."""
        vectors = self.vectors if self.vectors.sealed_rows > saved.saved_rows else self.vectors.rebased(saved.vectors)
        return replace(saved, spans=self.spans.rebased(saved.spans), vectors=vectors)

    def remapped(self, sealed: SealedVectors | None) -> "Space":
        """Let go of the segments that a purge has replaced."""
        rows, count = self.vectors.sealed, self.vectors.sealed_rows
        if sealed is None or not isinstance(rows, LedgerRows) or not rows.sealed or sealed.extends(rows.sealed):
            return self
        return replace(self, vectors=mapped(self.record, self.vectors, sealed, count))

    def purged(self, folder: Path, nodes: Ordinals) -> "Space":
        """Wipe from the files what was derived from the sorted nodes' vectors."""
        if not len(rows := self.saved_rows_of(nodes)):
            return self
        anns = {method: left for method, ann in self.anns.items() if (left := ann.without(folder, rows))}
        return replace(self, codes=self.codes and self.codes.without(folder, rows), anns=anns, purges=self.purges + 1)

    def forgetting(self, folder: Path, nodes: Ordinals) -> "Space":
        """Wipe the spans of the sorted nodes, which have been purged."""
        if not len(saved := nodes[: self.count_saved(nodes)]):
            return self
        return replace(self, spans=self.spans.overwritten(folder, saved), purges=self.purges + 1)
