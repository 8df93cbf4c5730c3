"""Weighs statements with no LLM: which matter each is about, how lasting it is, and how much it sounds like news."""

from functools import cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, expand_ranges, to_bitmap, to_ordinals
from worlddb.index.vectors.space import Space
from worlddb.models.change_probes import CHANGE_PROBES
from worlddb.models.embedding import Embedding
from worlddb.read.lanes.question import Question, space_asked
from worlddb.read.lanes.vector_lane import nearest_many
from worlddb.read.lanes.word_lane import best_by_words
from worlddb.read.overview.probes import CHATTER, MATTERS
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.text.term_counts import TermCounts, count_terms
from worlddb.text.words import query_terms
from worlddb_kernels import unit_rows
from worlddb_ledger import DEFAULT_SPACE, contents_of

# Of more statements than this, the indexes propose those to weigh.
_WEIGHED_WHOLE = 2048
_NEWEST, _FOR_EACH_MATTER, _FOR_NEWS = 512, 24, 256
_PASSAGES, _CHARACTERS = 8, 2000
# With no embedder a text is its terms. Those that no probe has are hashed into this many dimensions.
_OTHER_TERMS = 512


class Probes(NamedTuple):
    """Where the probe sentences lie. All but `centre` is measured from it, which evens out models' scales."""

    centre: Array
    matters: Array
    chatter: Array
    # A remark scores about 0 on this direction and offset, and news of a change 1.
    news: Array
    news_offset: float


class Weighed(NamedTuple):
    """Distinct statements, with an item of each array for each."""

    nodes: Ordinals
    traits: Array
    starts: Array
    lengths: Array
    rows: Array
    matter: Array
    # How much nearer it is to that matter than to any chatter.
    lasting: Array
    # Its cosine with the nearest kind of chatter.
    chatter: Array
    news: Array


_probes: WeakKeyDictionary[Embedding, Probes] = WeakKeyDictionary()


