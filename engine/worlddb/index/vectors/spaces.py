"""All the vector spaces of a view. The rest of the index knows nothing of vectors but these calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from pyroaring import BitMap

from worlddb.index.arrays import Ordinals
from worlddb.index.columns import Column
from worlddb.index.vectors.ann import Ann
from worlddb.index.vectors.space import SavedSpace, Space
from worlddb_ledger import DEFAULT_SPACE, Ledger, Reader, Unavailable, read_spaces, space_numbered, unpurged_nodes


@dataclass(frozen=True, slots=True)
class Spaces:
    """Never changes. A space is here once the length of its vectors is known."""

    by_name: dict[str, Space] = field(default_factory=dict)

    @classmethod
    def load(cls, ledger: Ledger, saved: Iterable[SavedSpace]) -> "Spaces":
        folder, sealed = ledger.folder.index, ledger.manifest.spaces
        return cls({each.record.name: Space.load(folder, each, sealed.get(each.record.number)) for each in saved})

    @property
    def default(self) -> Space | None:
        return self.by_name.get(DEFAULT_SPACE)

    def __iter__(self) -> Iterator[Space]:
        return iter(self.by_name.values())

    @property
    def saved(self) -> list[SavedSpace]:
        return [space.saved for space in self if space.spans.saved]

    @property
    def rows(self) -> int:
        return sum(len(space.vectors) for space in self)

    @property
    def unsaved_rows(self) -> int:
        return max((space.unsaved_rows for space in self), default=0)

    def columns(self) -> Iterator[Column]:
        """All that have a file in the index."""
        return (column for space in self for column in space.columns())

    def latest(self, space: Space) -> Space | None:
        """The later state of that space, unless a rebuild or another model has replaced it."""
        later = self.by_name.get(space.record.name)
        return later if space.is_continued_by(later) else None

    def extended(self, reader: Reader, generation: int, node_count: int, *, forgotten: bool = False) -> "Spaces":
        """`generation` is the number of the default space."""
        records = [each for each in read_spaces(reader).values() if each.dimensions and each.number != generation]
        if DEFAULT_SPACE not in self.by_name and (default := space_numbered(reader, generation)) and default.dimensions:
            records.append(default.named(DEFAULT_SPACE))
        new = {each.name: Space.empty(each) for each in records if each.name not in self.by_name}
        return self._of(
            space.extended(reader, node_count, forgotten=forgotten) for space in (self.by_name | new).values()
        )

    def save(self, ledger: Ledger, erased: BitMap) -> "Spaces":
        """The ledger seals its vectors first, since the index keeps no copy of them. Raises `OSError`."""
        # Before the mapping is taken: a node that is purged in between then has zeros there.
        nodes = erased | unpurged_nodes(ledger)
        try:
            sealed = (ledger.seal() if any(len(space.vectors.tail) for space in self) else ledger.manifest).spaces
        except Unavailable as error:
            raise OSError(None, str(error).rstrip(".")) from error
        return self._of(space.save(ledger.folder.index, sealed.get(space.record.number), nodes) for space in self)

    def rebased(self, saved: "Spaces") -> "Spaces":
        """These spaces, on top of an earlier state of them that has since been saved."""
        return Spaces(self.by_name | {name: self.by_name[name].rebased(each) for name, each in saved.by_name.items()})

    def purged(self, ledger: Ledger, nodes: Ordinals, forgotten: Ordinals) -> "Spaces":
        """After the ledger's purge: wipe in place all that was derived from the sorted nodes' vectors.

        Save next, and not meanwhile. Until then the manifest has the old checksums, so a crash leads to a rebuild.
        """
        folder = ledger.folder.index
        return self._of(space.purged(folder, nodes).forgetting(folder, forgotten) for space in self.remapped(ledger))

    def remapped(self, ledger: Ledger) -> "Spaces":
        """Let go of the segments that a purge has deleted, which would stay on the disk. Itself if there are none."""
        sealed = ledger.manifest.spaces
        spaces = [space.remapped(sealed.get(space.record.number)) for space in self]
        return self if all(new is old for new, old in zip(spaces, self, strict=True)) else self._of(spaces)

    def with_ann(self, name: str, ann: Ann) -> "Spaces":
        space = self.by_name[name]
        return Spaces(self.by_name | {name: replace(space, anns=space.anns | {ann.coverage.method: ann})})

    def keeping_anns(self, earlier: "Spaces") -> "Spaces":
        """An index that has been read in already is not read again."""
        kept = {ann.saved.column.file: ann for space in earlier for ann in space.anns.values()}

        def either(ann: Ann) -> Ann:
            return old if (old := kept.get(ann.saved.column.file)) and old.saved == ann.saved else ann

        return self._of(replace(each, anns={name: either(ann) for name, ann in each.anns.items()}) for each in self)

    @staticmethod
    def _of(spaces: Iterable[Space]) -> "Spaces":
        return Spaces({space.record.name: space for space in spaces})
