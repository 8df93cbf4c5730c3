"""The contract that every back end keeps."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from worlddb_kernels import checks
from worlddb_kernels.arrays import Bytes, Floats, Integers, Keys, Ordinals, Rows
from worlddb_kernels.codebook import Codebook
from worlddb_kernels.fusion import Fusion
from worlddb_kernels.lexicon import DenseScope, Lexicon, Postings
from worlddb_kernels.metrics import Metric
from worlddb_kernels.records import Matches, Nearest
from worlddb_kernels.routes import Route, Searched
from worlddb_kernels.scopes import Scope, Table


class Kernels(Protocol):
    """Ranking within a scope, and pooling.

    `nodes` is the scope: sorted, unique node numbers. `vectors` holds the rows, and `spans[node]` is the first row
    and the row count of that node. Arrays are C-contiguous and may be read-only. A wrong type or shape, or an index
    outside its array, raises `ValueError`.
    """

    fusion: Fusion = Fusion()

    def scan(self, vectors: Rows, spans: Ordinals, nodes: Ordinals, query: Floats, metric: Metric = "dot") -> Floats:
        """Return each node's best score, or -inf if it has no rows. The scope never changes a score's bits."""

    def top_k(self, scores: Floats, k: int) -> Integers:
        """Return the positions of the `k` best scores, best first, ties to the lower. -inf and NaN are left out."""

    def nearest_many(self, table: Table, scopes: Sequence[Scope], queries: Floats, k: int) -> Nearest:
        """Return for each unit query the `k` best nodes of its own scope, and their cosines, just as found here.

        Nodes beyond the table are left out.
        """
        checks.check_batch(table, scopes, queries, k)
        found = []
        for scope, query in zip(scopes, queries, strict=True):
            nodes = np.frombuffer(scope.bitmap.to_array(), np.uint32)
            nodes = nodes[nodes < len(table.spans)]
            scores = self.scan(table.vectors, table.spans, nodes, query, "cosine")
            best = self.top_k(scores, k)
            found.append((nodes[best], scores[best]))
        return Nearest.of(found, k)

    def encode(self, codebook: Codebook, rows: Rows) -> Bytes:
        """As `Codebook.encode`, but for rounding."""
        return codebook.encode(rows)

    def search(
        self,
        space: Searched,
        routes: Sequence[Route],
        queries: Floats,
        found: Nearest,
        check: Callable[[Ordinals], None],
    ) -> None:
        """Put in `found` the best of each route's nodes and of those that it has, with scores as `scan` gives them.

        Ties go to the lower node. Rows are read only where codes and lists cannot rule a node out, so hard data costs
        time and not recall. `check` is given the unchecked rows that were read, sorted, and may raise.
        """

    def locate(self, lexicon: Lexicon, hashes: Keys, nodes: Ordinals) -> Postings:
        """Return where the terms' postings lie, in the tables that hold a node of the scope. None is read."""

    def bm25(
        self, postings: Postings, nodes: Ordinals, lengths: Floats, mean_length: float, k1: float = 1.2, b: float = 0.75
    ) -> Matches:
        """Return Lucene's BM25 scores, with the statistics of the scope alone. `lengths` lines up with `nodes`."""

    def best_words(
        self, postings: Postings, scope: DenseScope, k: int, k1: float = 1.2, b: float = 0.75
    ) -> tuple[Ordinals, Floats]:
        """Return the nodes and the very scores that `top_k` would choose from those of `bm25`."""

    def count_terms(self, postings: Postings, nodes: Ordinals) -> Floats:
        """Return how often each term is in each node, a row for each term."""

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        """Return a unit row for each segment `s`, whose children `v` are `vectors[rows[bounds[s]:bounds[s + 1]]]`.

        With no temperature it is `norm(c + sum(v))`, and with one `norm(c + sum(softmax(c . v / temperature) * v))`.
        `c` is `contents[s]` or, where that is zero, `norm(sum(v))`. The norm of zero is zero. Other segments never
        change a result's bits.
        """
