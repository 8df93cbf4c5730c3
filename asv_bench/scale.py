"""Writes, each kind of read, opening and peak memory, at 10,000, 100,000 and a million nodes."""

import zlib

import numpy as np

import worlddb

from .stores import CALLS, SIZES, draw_texts, load_edges, load_nodes, one_hop, recall_at_10, timed, warm_times
from .workloads import draw_vectors, unit

CALL_NAMES = ["words", "vectors", "both lanes", "recall", "state", "one hop", "synced add"]
NODES_PER_FACT = 100
QUESTIONS, QUERIES = draw_texts(CALLS + 1, 1, words=4), draw_vectors(CALLS + 1, 2)


class Lookup:
    """Stands where a model would, so that no model's time hides the store's."""

    name = "lookup"

    def embed(self, texts):
        return QUERIES[[zlib.crc32(text.encode()) % len(QUERIES) for text in texts]]


def open_store(size):
    # asv runs every benchmark of the class in the folder where `setup_cache` ran.
    return worlddb.open(f"store-{size}", embedder=Lookup())


def open_and_search(size):
    """Return the milliseconds until a small tenant's first search has answered."""
    open_s, db = timed(open_store, size)
    with db:
        return 1000 * (open_s + timed(db.world("small").search, QUESTIONS[0])[0])


def measure(size):
    with open_store(size) as db:
        world, facts = db.world("large"), size // NODES_PER_FACT
        db.world("small").add(draw_texts(1000, 3), vectors=draw_vectors(1000, 3))
        add_s, ids = load_nodes(world, size, draw_vectors)
        link_s = load_edges(world, ids)
        world.assert_facts({"subject": f"Pallet {n}", "predicate": "bay", "value": n} for n in range(facts))
        optimize_s, _ = timed(db.optimize)
        # Or a job would still be hashing the edges while the reads are timed.
        _ = world.hash
        stats, texts = db.stats(), draw_texts(CALLS + 1, 4)
        calls = {
            "words": lambda i: world.search(QUESTIONS[i], lanes=["words"]),
            "vectors": lambda i: world.search(vector=QUERIES[i]),
            "both lanes": lambda i: world.search(QUESTIONS[i]),
            "recall": lambda i: world.recall(QUESTIONS[i]),
            "state": lambda i: world.state(f"Pallet {i * 7919 % facts}", "bay"),
            "one hop": one_hop(world, ids),
        }
        figures = warm_times(calls) | {"recall@10": recall_at_10(world, QUERIES[:30])}
        figures |= warm_times({"synced add": lambda i: db.world("late").add(texts[i], vectors=QUERIES[i])})
    return figures | {
        "nodes_per_s": size / add_s,
        "link_s": link_s,
        "optimize_s": optimize_s,
        "disk_bytes": stats.ledger_bytes + stats.index_bytes,
        "opening_ms": float(np.median([open_and_search(size) for _ in range(5)])),
    }


def for_each_call(benchmark):
    benchmark.params, benchmark.param_names = (SIZES, CALL_NAMES), ("nodes", "call")
    return benchmark


class Scale:
    """Each store has 2.5 edges for each node, and a fact for every hundred."""

    params = SIZES
    param_names = ("nodes",)
    timeout = 3600

    def setup_cache(self):
        return {size: measure(size) for size in SIZES}

    @for_each_call
    @unit("ms")
    def track_p50(self, runs, size, call):
        return float(np.median(runs[size][call]))

    @for_each_call
    @unit("ms")
    def track_p95(self, runs, size, call):
        return float(np.percentile(runs[size][call], 95))

    @unit("recall@10")
    def track_vector_recall(self, runs, size):
        return runs[size]["recall@10"]

    @unit("nodes a second")
    def track_bulk_add(self, runs, size):
        return runs[size]["nodes_per_s"]

    @unit("s")
    def track_linking(self, runs, size):
        return runs[size]["link_s"]

    @unit("s")
    def track_optimize(self, runs, size):
        return runs[size]["optimize_s"]

    @unit("bytes")
    def track_disk(self, runs, size):
        return runs[size]["disk_bytes"]

    @unit("ms")
    def track_opening_and_first_search(self, runs, size):
        return runs[size]["opening_ms"]

    def peakmem_serving(self, runs, size):
        """The peak counts mapped pages of the indexes too, which the system can take back."""
        with open_store(size) as db:
            for question in QUESTIONS:
                db.world("large").search(question)
