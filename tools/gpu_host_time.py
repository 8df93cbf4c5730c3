"""Measures the CPU time that a search on a GPU takes on the host. It needs no card: CuPy is the tests' stand-in.

The stand-in's work as a device is taken off. Its cost for each call is left in, in place of CuPy's and the driver's.
"""

# ruff: noqa: E402 (the clone's folders go on the path first)

import argparse
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np

sys.path[:0] = [str(Path(__file__).parent.parent / folder) for folder in ("engine", "ledger", "kernels", "tests")]

import cuda_shim
import worlddb
from worlddb.core.device import Device
from worlddb_kernels.cuda.backend import CudaKernels

DIMENSIONS, TENANTS, TENANT_ROWS = 384, 1024, 100
WORLD_DIMENSIONS, ADDED_AT_ONCE = 8, 100_000


def host_s():
    return time.thread_time() - cuda_shim.device.busy_s


def host_ms(call, repeats, before=lambda: None):
    """Return the median time of the whole call, and of the part from the scopes to the exact best nodes."""
    nearest_many, inner, times = CudaKernels.nearest_many, [], []

    def timed(*arguments):
        start = host_s()
        found = nearest_many(*arguments)
        inner.append(host_s() - start)
        return found

    CudaKernels.nearest_many = timed
    for _ in range(repeats + 2):
        before()
        start = host_s()
        found = call()
        times.append(host_s() - start)
        del found
    CudaKernels.nearest_many = nearest_many
    return 1e3 * np.median(times[2:]), 1e3 * np.median(inner[2:])


def show(name, times):
    print(f"{name:<58}{times[0]:>9.3f}{times[1]:>10.3f}", flush=True)


def tenants(folder, random):
    with worlddb.open(folder / "tenants.wdb", embedder=None, sync=False, device="cuda") as db:
        if not db.world("").count():
            db.define_space("default", dtype="float16")
            for tenant in range(TENANTS):
                vectors = random.standard_normal((TENANT_ROWS, DIMENSIONS), np.float32)
                db.world(f"t{tenant}").add([f"note {n}" for n in range(TENANT_ROWS)], vectors=vectors)
        db.optimize()
        queries = random.standard_normal((TENANTS, DIMENSIONS), np.float32)
        searches, world, rest = (
            [{"world": f"t{n}", "vector": row} for n, row in enumerate(queries)],
            db.world("t0"),
            iter(queries),
        )
        show("One query", host_ms(lambda: world.search(vector=next(rest)), 300))
        # Playing a card empties the CPU's caches. The channels still hold this query's keys, so the kernels can rest.
        for is_idle in (False, False, True):
            world.search(vector=queries[0])
            cuda_shim.device.is_idle = is_idle
        show("One query again, with no kernel run", host_ms(lambda: world.search(vector=queries[0]), 300))
        cuda_shim.device.is_idle = False
        show("1,024 queries in one world", host_ms(lambda: world.search_many(vectors=queries), 5))
        show("1,024 queries with a world each", host_ms(lambda: db.search_many(searches), 5))
        show(
            "The same, after an add",
            host_ms(lambda: db.search_many(searches), 5, lambda: world.add(["new"], vectors=queries[:1])),
        )


def large_world(folder, random, rows):
    """The stand-in would take minutes for each scan, so its kernels do not run, and there are no saved hits."""
    with worlddb.open(folder / "world.wdb", embedder=None, sync=False, device="cpu") as db:
        for first in range(db.world("w").count(), rows, ADDED_AT_ONCE):
            vectors = random.standard_normal((min(ADDED_AT_ONCE, rows - first), WORLD_DIMENSIONS), np.float32)
            db.world("w").add([""] * len(vectors), vectors=vectors)
    # Kernels that do not run cannot serve the job that builds the lists.
    Device.nearest_centres = lambda *_: None
    with worlddb.open(folder / "world.wdb", embedder=None, sync=False, device="cuda") as db:
        cuda_shim.device.is_idle, world, query = (
            True,
            db.world("w"),
            random.standard_normal((1, WORLD_DIMENSIONS), np.float32),
        )
        world.add(["new"], vectors=query)
        show(f"One query in a world of {rows:,} rows", host_ms(lambda: world.search(vector=query), 100))
        show(
            "The same, after an add",
            host_ms(lambda: world.search(vector=query), 100, lambda: world.add(["new"], vectors=query)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world-rows", type=int, default=10_000_000, help="0 leaves out the large world")
    parser.add_argument("--stores", type=Path, help="keep the stores here, so that the next run need not load them")
    options, random = parser.parse_args(), np.random.default_rng(0)
    sys.modules["cupy"], cuda_shim.device.total_bytes = cuda_shim, 8 << 30
    print(f"{'Host milliseconds':<58}{'the call':>9}{'GPU lane':>10}")
    with nullcontext(options.stores) if options.stores else tempfile.TemporaryDirectory() as folder:
        tenants(Path(folder), random)
        if options.world_rows:
            large_world(Path(folder), random, options.world_rows)


if __name__ == "__main__":
    main()
