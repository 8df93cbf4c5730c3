"""The floor for searching a whole store: bare FAISS, in memory, with no text and no filter."""

import faiss

from .data import DIMENSIONS, WHOLE, K
from .measuring import folder_bytes, steps, sweep, timed


def measure(data, folder, options):
    lists = round(data.rows**0.5)
    recipe = f"IVF{lists},PQ{DIMENSIONS // 2}x4fs,RFlat"
    yield "about", f"{recipe}, in memory; returns row numbers only"
    index = faiss.index_factory(DIMENSIONS, recipe, faiss.METRIC_INNER_PRODUCT)

    def load():
        index.train(data.vectors[: 50 * lists])
        index.add(data.vectors)
        faiss.write_index(index, str(folder / "index"))

    yield "load_s", timed(load)
    yield "disk_bytes", folder_bytes(folder)
    # For one query, waking a second thread costs more than it saves.
    faiss.omp_set_num_threads(1)

    def searcher(setting):
        faiss.extract_index_ivf(index).nprobe, index.k_factor = setting["nprobe"], setting["refine"]
        return lambda vector, scope, value: index.search(vector[None], K)[1][0]

    ladders = [[{"nprobe": count, "refine": refine} for count in steps(1, lists)] for refine in (10, 4, 2)]
    yield WHOLE, sweep(data, WHOLE, ladders, searcher)