class Scales:
    def __init__(self, reading: Reading) -> None:
        self._reading, embedding = reading, reading.snapshot.embedding
        self._space: Space = space_asked(reading.snapshot, DEFAULT_SPACE, None)
        self.has_vectors = embedding.has_model and self._space.record.metric == "cosine"
        if embedding not in _probes:
            _probes[embedding] = _place_probes(embedding if self.has_vectors else None)
        self._probes = _probes[embedding]

    def question(self, node: int | None = None) -> Question:
        """For the lanes: the matter of a statement or, with none, what all lasting ones have in common."""
        probes, vector = self._probes, None
        if self.has_vectors:
            vector = unit_rows(probes.matters.mean(axis=0) - probes.chatter.mean(axis=0))
            if node is not None and len(rows := self._passages(np.array([node], np.uint32))[0]):
                matter, lasting = self._lasting(unit_rows(rows - probes.centre))
                vector = probes.matters[matter[lasting.argmax()]]
        return Question(self._space, vector=vector, asked_at=self._reading.time)

    def nearest(self, node: int, among: Eligible, count: int) -> list[int]:
        snapshot = self._reading.snapshot
        if self.has_vectors:
            vector = unit_rows(self._passages(np.array([node], np.uint32))[0].sum(axis=0, keepdims=True))
            found = nearest_many(snapshot, self._space, [among], vector, count, "auto").row(0)[0]
        else:
            found = best_by_words(snapshot, among, query_terms(self._texts([node])[0])[:32], count)[0]
        return list(found.tolist())

    def weigh(self, statements: Eligible, *, by_news: bool = False) -> Weighed:
        """A long text is judged by its best passage. Of equal texts from one speaker, the latest is kept."""
        columns, probes = self._reading.view.columns, self._probes
        nodes = statements.nodes if statements.size <= _WEIGHED_WHOLE else self._proposed(statements, by_news)
        nodes = nodes[columns["lengths"].take(nodes) > 0]
        traits, latest_first = columns["traits"].take(nodes), columns["starts"].take(nodes).argsort(kind="stable")[::-1]
        _, firsts = np.unique((traits["gist"] ^ traits["speaker"])[latest_first], return_index=True)
        nodes = np.sort(nodes[latest_first[firsts]])
        if self.has_vectors:
            rows, owners = self._passages(nodes)
        else:
            rows, owners = _term_rows(self._texts(nodes.tolist())), np.arange(len(nodes))
        news, rows = rows @ probes.news + probes.news_offset, unit_rows(rows - probes.centre)
        matter, lasting = self._lasting(rows)
        order = np.lexsort((-(news if by_news else lasting), owners))
        best = order[np.unique(owners[order], return_index=True)[1]]
        nodes = nodes[owners[best]]
        traits, starts, lengths = (columns[name].take(nodes) for name in ("traits", "starts", "lengths"))
        chatter = (rows[best] @ probes.chatter.T).max(axis=1)
        return Weighed(nodes, traits, starts, lengths, rows[best], matter[best], lasting[best], chatter, news[best])

    def _lasting(self, rows: Array) -> tuple[Array, Array]:
        near = rows @ self._probes.matters.T
        return near.argmax(axis=1), near.max(axis=1) - (rows @ self._probes.chatter.T).max(axis=1).clip(0)

    def _proposed(self, statements: Eligible, by_news: bool) -> Ordinals:
        snapshot, probes, found = self._reading.snapshot, self._probes, list[Ordinals]()
        if self.has_vectors:
            searches = [(probes.matters, _FOR_EACH_MATTER), *[(unit_rows(probes.news[None]), _FOR_NEWS)] * by_news]
            for queries, count in searches:
                nearest = nearest_many(snapshot, self._space, [statements] * len(queries), queries, count, "auto")
                found += (nearest.row(row)[0] for row in range(len(queries)))
        else:
            wanted = (query_terms(" ".join(sentences)) for sentences in MATTERS)
            found += (best_by_words(snapshot, statements, terms, _FOR_EACH_MATTER)[0] for terms in wanted)
        return to_ordinals(BitMap.union(statements.bitmap[statements.size - _NEWEST :], *map(to_bitmap, found)))

    def _passages(self, nodes: Ordinals) -> tuple[Array, Array]:
        """The vectors of the nodes' first passages, and for each the place of its node."""
        if not len(self._space.vectors) or not len(nodes):
            return np.empty((0, len(self._probes.centre)), np.float32), np.empty(0, np.int64)
        firsts, counts = self._space.spans.take(nodes).T
        counts = np.minimum(counts, _PASSAGES)
        rows = self._space.vectors.take(expand_ranges(firsts, counts)).astype(np.float32)
        return unit_rows(rows), np.arange(len(nodes)).repeat(counts)

    def _texts(self, nodes: list[int]) -> list[str]:
        stored = self._reading.snapshot.ledger.standing(nodes, self._reading.view.tip)
        return [each.text[:_CHARACTERS] for each in contents_of(stored)]


def _place_probes(embedding: Embedding | None) -> Probes:
    groups = [*MATTERS, *CHATTER, *zip(*CHANGE_PROBES, strict=True)]
    texts = list(chain.from_iterable(groups))
    rows = _term_rows(texts) if embedding is None else unit_rows(embedding.passages(texts))
    edges = pairwise([0, *accumulate(map(len, groups))])
    *kinds, remark, news = np.stack([rows[start:end].mean(axis=0) for start, end in edges])
    centre = np.mean(kinds, axis=0) * (embedding is not None)
    direction = (news - remark) / max(float((news - remark) @ (news - remark)), 1e-9)
    matters, chatter = np.split(unit_rows(np.stack(kinds) - centre), [len(MATTERS)])
    # By words, a text that has none of the probes' scores 0.
    return Probes(centre, matters, chatter, direction, 0.0 if embedding is None else -float(direction @ remark))


def _term_rows(texts: list[str]) -> Array:
    """Each term of the probes has a dimension of its own, so that no other word can pass for it."""
    known = _probe_terms()
    rows = np.zeros((len(texts), len(known) + _OTHER_TERMS), np.float32)
    if texts:
        found = _count(texts)
        hashes = found.hashes.repeat(np.diff(found.offsets))
        places, shared = known.searchsorted(hashes), len(known) + (hashes % np.uint64(_OTHER_TERMS)).astype(np.intp)
        rows[found.docs, np.where(known.take(places, mode="clip") == hashes, places, shared)] = 1
    return unit_rows(rows)


@cache
def _probe_terms() -> Array:
    return _count(list(chain(*MATTERS, *CHATTER, *CHANGE_PROBES))).hashes


def _count(texts: list[str]) -> TermCounts:
    return count_terms([" ".join(query_terms(text, may_be_empty=True)) for text in texts])
