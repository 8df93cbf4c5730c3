"""Runs the kernels' contract and their benchmark on a GPU, and says which targets are met. Anything missed exits 1.

It needs only NumPy, numba, CuPy and torch, and runs from a clone. Where faiss-gpu is installed, it checks that too.
"""

# ruff: noqa: E402 (the clone's folders go on the path first)

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path[:0] = [str(Path(__file__).parent.parent / folder) for folder in ("kernels", "tests")]

from kernel_contract import CASES, table_of
from worlddb_kernels import Scope, ann, ann_gpu
from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.cuda.known_answer import check_known_answer
from worlddb_kernels.cuda.segments import Segments

DIMENSIONS, K, TEMPERATURE = 384, 10, 0.1
# What share of the rows each scope has, in turn. Drawing scopes is slow, so only so many are distinct.
SHARES, DISTINCT_SCOPES = (0.001, 0.01, 0.1, 0.5), 64
CHILDREN_A_WORLD = 100


def median_s(call, finish, repeats=7):
    """The first run, which compiles and uploads, is left out."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        finish()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def benchmark(kernels, torch, device, rows, batch):
    """Yield each target's name, its figure, the least that meets it, and the times behind it."""

    def timed(call):
        return median_s(call, torch.cuda.synchronize if device == "cuda" else lambda: None)

    def draw(count):
        return torch.nn.functional.normalize(torch.randn(count, DIMENSIONS, device=device))

    halves = torch.cat([draw(len(part)).half() for part in torch.arange(rows).split(1 << 20)])
    vectors = np.concatenate([part.float().cpu().numpy() for part in halves.split(1 << 20)])
    table, queries = table_of(vectors), draw(batch)
    host_queries, whole = queries.cpu().numpy(), [Scope(np.arange(rows, dtype=np.uint32))]

    copy = torch.empty_like(halves)
    bandwidth = 2 * halves.nbytes / timed(lambda: copy.copy_(halves))
    copy = None
    one_s = timed(lambda: kernels.nearest_many(table, whole, host_queries[:1], K))
    times = f"{one_s * 1e3:.2f} ms; a copy moves {bandwidth / 1e9:.0f} GB/s"
    yield "One query, as a share of memory bandwidth", halves.nbytes / one_s / bandwidth, 0.7, times

    masks = torch.stack(
        [torch.rand(rows, device=device) < SHARES[n % len(SHARES)] for n in range(min(batch, DISTINCT_SCOPES))]
    )
    distinct = [Scope(mask.nonzero()[:, 0].cpu().numpy().astype(np.uint32)) for mask in masks]
    scopes, hidden = [distinct[n % len(distinct)] for n in range(batch)], ~masks

    def search_with_torch():
        # In parts, since all the scores at once would take 20 GB.
        parts = ((part @ halves.T).masked_fill_(hidden[: len(part)], -2) for part in queries.half().split(len(masks)))
        return torch.cat([scores.topk(K).values for scores in parts]).float().cpu().numpy()

    for (_, ours), theirs in zip(
        kernels.nearest_many(table, scopes, host_queries, K), search_with_torch(), strict=True
    ):
        np.testing.assert_allclose(ours, theirs[: len(ours)], atol=1e-3)
    ours_s, theirs_s = timed(lambda: kernels.nearest_many(table, scopes, host_queries, K)), timed(search_with_torch)
    device_s = timed(lambda: kernels.propose(table, [scope.rows(table) for scope in scopes], host_queries, 2 * K + 22))
    times = f"{ours_s * 1e3:.1f} ms, {device_s * 1e3:.1f} before float32 rescoring; torch {theirs_s * 1e3:.1f} ms"
    yield f"A batch of {batch:,} with a scope each, times torch's speed", theirs_s / ours_s, 2, times

    kernels.release()
    halves = masks = hidden = None
    yield pooling(kernels, torch, device, vectors, draw(-(-rows // CHILDREN_A_WORLD)), timed)


def pooling(kernels, torch, device, vectors, contents, timed):
    """Both sides start with the rows on the device, one side at a time."""
    count, gpu = len(vectors), kernels.gpu
    bounds = np.append(np.arange(0, count, CHILDREN_A_WORLD), count)
    segments = Segments(gpu, gpu.upload(vectors), np.arange(count, dtype=np.uint32), bounds, 0)
    anchors = gpu.upload(contents.cpu().numpy())
    ours_s, ours = (
        timed(lambda: segments.pool(anchors, TEMPERATURE, True)),
        segments.pool(anchors, TEMPERATURE, True).get(),
    )
    segments = None
    gpu.give_back()
    children, worlds = torch.from_numpy(vectors).to(device), torch.arange(count, device=device) // CHILDREN_A_WORLD

    def pool_with_torch():
        logits = contents[worlds].mul_(children).sum(1) / TEMPERATURE
        tops = torch.zeros(len(contents), device=device).scatter_reduce(0, worlds, logits, "amax", include_self=False)
        weights = (logits - tops[worlds]).exp()
        weights /= torch.zeros_like(tops).index_add_(0, worlds, weights)[worlds]
        return torch.nn.functional.normalize(contents.index_add(0, worlds, children * weights[:, None]))

    np.testing.assert_allclose(ours, pool_with_torch().cpu().numpy(), atol=1e-3)
    theirs_s = timed(pool_with_torch)
    return (
        "Attention pooling, times torch's speed",
        theirs_s / ours_s,
        2,
        f"{ours_s * 1e3:.1f} ms; torch {theirs_s * 1e3:.1f} ms",
    )


def check_faiss():
    vectors = np.random.default_rng(0).standard_normal((50_000, 64), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    owners = np.arange(len(vectors), dtype=np.uint32) + 7
    if built := ann_gpu.graph_on_gpu(vectors, owners):
        proposer = ann.Proposer.from_bytes(built.to_bytes())
        found = np.mean([owners[row] in proposer.propose(vectors[row], 10, 64)[0] for row in range(200)])
        yield "FAISS, hnsw: share of rows that find themselves", found, 0.95, "200 queries"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="the default needs 48 GB on the GPU and the host")
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--shim", action="store_true", help="try this script on the CPU; its times then mean nothing")
    options = parser.parse_args()
    if options.shim:
        import cuda_shim

        sys.modules["cupy"] = cuda_shim
    try:
        import torch

        kernels = CudaKernels()
    except (ImportError, RuntimeError) as error:
        sys.exit(f"This needs an NVIDIA GPU, CuPy and torch: {error}")
    print(f"On {kernels.gpu.name}, with {options.rows:,} rows of {DIMENSIONS} dimensions")
    for check in (check_known_answer, *CASES):
        check(kernels)
        print(f"passed  {check.__name__}", flush=True)
    parts = [benchmark(kernels, torch, "cpu" if options.shim else "cuda", options.rows, options.batch)]
    parts += [check_faiss()] if ann.has_faiss() and ann_gpu.has_gpu() else []
    missed = 0
    for name, figure, least, times in (row for part in parts for row in part):
        missed += figure < least
        print(
            f"{'met   ' if figure >= least else 'MISSED'}  {name}: {figure:.2f}, target {least} ({times})", flush=True
        )
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
