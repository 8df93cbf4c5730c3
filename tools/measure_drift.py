"""Measures recall@10 and speed in each neighbourhood of 100,000 clustered vectors, after new data has drifted in."""

import argparse
import tempfile
import time

import numpy as np

import worlddb

ROWS, CLUSTERS, QUERIES = 100_000, 1000, 100


def neighbourhoods(dimensions, cosine):
    """Return the first rows, the later ones, and queries by neighbourhood."""
    draw = np.random.default_rng(0)

    def directions(count):
        return around(np.zeros(dimensions), count, 0.5)

    def around(centres, count, cosine):
        centres = centres[draw.integers(0, len(centres), count)] if centres.ndim == 2 else centres
        rows = centres + draw.standard_normal((count, dimensions)) * np.sqrt((1 / cosine - 1) / dimensions)
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    centres, tight = directions(CLUSTERS), directions(1)
    first, later = [around(centres, ROWS, cosine), around(tight, 300, 0.94)], []
    queries = {"ordinary": around(centres, QUERIES, cosine), "tight from the start": around(tight, QUERIES, 0.94)}
    for name, own, count, closeness in [
        ("new and tight", directions(1), 600, 0.94),
        ("near-duplicates", directions(1), 300, 0.9995),
        ("new and loose", directions(1), 300, 0.6),
        ("inside an old one", first[0][:1], 200, 0.98),
        ("shifted", around(directions(1), 100, 0.5), 1500, 0.85),
    ]:
        later.append(around(own, count, closeness))
        queries[name] = around(own, QUERIES, closeness)
    return np.concatenate(first), np.concatenate(later), queries


def measure(world, queries, plan):
    floors = [world.search(vector=query, plan="exact")[-1].score for query in queries]
    found, times = 0, []
    for query, floor in zip(queries, floors, strict=True):
        start = time.thread_time()
        hits = world.search(vector=query, plan=plan)
        times.append(time.thread_time() - start)
        found += sum(hit.score >= floor for hit in hits)
    return f"{plan} {found / (10 * len(queries)):.3f} in {1000 * np.median(times):.2f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--cosine", type=float, default=0.5, help="between two rows of an ordinary cluster")
    arguments = parser.parse_args()
    first, later, queries = neighbourhoods(arguments.dimensions, arguments.cosine)
    with tempfile.TemporaryDirectory() as folder, worlddb.open(f"{folder}/s.wdb", embedder=None, sync=False) as db:
        world = db.world("points")
        for rows in (first, later):
            for batch in np.array_split(rows, 10):
                world.add(["point"] * len(batch), vectors=batch)
            db.optimize()
        for name, own in queries.items():
            print(f"{name:22}", *(measure(world, own, plan) for plan in ("auto", "codes")), sep="   ", flush=True)


if __name__ == "__main__":
    main()
