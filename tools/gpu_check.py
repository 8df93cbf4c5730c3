"""Checks the GPU path on a card, and measures it through the public API. Anything missed exits 1.

It runs from a clone with no network, given the core dependencies, CuPy and torch. With cuVS, it checks FAISS too.
"""

# ruff: noqa: E402 (the clone's folders go on the path first)

import argparse
import importlib.util
import itertools
import platform
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

sys.path[:0] = [str(Path(__file__).parent.parent / folder) for folder in ("engine", "ledger", "kernels", "tests")]

import worlddb
from kernel_contract import CASES
from worlddb_kernels import ann, ann_gpu, unit_rows
from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.cuda.known_answer import check_known_answer
from worlddb_kernels.cuda.launching import address_of
from worlddb_kernels.cuda.measuring import measure
from worlddb_kernels.cuda.segments import Segments

K, TEMPERATURE, CHILDREN_A_WORLD = 10, 0.1, 100
# Tenants are the leaves of a tree of worlds, and their rows are added in turn, so each scope is scattered.
TREE, TURNS = (4, 16, 16), 4
WRITE_EVERY_S, WRITTEN = 0.01, "written"
POOLED_ROWS_MAX, TORCH_QUERIES = 4_000_000, 128


class Corpus:
    """Rows that can be made again from their seeds, one `add` at a time."""

    def __init__(self, rows, dimensions, tenants):
        self.rows, self.dimensions, self.tenants = rows, dimensions, tenants
        self.bounds = np.linspace(0, rows, TURNS * tenants + 1).astype(int)

    def part(self, number):
        shape = self.bounds[number + 1] - self.bounds[number], self.dimensions
        return np.random.default_rng(number).integers(-127, 128, shape, np.int8).astype(np.float32)

    def path(self, tenant, depth=3):
        return tuple(map(str, np.unravel_index(tenant * np.prod(TREE) // self.tenants, TREE)))[:depth]

    def load(self, db):
        """It goes on from where an earlier run stopped."""
        start, loaded = time.perf_counter(), db.world("").count(type="event")
        if loaded not in self.bounds:
            sys.exit("That store was made with other options. Name a new folder.")
        if not loaded:
            db.define_space("default", dtype="float16", dimensions=self.dimensions)
        for number in range(self.bounds.searchsorted(loaded), len(self.bounds) - 1):
            if len(rows := self.part(number)):
                db.world(self.path(number % self.tenants)).add([""] * len(rows), vectors=rows)
        db.optimize()
        print(f"loaded  {self.rows - loaded:,} more rows in {time.perf_counter() - start:.0f} s", flush=True)


def median_s(call, repeats, before=lambda: None):
    """The first run, which compiles and uploads, is left out."""
    times = []
    for _ in range(repeats + 1):
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def add_one(db, corpus, tenant):
    vector = np.random.default_rng().standard_normal((1, corpus.dimensions))
    db.world(corpus.path(tenant % corpus.tenants)).add([WRITTEN], type=WRITTEN, vectors=vector)


@contextmanager
def writing(db, corpus):
    """Meanwhile a thread adds to one tenant after another."""
    stop, failures = threading.Event(), []

    def write():
        try:
            for tenant in itertools.count():
                add_one(db, corpus, tenant)
                if stop.wait(WRITE_EVERY_S):
                    return
        except Exception as error:
            failures.append(error)

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stop.set()
        writer.join()
    if failures:
        raise failures[0]


def copy_bandwidth(gpu, size, repeats):
    source, target = gpu.empty(size, np.uint8), gpu.empty(size, np.uint8)
    return 2 * size / median_s(lambda: (gpu.move(address_of(source), address_of(target), size), gpu.finish()), repeats)


def one_query(db, corpus, query, bandwidth, repeats):
    """Yield each target's name, its figure, the bounds that meet it, and the times behind it."""

    def search():
        return db.search_many([{"world": "", "vector": query, "k": K}])

    quiet_s = median_s(search, 5 * repeats)
    added_s = median_s(search, 5 * repeats, lambda: add_one(db, corpus, 0))
    with writing(db, corpus):
        busy_s = median_s(search, 5 * repeats)
    share = 2 * corpus.rows * corpus.dimensions / busy_s / bandwidth
    times = f"{busy_s * 1e3:.2f} ms, or {quiet_s * 1e3:.2f} with no writer; a copy moves {bandwidth / 1e9:.0f} GB/s"
    yield "One query, as a share of memory bandwidth", share, (0.85, np.inf), times
    yield (
        "Milliseconds that one add costs the next search",
        (added_s - quiet_s) * 1e3,
        (-np.inf, 1),
        "in the root world",
    )


class TorchSearch:
    """The rows and each query's mask are on the device beforehand."""

    def __init__(self, torch, device, corpus):
        self.torch, self.device, self.corpus = torch, device, corpus
        self.halves = torch.empty((corpus.rows, corpus.dimensions), dtype=torch.float16, device=device)
        for number, (first, end) in enumerate(itertools.pairwise(corpus.bounds)):
            self.halves[first:end] = torch.nn.functional.normalize(torch.from_numpy(corpus.part(number)).to(device))
        tenants = np.repeat(np.arange(len(corpus.bounds) - 1) % corpus.tenants, np.diff(corpus.bounds))
        self.tenants = torch.from_numpy(tenants).to(device)

    def prepare(self, paths, queries):
        torch, leaves = self.torch, list(map(self.corpus.path, range(self.corpus.tenants)))
        hidden = torch.empty((len(paths), self.corpus.rows), dtype=torch.bool, device=self.device)
        for row, path in enumerate(paths):
            hidden[row] = torch.tensor([leaf[: len(path)] != path for leaf in leaves], device=self.device)[self.tenants]
        # In parts, since all the scores at once would take 20 GB.
        parts = list(
            zip(
                torch.from_numpy(queries).to(self.device).half().split(TORCH_QUERIES),
                hidden.split(TORCH_QUERIES),
                strict=True,
            )
        )

        def search():
            best = [(own @ self.halves.T).masked_fill_(mask, -2).topk(K).values for own, mask in parts]
            return torch.cat(best).float().cpu().numpy()

        return search


def batches(db, corpus, queries, rival, repeats):
    for name, depths in (("a tenant each", [3]), ("scopes from a tenant to all", [3, 2, 1, 0])):
        paths = [corpus.path(n * 37 % corpus.tenants, depths[n % len(depths)]) for n in range(len(queries))]
        searches = [{"world": path, "vector": query, "k": K} for path, query in zip(paths, queries, strict=True)]
        quiet_s = median_s(search := lambda searches=searches: db.search_many(searches), repeats)
        with writing(db, corpus):
            busy_s, found = median_s(search, repeats), search()
        for path, hits in zip(paths, found, strict=True):
            if len(hits) != K or any(tuple(hit.world.split("/"))[: len(path)] != path for hit in hits):
                sys.exit(f"FAILED  A search of {path} gave too few hits, or one from another world.")
        times, ratio = f"{busy_s * 1e3:.1f} ms, or {quiet_s * 1e3:.1f} with no writer", np.nan
        if rival:
            with_torch = rival.prepare(paths, queries)
            for hits, theirs in zip(found, with_torch(), strict=True):
                ours = [hit.score for hit in hits if hit.text != WRITTEN]
                np.testing.assert_allclose(ours, theirs[: len(ours)], atol=2e-3)
            theirs_s, with_torch = median_s(with_torch, repeats), None
            times, ratio = f"{times}; torch {theirs_s * 1e3:.1f} ms", theirs_s / busy_s
        yield f"A batch of {len(queries):,} with {name}, times torch's speed", ratio, (3, np.inf), times


def pooling(gpu, torch, device, vectors, repeats):
    """Both sides start with the rows on the device, one side at a time."""
    count, anchors = len(vectors), np.ascontiguousarray(vectors[::CHILDREN_A_WORLD])
    bounds = np.append(np.arange(0, count, CHILDREN_A_WORLD), count)
    segments, own = (
        Segments(gpu, gpu.upload(vectors), np.arange(count, dtype=np.uint32), bounds, 0),
        gpu.upload(anchors),
    )
    ours_s = median_s(lambda: (segments.pool(own, TEMPERATURE, True), gpu.finish()), repeats)
    ours, segments = segments.pool(own, TEMPERATURE, True).get(), None
    gpu.free_unused()
    children, contents = torch.from_numpy(vectors).to(device), torch.from_numpy(anchors).to(device)
    worlds = torch.arange(count, device=device) // CHILDREN_A_WORLD

    def pool_with_torch():
        logits = contents[worlds].mul_(children).sum(1) / TEMPERATURE
        tops = torch.zeros(len(contents), device=device).scatter_reduce(0, worlds, logits, "amax", include_self=False)
        weights = (logits - tops[worlds]).exp()
        weights /= torch.zeros_like(tops).index_add_(0, worlds, weights)[worlds]
        return torch.nn.functional.normalize(contents.index_add(0, worlds, children * weights[:, None]))

    np.testing.assert_allclose(ours, pool_with_torch().cpu().numpy(), atol=1e-3)
    theirs_s = median_s(lambda: float(pool_with_torch()[0, 0]), repeats)
    times = f"{ours_s * 1e3:.1f} ms; torch {theirs_s * 1e3:.1f} ms"
    return "Attention pooling, times torch's speed", theirs_s / ours_s, (2, np.inf), times


def faiss_graph():
    vectors = unit_rows(np.random.default_rng(0).standard_normal((50_000, 64), np.float32))
    owners = np.arange(len(vectors), dtype=np.uint32) + 7
    if built := ann_gpu.graph_on_gpu(vectors, owners):
        proposer = ann.Proposer.from_bytes(built.to_bytes())
        found = np.mean([owners[row] in proposer.propose(vectors[row], 10, 64)[0] for row in range(200)])
        yield "FAISS's graph, the share of rows that find themselves", found, (0.95, np.inf), "200 queries"


def benchmark(kernels, options, folder):
    corpus, repeats = Corpus(options.rows, options.dimensions, options.tenants), options.repeats
    queries = unit_rows(np.random.default_rng(1 << 20).standard_normal((options.batch, corpus.dimensions)))
    bandwidth = copy_bandwidth(
        kernels.gpu, min(2 * corpus.rows * corpus.dimensions, kernels.budget_bytes // 4), repeats
    )
    kernels.release()
    torch, device = (
        importlib.util.find_spec("torch") and importlib.import_module("torch"),
        "cpu" if options.shim else "cuda",
    )
    with worlddb.open(folder, embedder=None, sync=False, device="cuda") as db:
        corpus.load(db)
        yield from one_query(db, corpus, queries[0], bandwidth, repeats)
        rival = torch and TorchSearch(torch, device, corpus)
        yield from batches(db, corpus, queries, rival, repeats)
    if torch:
        vectors, rival = rival.halves[:POOLED_ROWS_MAX].cpu().float().numpy(), None
        torch.cuda.empty_cache()
        yield pooling(kernels.gpu, torch, device, vectors, repeats)
    if ann_gpu.is_gpu_build() and ann_gpu.has_gpu():
        yield from faiss_graph()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="the default needs 48 GB on the GPU and the host")
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--tenants", type=int, default=1024, choices=[1 << n for n in range(11)], metavar="N")
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--store", type=Path, help="keep the store here, so that the next run need not load it")
    parser.add_argument("--no-contract", action="store_true", help="leave out the kernels' test cases")
    parser.add_argument("--shim", action="store_true", help="rehearse on the CPU; the times then mean nothing")
    options = parser.parse_args()
    if options.rows < (K + TURNS) * options.tenants:
        parser.error(f"each tenant needs {K + TURNS} rows")
    if options.shim:
        import cuda_shim

        sys.modules["cupy"] = cuda_shim
    try:
        kernels = CudaKernels()
    except (ImportError, RuntimeError) as error:
        sys.exit(f"This needs an NVIDIA GPU and CuPy: {error}")
    print(
        f"On {kernels.gpu.name} and Python {platform.python_version()}, {options.rows:,} rows of {options.dimensions}"
    )
    for check in (check_known_answer, *([] if options.no_contract else CASES)):
        check(kernels)
        print(f"passed  {check.__name__}", flush=True)
    print("timed  ", ", ".join(f"{name} {seconds:.2g}" for name, seconds in measure(kernels)._asdict().items()))
    missed = 0
    with nullcontext(options.store) if options.store else tempfile.TemporaryDirectory() as folder:
        for name, figure, (least, most), times in benchmark(kernels, options, Path(folder, "store.wdb")):
            verdict = "met    " if least <= figure <= most else "NO TORCH" if np.isnan(figure) else "MISSED "
            missed += verdict != "met    "
            print(f"{verdict} {name}: {figure:.2f}, target {least if most == np.inf else most} ({times})", flush=True)
    sys.exit(bool(missed) and not options.shim)


if __name__ == "__main__":
    main()
