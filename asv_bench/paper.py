"""The WorldDB paper's workload: a million nodes of 16 dimensions, and 2.5 million edges.

On unstated hardware, the paper gives 5,401 writes a second (nodes and edges, before building its index), and a p95 of
12.8 ms for one hop, 97 ms for BM25 and 3.1 ms for vectors. The sizes are the paper's, and the data is drawn here.
"""

import tempfile

import numpy as np

import worlddb

from .stores import (
    CALLS,
    EDGES_PER_NODE,
    SIZES,
    draw_texts,
    load_edges,
    load_nodes,
    one_hop,
    recall_at_10,
    timed,
    warm_times,
)
from .workloads import unit

NODES = SIZES[-1]


def draw_short_vectors(count, seed):
    return np.random.default_rng(seed).standard_normal((count, 16), np.float32)


class Paper:
    timeout = 3600

    def setup_cache(self):
        questions, queries = draw_texts(CALLS + 1, 1, words=4), draw_short_vectors(CALLS + 1, 2)
        with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=None) as db:
            world = db.world("a")
            add_s, ids = load_nodes(world, NODES, draw_short_vectors)
            link_s = load_edges(world, ids)
            optimize_s, _ = timed(db.optimize)
            calls = {
                "one hop": one_hop(world, ids),
                "BM25": lambda i: world.search(questions[i], lanes=["words"]),
                "vectors": lambda i: world.search(vector=queries[i]),
            }
            figures = warm_times(calls) | {"recall@10": recall_at_10(world, queries[:50])}
        return figures | {"write_s": add_s + link_s, "optimize_s": optimize_s}

    @unit("nodes and edges a second")
    def track_writes(self, figures):
        return NODES * (1 + EDGES_PER_NODE) / figures["write_s"]

    @unit("s")
    def track_optimize(self, figures):
        return figures["optimize_s"]

    @unit("ms")
    def track_one_hop_p95(self, figures):
        return float(np.percentile(figures["one hop"], 95))

    @unit("ms")
    def track_bm25_p95(self, figures):
        return float(np.percentile(figures["BM25"], 95))

    @unit("ms")
    def track_vectors_p95(self, figures):
        return float(np.percentile(figures["vectors"], 95))

    @unit("recall@10")
    def track_vector_recall(self, figures):
        return figures["recall@10"]
