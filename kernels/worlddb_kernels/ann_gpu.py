"""FAISS on a GPU: builds the indexes that the CPU saves and searches, and keeps a twin of the lists to search there.

No id selector is ever passed. Without cuVS, FAISS's GPU indexes accept one and ignore it, so the caller checks what
they propose, as it does for any index.
"""

import threading
from typing import Any

import numpy as np

from worlddb_kernels.ann import NOBODY, Method, Pause, Proposer, even, has_faiss, load_faiss
from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_kernels.metrics import unit_rows

# The most results and lists that a GPU index takes.
_SEARCH_MAX = 2048
_SCRATCH_BYTES = 256 << 20
_SAMPLE_ROWS = 16_384


def is_gpu_build() -> bool:
    """Asks nothing of the driver."""
    return has_faiss() and hasattr(load_faiss(), "StandardGpuResources")


def has_gpu() -> bool:
    """FAISS aborts the process if the driver is broken, so call this only once CuPy has used the GPU."""
    return bool(load_faiss().get_num_gpus())


def build_on_gpu(method: Method, vectors: Rows, rows: Integers, owners: Ordinals, pause: Pause) -> Proposer | None:
    """Return a CPU index of all the vectors, trained on `rows`, or None for a graph where there is no cuVS."""
    faiss, resources = load_faiss(), _resources()
    if method == "hnsw":
        return _graph(resources, vectors, owners) if hasattr(faiss, "GpuIndexCagra") else None
    proposer = Proposer.train(method, vectors, rows, pause, lambda index: faiss.index_cpu_to_gpu(resources, 0, index))
    # Most of adding is finding each row's list. The lists' own format has no GPU twin.
    index, centres = proposer.index, proposer.index.quantizer
    index.quantizer = twin = faiss.index_cpu_to_gpu(resources, 0, centres)
    try:
        proposer.add(vectors, owners, pause)
    finally:
        index.quantizer = centres
        # Assigning it gave it away.
        twin.this.acquire()
    return proposer


class GpuLists(Proposer):
    """The same lists with finer codes, a byte a dimension, so what was calibrated for them holds here too."""

    def __init__(self, lists: Proposer, vectors: Rows, owners: Ordinals) -> None:
        faiss, self._resources, self._turn = load_faiss(), _resources(), threading.Lock()
        centres, product = faiss.clone_index(lists.index.quantizer), faiss.METRIC_INNER_PRODUCT
        empty = faiss.IndexIVFScalarQuantizer(centres, centres.d, lists.lists, faiss.ScalarQuantizer.QT_8bit, product)
        rows = np.flatnonzero(owners != NOBODY)
        empty.train(even(unit_rows(vectors[rows[:: max(1, len(rows) // _SAMPLE_ROWS)]])))
        super().__init__("ivf", faiss.index_cpu_to_gpu(self._resources, 0, empty))
        self.add(vectors, owners, lambda: None)

    def propose(self, query: Floats, count: int, effort: int) -> tuple[Integers, Floats]:
        # A GPU index is not safe for threads, even to search.
        with self._turn:
            return super().propose(query, min(count, _SEARCH_MAX), min(effort, _SEARCH_MAX))


def _graph(resources: Any, vectors: Rows, owners: Ordinals) -> Proposer:
    faiss, rows, owners = load_faiss(), even(unit_rows(vectors[owners != NOBODY])), owners[owners != NOBODY]
    built = faiss.GpuIndexCagra(resources, rows.shape[1], faiss.METRIC_INNER_PRODUCT)
    built.train(rows)
    # An id map takes only an empty index.
    graph = faiss.IndexHNSWCagra(rows.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexIDMap(graph)
    built.copyTo(graph)
    faiss.copy_array_to_vector(owners.astype(np.int64), index.id_map)
    index.ntotal, index.is_trained = graph.ntotal, True
    return Proposer("hnsw", index)


def _resources() -> Any:
    resources = load_faiss().StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    return resources
