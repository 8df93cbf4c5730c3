"""A FAISS graph that proposes nodes by cosine. It knows nothing of scopes, and the caller rescores what it finds."""

import io
import logging
from functools import cache
from typing import Any, Self

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals, Rows
from worlddb_kernels.lists import Pause
from worlddb_kernels.metrics import unit_rows

ROWS_MIN = 1024
# The owner of a row that no index may hold or learn from.
NOBODY = 2**32 - 1

_TRAINING_ROWS = 16_384
_LINKS = 16
_LINKING_EFFORT = 80
# About half a second's work each.
_LINKED_ROWS, _SCANNED_ROWS = 1024, 16_384


def has_faiss() -> bool:
    return faiss_problem() is None


@cache
def faiss_problem() -> str | None:
    """Why FAISS cannot be used, if it cannot."""
    try:
        load_faiss()
    # faiss-gpu raises RuntimeError or OSError when one of NVIDIA's libraries is missing.
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "faiss"):
            logging.getLogger("worlddb").warning("FAISS cannot be loaded, so plan='hnsw' cannot be used: %s", error)
        return str(error)
    return None


def build_with_threads(count: int) -> None:
    """Applies to the calling thread alone, since OpenMP holds the setting for each."""
    load_faiss().omp_set_num_threads(count)


class Proposer:
    """Threads may share `propose`. FAISS crashes if `add` runs meanwhile, so add only to one that nobody else has."""

    def __init__(self, index: Any, mapped: Bytes | None = None) -> None:
        self.index = index
        # FAISS points into these bytes.
        self._mapped = mapped

    @classmethod
    def train(cls, vectors: Rows, rows: Integers) -> Self:
        """Return an empty graph, whose 8-bit vectors are fitted to the first of these rows."""
        faiss, sample = load_faiss(), unit_rows(vectors.take(rows[:_TRAINING_ROWS], axis=0))
        index = faiss.IndexHNSWSQ(sample.shape[1], faiss.ScalarQuantizer.QT_8bit, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = _LINKING_EFFORT
        index.train(sample)
        return cls(faiss.IndexIDMap(index))

    @classmethod
    def from_bytes(cls, data: Bytes, *, to_add: bool = False) -> Self:
        """FAISS trusts the bytes, so check them first. Unless it is to be added to, the graph is searched in place."""
        faiss = load_faiss()
        if to_add:
            return cls(faiss.deserialize_index(data))
        return cls(faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(data), len(data))), data)

    def to_bytes(self) -> Bytes:
        """`serialize_index` would hold two copies."""
        faiss, file = load_faiss(), io.BytesIO()
        faiss.write_index(self.index, faiss.PyCallbackIOWriter(file.write))
        return np.frombuffer(file.getbuffer(), np.uint8)

    def add(self, vectors: Rows, owners: Ordinals, pause: Pause, first: int = 0) -> None:
        """Add the rows from `first` on. `owners` has the node of every row."""
        for start in range(first, len(vectors), _LINKED_ROWS):
            pause()
            if len(rows := start + np.flatnonzero(owners[start : start + _LINKED_ROWS] != NOBODY)):
                self.index.add_with_ids(unit_rows(vectors.take(rows, axis=0)), owners[rows].astype("i8"))

    def propose(self, query: Floats, count: int, effort: int) -> tuple[Integers, Floats]:
        """Return the owners of the `count` rows that seem nearest, best first, then -1s; and the estimated scores.

        `effort` is the width of the walk through the graph.
        """
        query = np.ascontiguousarray(query, np.float32)
        if query.shape != (self.index.d,):
            raise ValueError(f"The query must have the index's dimensions, not shape {query.shape}.")
        faiss, scores, owners = load_faiss(), np.empty(count, np.float32), np.empty(count, np.int64)
        pointer, parameters = faiss.swig_ptr, faiss.SearchParametersHNSW(efSearch=effort)
        self.index.search_c(1, pointer(query), count, pointer(scores), pointer(owners), parameters)
        return owners, scores


def nearest_rows(vectors: Rows, queries: Floats, count: int, pause: Pause) -> tuple[Floats, Integers]:
    """Return the exact cosines and the numbers of each unit query's `count` nearest rows, best first."""
    faiss = load_faiss()
    best = faiss.ResultHeap(len(queries), count, keep_max=True)
    for start in range(0, len(vectors), _SCANNED_ROWS):
        pause()
        # faiss.knn is many times slower for so few queries.
        rows = vectors[start : start + _SCANNED_ROWS].astype(np.float32, copy=False)
        scores = queries @ rows.T
        scores /= np.maximum(np.sqrt(np.vecdot(rows, rows)), np.float32(1e-30))
        best.heaps.addn(scores.shape[1], faiss.swig_ptr(scores), start)
    best.finalize()
    return best.D, best.I


def load_faiss() -> Any:
    import faiss

    return faiss
