"""Extends a view with later commits. Live indexing, opening and rebuilding all go through here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.fields import FIELD_KEY, metadata_keys
from worlddb.index.postings import Table
from worlddb.index.segments import Segment, merge_small
from worlddb.index.tags import Tag, name_hash
from worlddb.index.view import TRAITS, Role, View
from worlddb.text.words import count_terms, terms
from worlddb_ledger.moments import BEGINNING
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Content, Kind, NodeEntry, Tip
from worlddb_ledger.vectors import read_embedder, row_bytes, unpack_attachments
from worlddb_ledger.worlds import Worlds

_CHUNK_NODES = 4096
_ROLES = {role.name.lower(): role for role in Role}
_ERASED = Content("", "")


class Projector:
    def __init__(self, reader: Reader, worlds: Worlds) -> None:
        self._reader, self._worlds = reader, worlds

    def extend(self, view: View, tip: Tip, fixed_segments: int = 0) -> View:
        """Return the view at `tip`. Saved segments, and the first `fixed_segments`, are not merged."""
        columns, segments = view.columns, list(view.segments)
        fixed = max(fixed_segments, sum(segment.saved is not None for segment in segments))
        for first in range(view.tip.node_count, tip.node_count, _CHUNK_NODES):
            numbers = range(first, min(first + _CHUNK_NODES, tip.node_count))
            segment, rows = self._project_nodes(numbers)
            rows |= self._project_vectors(numbers, len(columns["vectors"]))
            columns = columns | {name: columns[name].extended(more) for name, more in rows.items()}
            segments[fixed:] = merge_small([*segments[fixed:], segment])
        return replace(view, tip=tip, columns=columns, segments=tuple(segments))

    def _project_nodes(self, numbers: range) -> tuple[Segment, dict[str, Array]]:
        texts, traits, times = [], [], []
        tags: list[int] = []
        tag_docs: list[int] = []
        fields: list[bytes] = []
        field_docs: list[int] = []
        for number, stored in zip(numbers, self._reader.nodes(numbers), strict=True):
            entry = stored.entry
            content = _ERASED if stored.body is None or entry.kind <= Kind.SESSION else stored.content()
            texts.append(f"{content.speaker} {content.text}" if content.speaker else content.text)
            speaker = name_hash(content.speaker) if content.speaker else 0
            traits.append((speaker, entry.home or 0, entry.kind, _ROLES.get(content.role or "", Role.OTHER)))
            times.append(BEGINNING if entry.at is None else entry.at)
            if stored.body is not None:
                tags += self._tags(entry, content)
                tag_docs += [number] * (len(tags) - len(tag_docs))
            if content.metadata:
                fields += metadata_keys(content.metadata)
                field_docs += [number] * (len(fields) - len(field_docs))
        hashes, docs, counts, lengths = count_terms(texts)
        segment = Segment(
            numbers.start,
            numbers.stop,
            Table.of_sorted(hashes, docs + np.uint32(numbers.start), counts),
            Table.of(np.array(tags, np.uint64), np.array(tag_docs, np.uint32)),
            Table.of(np.array(fields, FIELD_KEY), np.array(field_docs, np.uint32)),
        )
        return segment, {"traits": np.array(traits, TRAITS), "times": np.array(times, np.int64), "lengths": lengths}

    def _tags(self, entry: NodeEntry, content: Content) -> Iterator[int]:
        yield Tag.KIND.of(entry.kind)
        if entry.home is not None:
            belonging = Tag.INNER_WORLD if entry.kind <= Kind.SESSION else Tag.MEMBER
            yield from map(belonging.of, self._worlds.at(self._reader, entry.home).lineage)
        if content is not _ERASED:
            yield from _name_tags(content.type, content.session, content.speaker)

    def _project_vectors(self, numbers: range, first_row: int) -> dict[str, Array]:
        spans = np.full((len(numbers), 2), (first_row, 0), np.uint32)
        embedder = read_embedder(self._reader)
        if embedder is None or embedder.dimensions is None:
            return {"spans": spans}
        attachments = [each or b"" for each in self._reader.vectors(embedder.generation, numbers)]
        counts = np.fromiter(map(len, attachments), np.uint32) // row_bytes(embedder.dimensions)
        spans[:, 0] += counts.cumsum(dtype=np.uint32) - counts
        spans[:, 1] = counts
        passages, vectors = unpack_attachments(b"".join(attachments), embedder.dimensions)
        return {"spans": spans, "passages": passages, "vectors": unit_rows(vectors)}


def unit_rows(vectors: Array) -> Array:
    unit: Array = vectors / np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return unit


@lru_cache(maxsize=4096)
def _name_tags(type_name: str, session: str | None, speaker: str | None) -> tuple[int, ...]:
    tags = {Tag.TYPE.named(type_name), *map(Tag.SPEAKER_TERM.named, terms(speaker or ""))}
    if session is not None:
        tags.add(Tag.SESSION.named(session))
    return tuple(tags)
