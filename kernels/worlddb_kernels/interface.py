"""The contract that every back end keeps."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals
from worlddb_kernels.codebook import Codebook


class Postings(NamedTuple):
    """One index segment's postings for a query: term `t` occurs in the sorted nodes `docs[starts[t]:ends[t]]`."""

    docs: Ordinals
    counts: Bytes
    starts: Integers
    ends: Integers


class Matches(NamedTuple):
    """Where in a scope the nodes with any term are, rising; their scores; and how many of them hold each term."""

    positions: Ordinals
    scores: Floats
    frequencies: Integers


class Packed(NamedTuple):
    """A scope's codes side by side. `spans[i]` has those of its `i`th node, and `places` counts from 0."""

    codes: Bytes
    spans: Ordinals
    places: Ordinals


class Kernels(Protocol):
    """Ranking within a scope, and pooling.

    `nodes` is the scope: sorted, unique node numbers. `vectors` holds unit rows, and `spans[node]` is the first row
    and the row count of that node. Arrays are C-contiguous and may be read-only. A wrong type or shape, or an index
    outside its array, raises `ValueError`.
    """

    def scan(self, vectors: Floats, spans: Ordinals, nodes: Ordinals, query: Floats) -> Floats:
        """Return each node's best dot product, or -inf if it has no rows. The scope never changes a score's bits."""

    def top_k(self, scores: Floats, k: int) -> Integers:
        """Return the positions of the `k` best scores, best first, ties to the lower. -inf and NaN are left out."""

    def search_codes(
        self,
        codebook: Codebook,
        codes: Bytes,
        vectors: Floats,
        spans: Ordinals,
        nodes: Ordinals,
        query: Floats,
        k: int,
        packed: Packed | None = None,
    ) -> tuple[Ordinals, Floats, Ordinals]:
        """Return the `k` best nodes, their scores as `scan` gives them, and every node whose rows were read, sorted.

        `codes` is `codebook.encode(vectors)`. Rows are read only where the codes cannot rule a node out, so hard data
        costs time and not recall. `packed` is read in place of `codes`, and changes no result.
        """

    def bm25(
        self,
        parts: Sequence[Postings],
        nodes: Ordinals,
        lengths: Floats,
        mean_length: float,
        weights: Floats,
        k1: float = 1.2,
        b: float = 0.75,
    ) -> Matches:
        """Return Lucene's BM25 scores, with the statistics of the scope alone.

        `parts` cover rising ranges of nodes. `lengths` lines up with `nodes`, and `weights` with the terms.
        """

    def count_terms(self, parts: Sequence[Postings], nodes: Ordinals, terms: int) -> Floats:
        """Return how often each term is in each node, a row for each term."""

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        """Return a unit row for each segment `s`, whose children `v` are `vectors[rows[bounds[s]:bounds[s + 1]]]`.

        With no temperature it is `norm(c + sum(v))`, and with one `norm(c + sum(softmax(c . v / temperature) * v))`.
        `c` is `contents[s]` or, where that is zero, `norm(sum(v))`. The norm of zero is zero. Other segments never
        change a result's bits.
        """
