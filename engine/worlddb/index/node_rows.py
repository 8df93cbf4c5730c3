"""Projects a run of nodes, a column at a time: their postings, and their rows in the columns that have one for each."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from worlddb.index.arrays import Array, Checked, expand_ranges
from worlddb.index.fields import FIELD_KEY, metadata_keys
from worlddb.index.postings import Table
from worlddb.index.segments import Segment
from worlddb.index.tagging import Tagger
from worlddb.index.times import start_tags
from worlddb.index.traits import likeness_of, traits_of
from worlddb.index.view import FACT
from worlddb.text.term_counts import count_terms
from worlddb_ledger import (
    BEGINNING,
    FOREVER,
    LIGHT,
    MEMORIES,
    Content,
    FactEntry,
    Kind,
    Reader,
    Stored,
    Worlds,
    sharing_gil,
)

H = TypeVar("H", bound=Hashable)

_NOTHING = Content("", "")
# Below this, sorting wide keys as they are is quicker than numbering them first.
_NUMBERED_FROM_KEYS = 64


def project_nodes(
    reader: Reader, worlds: Worlds, first: int, nodes: Sequence[Stored], contents: Sequence[Content | None]
) -> tuple[Segment, dict[str, Array]]:
    numbers = np.arange(first, first + len(nodes), dtype=np.uint32)
    entries = [stored.entry for stored in nodes]
    # Only a memory's text and metadata are searched.
    said = [
        each if each and entry.kind in MEMORIES else _NOTHING for entry, each in zip(entries, contents, strict=True)
    ]
    times = np.array([BEGINNING if entry.at is None else entry.at for entry in entries], np.int64)
    starts = np.where(times == BEGINNING, [stored.recorded_at for stored in nodes], times)
    words = count_terms(searched_texts(said))

    tagger = Tagger(reader, worlds)
    distinct, alike = _numbered(map(likeness_of, entries, sharing_gil(contents, LIGHT)))
    shared = [tagger.shared_tags(likeness) for likeness in distinct]
    sizes = np.array(list(map(len, shared)))
    tags = np.fromiter(chain.from_iterable(shared), np.uint64)[
        expand_ranges((sizes.cumsum() - sizes)[alike], sizes[alike])
    ]
    own = [
        (tag, first + place)
        for place, content in enumerate(contents)
        if entries[place].kind is not Kind.EVENT and content is not None
        for tag in tagger.own_tags(nodes[place], content)
    ]
    own_tags, own_nodes = np.array(own, np.uint64).reshape(-1, 2).T
    tags = np.concatenate([tags, own_tags, start_tags(starts)])
    tagged = np.concatenate([numbers.repeat(sizes[alike]), own_nodes.astype(np.uint32), numbers])

    segment = Segment(
        first,
        first + len(nodes),
        Table(*map(Checked, (words.hashes, words.offsets, words.docs + np.uint32(first), words.counts))),
        Table.of(tags, tagged),
        _fields(numbers, said),
    )
    traits = traits_of(distinct, alike, said)
    facts = np.zeros(len(nodes), FACT)
    for place, entry in enumerate(entries):
        if isinstance(entry, FactEntry):
            facts[place] = entry.timeline, entry.value, FOREVER if entry.valid_to is None else entry.valid_to
    rows = {"traits": traits, "times": times, "starts": starts, "lengths": words.lengths, "facts": facts}
    return segment, rows | {"sizes": np.array([len(stored.body or b"") for stored in nodes], np.uint32)}


def searched_texts(contents: Iterable[Content]) -> list[str]:
    return [f"{each.speaker} {each.text}" if each.speaker else each.text for each in contents]


def _fields(numbers: Array, contents: Sequence[Content]) -> Table:
    keys, counts = list[bytes](), list[int]()
    for content in sharing_gil(contents, LIGHT):
        keys += (own := metadata_keys(content.metadata) if content.metadata else ())
        counts.append(len(own))
    docs = numbers.repeat(counts)
    if len(docs) < _NUMBERED_FROM_KEYS:
        return Table.of(np.array(keys, FIELD_KEY), docs)
    distinct, which = _numbered(keys)
    ordered, ranks = np.unique(np.array(distinct, FIELD_KEY), return_inverse=True)
    table = Table.of(ranks[which], docs)
    return table._replace(keys=Checked(ordered))


def _numbered(items: Iterable[H]) -> tuple[list[H], Array]:
    """The distinct items, and which of them each is."""
    numbers: dict[H, int] = {}
    which = np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)
    return list(numbers), which
