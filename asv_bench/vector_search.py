"""`search(vector=...)` over 200,000 rows, beside a NumPy matrix product and top-k on the same rows."""

import tempfile

import numpy as np

import worlddb

from .workloads import draw_vectors, median_ratio, take_turns, unit

ROWS = 200_000
BATCH = 10_000
QUERIES = 200
SHAPES = ["clustered", "noise"]


def numpy_top_10(rows, query):
    scores = rows @ query
    best = np.argpartition(scores, -10)[-10:]
    return best[np.argsort(-scores[best])]


def measure(shape):
    rows, queries = draw_vectors(ROWS, 1, shape), draw_vectors(QUERIES, 2, shape)
    with tempfile.TemporaryDirectory() as folder, worlddb.open(folder, embedder=None) as db:
        world = db.world("a")
        for start in range(0, ROWS, BATCH):
            world.add([str(row) for row in range(start, start + BATCH)], vectors=rows[start : start + BATCH])
        db.optimize()
        found = [{int(hit.text) for hit in world.search(vector=query)} for query in queries]
        recall = np.mean([len(ids & set(numpy_top_10(rows, q))) / 10 for ids, q in zip(found, queries, strict=True)])
        ours, theirs = take_turns(lambda i: world.search(vector=queries[i]), lambda i: numpy_top_10(rows, queries[i]))
    return {"ours": ours, "numpy": theirs, "recall": float(recall)}


class VectorSearch:
    params = SHAPES
    param_names = ("data",)
    timeout = 600

    def setup_cache(self):
        return {shape: measure(shape) for shape in SHAPES}

    @unit("ms")
    def track_search_p50(self, runs, shape):
        return float(np.median(runs[shape]["ours"]))

    @unit("ms")
    def track_numpy_p50(self, runs, shape):
        return float(np.median(runs[shape]["numpy"]))

    @unit("times faster than NumPy")
    def track_speedup(self, runs, shape):
        return median_ratio(runs[shape]["numpy"], runs[shape]["ours"])

    @unit("recall@10")
    def track_recall(self, runs, shape):
        return runs[shape]["recall"]
