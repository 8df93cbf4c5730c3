"""Stores a stream of batches, a commit for each few thousand rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from worlddb.importers.records import Settings
from worlddb.inputs.values import as_path
from worlddb.read.select.rows import Rows
from worlddb.requests import (
    AddGroups,
    CheckKeys,
    Claim,
    Count,
    DefineSpace,
    EnsureEntity,
    Event,
    Filter,
    Group,
    ListRows,
    Path,
    Put,
    Request,
    Run,
)
from worlddb.results import Imported, Receipt
from worlddb.tables import cells
from worlddb.tables.keys import Keys
from worlddb.tables.layout import Layout, find_layout
from worlddb.tables.links import Links
from worlddb.tables.rows import BadCell, Columns, Parsed
from worlddb.tables.schema import VECTOR_INFO, VectorInfo
from worlddb_ledger import DEFAULT_SPACE, Error, InvalidInput, NotFound, OnProgress, Rejected, no_progress

COMMIT_ROWS = 8_192
# Well below what a server takes in one call.
_COMMIT_BYTES = 16 << 20
# Embedding takes far longer than storing, so this keeps a commit to seconds.
_EMBEDDED_ROWS = 512
_BAD_NAMED = 1_000
_OF_VECTORS = re.compile(r"Row 0 of vectors(?:\['(.+?)'\])?")


class Piece(NamedTuple):
    """Consecutive rows of a table, and the file that they are from if it has several."""

    batch: Any
    first: int
    file: str = ""

    def place(self) -> str:
        rows = f"Row {self.first:,}" + (f" to {self.first + len(self.batch) - 1:,}" if len(self.batch) > 1 else "")
        return f"{rows} of {self.file}" if self.file else rows

    def halves(self) -> tuple["Piece", "Piece"]:
        half = len(self.batch) // 2
        return self._replace(batch=self.batch[:half]), Piece(self.batch[half:], self.first + half, self.file)


class Loader:
    """What fails is tried again in halves, which finds the bad row at no cost to the good ones."""

    def __init__(
        self, columns: dict[str, str], settings: Settings, progress: OnProgress | None, *, is_file: bool
    ) -> None:
        self._is_file = is_file
        self._columns, self._settings, self._progress = columns, settings, progress or no_progress
        self._keys, self._reasons, self._bad = Keys(), Counter[str](), list[str]()
        self._added = self._duplicates = 0
        self._lengths: dict[str, int] = {}
        self._links = Links()
        # Whether any row brings a vector for the default space, and the model that the table says made those.
        self.has_vectors = False
        self.embedder: str | None = None

    def check(self, pieces: Iterable[Piece], total: int) -> None:
        """Raise on the first row that no store would take."""
        done, cited = 0, set[str]()
        self._links.cited = cited
        for piece, layout in self._cut(pieces):
            for _, parsed in self._read(piece, layout, is_final=False):
                self.has_vectors |= DEFAULT_SPACE in parsed.vectors and bool(parsed.vectors[DEFAULT_SPACE][1].any())
                if layout.is_own:
                    cited.update(id for item in parsed.items if isinstance(item, Claim) for id in item.sources)
            self.embedder = _vector_info(piece.batch.schema).embedder
            self._progress("checking", done := done + len(piece.batch), total)

    def store(self, run: Run, world: Path, pieces: Iterable[Piece], total: int | None) -> Imported:
        self._run, self._world = run, world
        count = Count(Filter(world, type="entity", include_superseded=True))
        before, done = run(count), 0
        # Refused at once if the caller cannot write, where a batch would be taken for one with a bad row.
        run(AddGroups(world, []))
        target: Rows = run(ListRows(Filter(world, type="entity"), 1, with_vectors=True))
        self._lengths = {space.name: space.dimensions for space in target.spaces if space.dimensions}
        try:
            for piece, layout in self._cut(pieces, target.embedder):
                self._layout = layout
                if not done:
                    self._define_spaces(_vector_info(piece.batch.schema), layout, target.embedder is not None)
                for part, parsed in self._read(piece, layout, is_final=True):
                    self._keys.fill(parsed)
                    self._store(part, parsed)
                done += len(piece.batch)
                self._progress("storing", done, max(total or 0, done))
        except Error as error:
            if not (stored := self._added + self._duplicates):
                raise
            kind = InvalidInput if isinstance(error, InvalidInput) else type(error)
            raise kind(f"{error} Rows stored so far: {stored:,}. Run it again for the rest.") from error
        reasons = dict(+self._reasons)
        return Imported(self._added, self._duplicates, self._reasons.total(), reasons, self._bad, run(count) - before)

    def _cut(self, pieces: Iterable[Piece], embedder: str | None = None) -> Iterator[tuple[Piece, Layout]]:
        schema = None
        for piece in pieces:
            if schema is None or not schema.equals(piece.batch.schema, check_metadata=True):
                schema = piece.batch.schema
                layout = find_layout(schema, self._columns, self._settings.predicate, self._is_file)
                if embedder is not None and _vector_info(schema).embedder not in (None, embedder):
                    # Another model's vectors mean nothing to this one, which embeds the texts instead.
                    layout = layout._replace(spaces={k: v for k, v in layout.spaces.items() if k != DEFAULT_SPACE})
            given = piece.batch.column(layout.spaces[DEFAULT_SPACE]) if DEFAULT_SPACE in layout.spaces else None
            most = _EMBEDDED_ROWS if embedder is not None and (given is None or given.null_count) else COMMIT_ROWS
            for start in range(0, len(piece.batch), most):
                for part in _within_bytes(Piece(piece.batch.slice(start, most), piece.first + start, piece.file)):
                    yield part, layout

    def _read(self, piece: Piece, layout: Layout, is_final: bool) -> Iterator[tuple[Piece, Parsed]]:
        return (each for reading in layout.readings() for each in self._parsed(piece, reading, is_final))

    def _parsed(self, piece: Piece, layout: Layout, is_final: bool) -> Iterator[tuple[Piece, Parsed]]:
        try:
            parsed = Columns(piece.batch, layout, self._settings).parse()
            self._check_lengths(parsed, layout)
        except InvalidInput as error:
            if isinstance(error, BadCell) and not error.is_of_one_row and len(piece.batch) == 1:
                raise InvalidInput(f"{piece.place()}, {error}") from None
            if len(piece.batch) == 1:
                self._skip(
                    InvalidInput(f"{piece.place()}{',' if isinstance(error, BadCell) else ':'} {error}"), is_final
                )
                return
            # All of them, before any is stored: a small table with a bad row then adds nothing.
            yield from [each for half in piece.halves() for each in self._parsed(half, layout, is_final)]
        else:
            yield piece, parsed

    def _check_lengths(self, parsed: Parsed, layout: Layout) -> None:
        for space, (matrix, _) in parsed.vectors.items():
            if len(matrix) and (length := self._lengths.setdefault(space, matrix.shape[1])) != matrix.shape[1]:
                fault = f"The vector has {matrix.shape[1]} dimensions, and the others of its space have {length}."
                raise BadCell(layout.spaces[space], InvalidInput(f"{fault} Use one model, or name another space."))

    def _skip(self, error: Error, is_final: bool = True) -> None:
        if not self._settings.skip_bad:
            raise error from None
        if is_final:
            self._reasons["bad"] += 1
            self._bad += [str(error)][: _BAD_NAMED - len(self._bad)]

    def _define_spaces(self, info: VectorInfo, layout: Layout, has_model: bool) -> None:
        for space in info.spaces:
            is_settled = space.name in self._lengths or (has_model and space.name == DEFAULT_SPACE)
            if space.name in layout.spaces and not is_settled and (space.metric, space.dtype) != ("cosine", "float32"):
                self._run(DefineSpace(space.name, space.metric, space.dtype, space.dimensions))

    def _store(self, piece: Piece, parsed: Parsed) -> None:
        items = parsed.items
        self._reasons.update([item for item in items if type(item) is str])
        events, claims = ([row for row, item in enumerate(items) if type(item) is kind] for kind in (Event, Claim))
        self._commit(piece, parsed, events)
        if not parsed.ids:
            return self._commit(piece, parsed, claims)
        for row, item in enumerate(items):
            if isinstance(item, EnsureEntity | Put):
                self._restore(parsed, row, replace(item, world=self._path(parsed.worlds[row])))
        # A fact may cite another, whose id here is known only once that is stored.
        waiting, ids = list[int](), set[str | None]()
        for row in claims:
            if not ids.isdisjoint(getattr(items[row], "sources", ())):
                self._commit(piece, parsed, waiting)
                waiting, ids = [], set()
            items[row] = self._links.relinked(self._run, self._path(parsed.worlds[row]), parsed, row)
            waiting.append(row)
            ids.add(parsed.ids[row])
        return self._commit(piece, parsed, waiting)

    def _commit(self, piece: Piece, parsed: Parsed, rows: list[int]) -> None:
        if not rows:
            return
        order, groups = self._grouped(parsed, rows)
        try:
            receipt = self._counted(AddGroups(self._world, groups), len(rows))
        except (InvalidInput, Rejected, NotFound) as error:
            if len(rows) > 1:
                self._commit(piece, parsed, rows[: len(rows) // 2])
                self._commit(piece, parsed, rows[len(rows) // 2 :])
                return
            if isinstance(error, Rejected) and not self._is_key_reused(groups[0]):
                # A limit or a permission, which is no fault of the row.
                raise
            place = Piece(piece.batch[:1], piece.first + rows[0], piece.file).place()
            fault, fields = str(error), self._layout.fields
            column = fields.get("key") if isinstance(error, Rejected) else None
            if row_of := _OF_VECTORS.match(fault):
                fault, column = (
                    "The vector" + fault[row_of.end() :],
                    self._layout.spaces.get(row_of[1] or DEFAULT_SPACE),
                )
            self._skip(type(error)(f"{place}, column {column!r}: {fault}" if column else f"{place}: {fault}"))
        else:
            self._links.note(parsed, order, receipt.ids)

    def _grouped(self, parsed: Parsed, rows: list[int]) -> tuple[list[int], list[Group]]:
        """A group is one world's consecutive rows that have vectors in the same spaces."""
        by_world: dict[Path, list[int]] = {}
        for row in rows:
            by_world.setdefault(parsed.worlds[row], []).append(row)
        has_events = isinstance(parsed.items[rows[0]], Event)
        spaces = {name: each for name, each in parsed.vectors.items() if has_events and len(each[0])}
        places = {name: is_given.cumsum() - 1 for name, (_, is_given) in spaces.items()}
        patterns = np.zeros(len(parsed.items), np.int64)
        for bit, (_, is_given) in enumerate(spaces.values()):
            patterns |= is_given.astype(np.int64) << bit
        order, groups, pattern_of = list[int](), list[Group](), patterns.tolist().__getitem__
        for world, own in by_world.items():
            for _, run in groupby(own, pattern_of):
                order += (some := list(run))
                items: list[Any] = list(map(parsed.items.__getitem__, some))
                vectors = {
                    name: matrix if len(some) == len(matrix) else matrix[places[name][some]]
                    for name, (matrix, is_given) in spaces.items()
                    if is_given[some[0]]
                }
                path = self._path(world)
                groups.append(Group(path, items, [], vectors or None) if has_events else Group(path, [], items))
        return order, groups

    def _path(self, inside: Path) -> Path:
        return as_path(self._world + inside)

    def _counted(self, request: Request, items: int) -> Receipt:
        receipt: Receipt = self._run(request)
        self._added += items - receipt.duplicates - receipt.skipped
        self._duplicates += receipt.duplicates
        self._reasons["erased"] += receipt.skipped
        return receipt

    def _is_key_reused(self, group: Group) -> bool:
        try:
            self._run(CheckKeys(group.world, group.events, group.claims))
        except Rejected:
            return True
        return False

    def _restore(self, parsed: Parsed, row: int, request: EnsureEntity | Put) -> None:
        if isinstance(request, Put):
            self._links.note(parsed, [row], self._counted(request, 1).ids)
        else:
            self._links.note_entity(parsed, row, self._run(request))


def _within_bytes(piece: Piece, before: int | None = None) -> Iterator[Piece]:
    size = sum(map(cells.size_bytes, piece.batch.columns))
    # Some layouts count a buffer that all their rows share, which no cut makes smaller.
    if size <= _COMMIT_BYTES or len(piece.batch) == 1 or size == before:
        yield piece
    else:
        for half in piece.halves():
            yield from _within_bytes(half, size)


def _vector_info(schema: Any) -> VectorInfo:
    try:
        return msgspec.json.decode((schema.metadata or {}).get(VECTOR_INFO, b"{}"), type=VectorInfo)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"The table's note on its vectors is damaged ({error}). Export it again.") from None
