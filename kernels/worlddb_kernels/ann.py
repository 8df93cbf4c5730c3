"""FAISS indexes that propose nodes by cosine. They know nothing of scopes, and the caller rescores what they find."""

import io
import logging
import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Literal, Self

import numpy as np

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals, Rows
from worlddb_kernels.metrics import unit_rows
from worlddb_kernels.widening import lists_needed

Method = Literal["ivf", "hnsw"]
# Called between the steps of a build, which it may end by raising.
Pause = Callable[[], None]
# Returns a copy of an index on another device.
Move = Callable[[Any], Any]

ROWS_MIN = 1024
# The owner of a row that no index may hold or learn from.
NOBODY = 2**32 - 1

_LISTS_MAX = 4096
_TRAINING_ROWS_A_LIST = 48
_TRAINING_ROUNDS = 8
# A centre outlives the erasure of a row, so it is never the mean of fewer than this.
_CENTRE_ROWS_MIN = 4
_QUANTIZER_ROWS = 4096
_LINKS = 16
_LINKING_EFFORT = 80
# About half a second's work each.
_STEP_ROWS = {"ivf": 16_384, "hnsw": 1024}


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
            logging.getLogger("worlddb").warning("FAISS cannot be loaded, so the CPU searches without it: %s", error)
        return str(error)
    return None


def build_with_threads(count: int) -> None:
    """Applies to the calling thread alone, since OpenMP holds the setting for each."""
    load_faiss().omp_set_num_threads(count)


class Proposer:
    """Threads may share `propose`. FAISS crashes if `add` runs meanwhile, so add only to one that nobody else has."""

    def __init__(self, method: Method, index: Any, mapped: Bytes | None = None) -> None:
        self.method, self.index = method, index
        # FAISS points into these bytes.
        self._mapped = mapped
        self._pointer = load_faiss().swig_ptr
        self._parameters: dict[int, Any] = {}

    @classmethod
    def train(cls, method: Method, vectors: Rows, rows: Integers, pause: Pause, move: Move | None = None) -> Self:
        """Return an empty index, fitted to a sample of these rows."""
        faiss, lists = load_faiss(), min(math.isqrt(len(rows)), _LISTS_MAX)
        rows = np.random.default_rng(0).choice(rows, min(len(rows), lists * _TRAINING_ROWS_A_LIST), replace=False)
        sample = even(unit_rows(vectors.take(rows, axis=0)))
        dimensions, product = sample.shape[1], faiss.METRIC_INNER_PRODUCT
        if method == "hnsw":
            index = faiss.IndexHNSWSQ(dimensions, faiss.ScalarQuantizer.QT_8bit, _LINKS, product)
            index.hnsw.efConstruction = _LINKING_EFFORT
            index.train(sample)
            return cls(method, faiss.IndexIDMap(index))
        centres = _centres(sample, lists, pause, move)
        index = faiss.IndexIVFPQFastScan(centres, dimensions, centres.ntotal, dimensions // 2, 4, product)
        index.by_residual = True
        index.pq.cp.niter, index.pq.cp.min_points_per_centroid = _TRAINING_ROUNDS, 1
        index.train(sample[:_QUANTIZER_ROWS])
        return cls(method, index)

    @classmethod
    def from_bytes(cls, method: Method, data: Bytes, *, to_add: bool = False) -> Self:
        """FAISS trusts the bytes, so check them first. A graph is searched in place, and lists are copied."""
        faiss = load_faiss()
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(data), len(data))
        if to_add and method == "hnsw":
            return cls(method, faiss.deserialize_index(data))
        return cls(method, faiss.read_index(reader), data)

    def to_bytes(self) -> Bytes:
        """`serialize_index` would hold two copies."""
        faiss, file = load_faiss(), io.BytesIO()
        faiss.write_index(self.index, faiss.PyCallbackIOWriter(file.write))
        return np.frombuffer(file.getbuffer(), np.uint8)

    @property
    def rows(self) -> int:
        return int(self.index.ntotal)

    @property
    def lists(self) -> int:
        """How many inverted lists there are. A graph has none."""
        return int(self.index.nlist) if self.method == "ivf" else 0

    def add(self, vectors: Rows, owners: Ordinals, pause: Pause, first: int = 0) -> None:
        """Add the rows from `first` on. `owners` has the node of every row."""
        step = _STEP_ROWS[self.method]
        for start in range(first, len(vectors), step):
            pause()
            if len(rows := start + np.flatnonzero(owners[start : start + step] != NOBODY)):
                self.index.add_with_ids(even(unit_rows(vectors.take(rows, axis=0))), owners[rows].astype("i8"))

    def propose(self, query: Floats, count: int, effort: int) -> tuple[Integers, Floats]:
        """Return the owners of the `count` rows that seem nearest, best first, then -1s; and the estimated scores.

        `effort` is the number of lists to probe, or the width of the walk through the graph.
        """
        query = np.ascontiguousarray(even(query), np.float32)
        if query.shape != (self.index.d,):
            raise ValueError(f"The query must have the index's dimensions, not shape {query.shape}.")
        if (parameters := self._parameters.get(effort)) is None:
            faiss, is_ivf = load_faiss(), self.method == "ivf"
            made = faiss.SearchParametersIVF(nprobe=effort) if is_ivf else faiss.SearchParametersHNSW(efSearch=effort)
            parameters = self._parameters.setdefault(effort, made)
        scores, owners, pointer = np.empty(count, np.float32), np.empty(count, np.int64), self._pointer
        self.index.search_c(1, pointer(query), count, pointer(scores), pointer(owners), parameters)
        return owners, scores

    def effort_needed(self, query: Floats, floor: float) -> int:
        """The effort at which few of the rows that score `floor` or more are out of reach. A graph cannot tell."""
        if self.method != "ivf":
            return 0
        centres, spread = self._centres
        return lists_needed(centres @ even(query), spread, floor)

    @cached_property
    def _centres(self) -> tuple[Floats, float]:
        centres = self.index.quantizer.reconstruct_n(0, self.lists)
        return centres, math.sqrt(2 * float(centres.var(axis=0).mean()))


