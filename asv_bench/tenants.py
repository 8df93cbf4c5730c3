"""One tenant's search: alone, among a tenth of the others, among 10,000, and while another thread loads in bulk."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import worlddb

from .stores import BULK, CALLS, SIZES, draw_texts, warm_times
from .workloads import draw_vectors, median_ratio, unit

TENANTS = 10_000
OWN_NODES = 1_000
NODES_EACH = SIZES[-1] // TENANTS
LOADED_NODES = min(SIZES[-1], 100_000)
PAUSE_S = 0.002
QUESTIONS, QUERIES = draw_texts(CALLS + 1, 1, words=4), draw_vectors(CALLS + 1, 2)


def fill(db, others):
    """The tenant's own nodes are the same in every store, and arrive in a hundred parts between the others'."""
    parts = np.array_split(np.arange(OWN_NODES), 100)
    own_texts, own_vectors = draw_texts(OWN_NODES, 3), draw_vectors(OWN_NODES, 3)
    for seed, (own, tenants) in enumerate(zip(parts, np.array_split(np.arange(others), 100), strict=True), 10):
        count = len(tenants) * NODES_EACH
        texts, vectors = draw_texts(count, seed), draw_vectors(count, seed)
        with db.transaction() as tx:
            tx.world("own").add([own_texts[row] for row in own], vectors=own_vectors[own])
            for first, tenant in zip(range(0, count, NODES_EACH), tenants, strict=True):
                rows = slice(first, first + NODES_EACH)
                tx.world(f"tenant-{tenant}").add(texts[rows], vectors=vectors[rows])
    db.optimize()
    return lambda i: db.world("own").search(QUESTIONS[i], vector=QUERIES[i])


def search_during_load(db, search):
    """Each time runs from when the search was due, so that the wait for the interpreter's lock counts."""
    batches = [(draw_texts(BULK, seed), draw_vectors(BULK, seed)) for seed in range(200, 200 + LOADED_NODES // BULK)]
    times = []
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(lambda: [db.world("bulk").add(texts, vectors=vectors) for texts, vectors in batches])
        while not (times and loading.done()):
            due = time.perf_counter() + PAUSE_S
            time.sleep(PAUSE_S)
            search(len(times) % CALLS)
            times.append(1000 * (time.perf_counter() - due))
        loading.result()
    return times


class Tenants:
    """Each ratio must be at most 1.5, and the p99 under 50 ms. A search uses both lanes."""

    timeout = 3600

    def setup_cache(self):
        others = {"alone": 0, "tenth": TENANTS // 10, "all": TENANTS}
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            stores = {name: stack.enter_context(worlddb.open(Path(folder, name), embedder=None)) for name in others}
            searches = {name: fill(db, others[name]) for name, db in stores.items()}
            return warm_times(searches) | {"loading": search_during_load(stores["all"], searches["all"])}

    @unit("ms")
    def track_search_among_all_p50(self, times):
        return float(np.median(times["all"]))

    @unit("times as long as in a tenth of the store")
    def track_tenfold_ratio(self, times):
        return median_ratio(times["all"], times["tenth"])

    @unit("times as long as alone")
    def track_among_10000_ratio(self, times):
        return median_ratio(times["all"], times["alone"])

    @unit("ms")
    def track_search_during_load_p99(self, times):
        return float(np.percentile(times["loading"], 99))

    @unit("ms")
    def track_search_during_load_longest(self, times):
        return max(times["loading"])
