"""Builds on a GPU, with FAISS and cuVS, the graph that the CPU saves and searches."""

import logging

import numpy as np

from worlddb_kernels.ann import NOBODY, Proposer, has_faiss, load_faiss
from worlddb_kernels.arrays import Ordinals, Rows
from worlddb_kernels.metrics import unit_rows

_SCRATCH_BYTES = 256 << 20


def is_gpu_build() -> bool:
    """Asks nothing of the driver."""
    return has_faiss() and hasattr(load_faiss(), "StandardGpuResources")


def has_gpu() -> bool:
    """FAISS aborts the process if the driver is broken, so call this only once CuPy has used the GPU."""
    return bool(load_faiss().get_num_gpus())


def graph_on_gpu(vectors: Rows, owners: Ordinals) -> Proposer | None:
    """Return a graph of all the vectors, or None if the CPU must build it."""
    try:
        return _graph(vectors, owners) if hasattr(load_faiss(), "GpuIndexCagra") else None
    except (RuntimeError, MemoryError) as error:
        message = "FAISS could not use the GPU, which may be out of memory, so it uses the CPU: %s"
        logging.getLogger("worlddb").warning(message, error)
        return None


def _graph(vectors: Rows, owners: Ordinals) -> Proposer:
    faiss, rows, owners = load_faiss(), unit_rows(vectors[owners != NOBODY]), owners[owners != NOBODY]
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    built = faiss.GpuIndexCagra(resources, rows.shape[1], faiss.METRIC_INNER_PRODUCT)
    built.train(rows)
    # An id map takes only an empty index.
    graph = faiss.IndexHNSWCagra(rows.shape[1], 32, faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexIDMap(graph)
    built.copyTo(graph)
    faiss.copy_array_to_vector(owners.astype(np.int64), index.id_map)
    index.ntotal, index.is_trained = graph.ntotal, True
    return Proposer(index)