def nearest_rows(vectors: Rows, queries: Floats, count: int, pause: Pause) -> tuple[Floats, Integers]:
    """Return the exact cosines and the numbers of each unit query's `count` nearest rows, best first."""
    faiss, step = load_faiss(), _STEP_ROWS["ivf"]
    best = faiss.ResultHeap(len(queries), count, keep_max=True)
    for start in range(0, len(vectors), step):
        pause()
        # faiss.knn is many times slower for so few queries.
        rows = vectors[start : start + step].astype(np.float32, copy=False)
        scores = queries @ rows.T
        scores /= np.maximum(np.sqrt(np.vecdot(rows, rows)), np.float32(1e-30))
        best.heaps.addn(scores.shape[1], faiss.swig_ptr(scores), start)
    best.finalize()
    return best.D, best.I


def _centres(sample: Floats, count: int, pause: Pause, move: Move | None) -> Any:
    faiss, centres = load_faiss(), sample[:count]
    for _ in range(_TRAINING_ROUNDS):
        pause()
        means = faiss.Kmeans(sample.shape[1], count, niter=1, spherical=True, min_points_per_centroid=1)
        if move is not None:
            means.index = move(means.index)
        total = means.train(sample, init_centroids=centres)
        centres = means.centroids
    members = np.bincount(faiss.knn(sample, centres, 1, faiss.METRIC_INNER_PRODUCT)[1][:, 0], minlength=count)
    centres = centres[members >= min(_CENTRE_ROWS_MIN, members.max())]
    index = faiss.IndexFlatIP(sample.shape[1])
    # One factor for all changes no row's list, and this one leaves the least for the codes to describe.
    index.add(centres * np.float32(max(total / len(sample), 0.01)))
    return index


def even(rows: Floats) -> Floats:
    """A code stands for two dimensions."""
    return np.concatenate([rows, np.zeros_like(rows[..., :1])], axis=-1) if rows.shape[-1] % 2 else rows


def load_faiss() -> Any:
    import faiss

    return faiss
