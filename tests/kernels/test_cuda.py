"""What only the CUDA back end has: its compilation, its memory, its streams, and its check of a known answer."""

import gc
import runpy
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from kernel_contract import check_pool, check_search, table_of
from stores import in_threads
from vector_sets import noise, ordinals, spans_of
from worlddb_kernels import load_kernels
from worlddb_kernels.compiled.masks import mark_rows
from worlddb_kernels.cuda import backend, launching, masks
from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.cuda.channel import Channel
from worlddb_kernels.cuda.known_answer import check_known_answer
from worlddb_kernels.cuda.owners import Owners
from worlddb_kernels.scopes import FixedScope, rows_of

pytestmark = pytest.mark.long

TOOLS = Path(__file__).parents[2] / "tools"
RANDOM = np.random.default_rng(0)
VECTORS, QUERIES = noise(RANDOM, 30_000, 50), noise(RANDOM, 600, 50)


def scope_of(nodes, lineage=None):
    return FixedScope(ordinals(nodes), lineage)


def alter(monkeypatch, file, right, wrong):
    source_of = launching.source_of
    assert right in source_of(file)
    monkeypatch.setattr(launching, "source_of", lambda name: source_of(name).replace(right, wrong))


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC has no build for this system")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_file_compiles_with_no_warning_and_spills_no_register(architecture):
    tool = runpy.run_path(TOOLS / "gpu_registers.py")
    names = {file.name for file in files("worlddb_kernels.cuda").iterdir() if file.name.endswith(".cu")}
    assert names == set(launching.FILES)
    usages = {usage.kernel: usage for name in names for usage in tool["usages"](architecture, name)}
    assert [usage for usage in usages.values() if usage.spilled_bytes or not usage.blocks] == []
    # The host launches four blocks for each multiprocessor, to run at once.
    assert usages["scan"].blocks >= 4
    assert "error" in tool["compile_for"](architecture, "__global__ void broken() { missing(); }")[1]


@pytest.mark.parametrize(
    ("scopes", "is_multiplied"),
    [
        ([range(0, 30_000, 300)] * 20, False),
        ([range(30_000)], False),
        ([range(start, 30_000, 50) for start in range(20)], False),
        ([range(1, 9000, 2)] * 20, True),
        # The two groups see rows that are far apart, and each skips the other's.
        ([range(n, 1500) for n in range(128)] + [range(28_000 + n, 29_900, 3) for n in range(70)], True),
    ],
)
def test_the_device_alone_scores_within_a_thousandth(gpu, scopes, is_multiplied):
    """Rescoring would hide a kernel that proposes poorly."""
    scopes, queries = list(map(ordinals, scopes)), QUERIES[: len(scopes)]
    found = CudaKernels().propose(table_of(VECTORS), list(map(FixedScope, scopes)), queries, 12)
    for rows, scores, scope, query in zip(found.nodes, found.scores, scopes, queries, strict=True):
        assert np.isin(rows, scope).all() and len(set(rows)) == 12
        np.testing.assert_allclose(scores, VECTORS[rows] @ query, atol=1e-3)
        np.testing.assert_allclose(scores, np.sort(VECTORS[scope] @ query)[:-13:-1], atol=1e-3)
    assert ("best_of_tiles" in gpu.launches) == is_multiplied


@pytest.mark.parametrize("irregular_share", [0, 0.01, 0.9])
def test_a_mask_has_the_rows_of_its_bitmap_whatever_the_containers(irregular_share):
    random, count = np.random.default_rng(1), 6 * 65_536 + 45
    spans = spans_of(np.where(random.random(count) < irregular_share, random.integers(0, 4, count), 1))
    table, owners = table_of(np.empty((spans[-1].sum(), 1), np.float32), spans), Owners()
    for saved in (33, 100_001, count):
        owners.extend_to(table._replace(spans=spans[:saved]))
    shares = np.repeat([1, 0.5, 0, 0.01, 0.9995, 0.0625, 0.5], 65_536)[:count]
    every = np.flatnonzero(random.random(count) < shares)
    for nodes in (every, every[every < 140_000], every[5:6], np.arange(0, 65_536, 16), np.arange(count)):
        for has_runs in (False, True):
            bitmap, mask = scope_of(nodes).bitmap, np.zeros(-(-len(table.vectors) // 32), np.uint32)
            if has_runs:
                bitmap.run_optimize()
            rows = rows_of(spans, ordinals(nodes), len(table.vectors))[0]
            assert mark_rows(np.frombuffer(bitmap.serialize(), np.uint8), spans, owners.plain, mask) == len(rows)
            assert np.array_equal(np.unpackbits(mask.view(np.uint8), bitorder="little").nonzero()[0], rows)


def test_spans_with_a_gap_or_beyond_the_vectors_are_refused(gpu):
    for spans in ([[0, 1], [2, 1]], [[0, 1], [1, 9]]):
        with pytest.raises(ValueError, match="end to end"):
            CudaKernels().nearest_many(table_of(VECTORS[:4], ordinals(spans)), [scope_of([1])], QUERIES[:1], 1)


def test_rows_and_scopes_are_sent_once_and_then_only_what_is_new(gpu):
    gc.collect()
    kernels, table, before = CudaKernels(), table_of(VECTORS), gpu.used_bytes

    def sent_for(saved, count):
        gpu.sent_bytes, own = 0, table._replace(vectors=VECTORS[:saved], spans=table.spans[:saved])
        check_search(kernels, own, [range(count), range(0, count, 200)] * 2, QUERIES[:4], 3, ["all", "few"] * 2)
        return gpu.sent_bytes

    first, again = sent_for(20_000, 20_000), sent_for(20_000, 20_000)
    # One mask and one list serve all four queries.
    assert 20_000 // 8 < first - again - VECTORS[:20_000].nbytes < 20_000 // 8 + 4 * 100 + 16
    assert again < 2000 and sent_for(20_000, 20_400) == again
    assert 0 < sent_for(20_400, 20_400) - again - VECTORS[:400].nbytes < 80
    kernels.release()
    assert gpu.used_bytes == before


def test_a_repeated_batch_allocates_nothing_and_runs_no_python_for_each_query(gpu):
    kernels, table = CudaKernels(), table_of(VECTORS)
    scopes = [scope_of(range(n, 30_000, 2000)) for n in range(250)]

    def lines_run(count):
        lines = []

        def trace(frame, event, _):
            lines.append(event)
            return trace if "worlddb_kernels" in frame.f_code.co_filename else None

        sys.settrace(trace)
        kernels.nearest_many(table, scopes[:count], QUERIES[:count], 3)
        sys.settrace(None)
        return lines.count("line")

    # Once for each channel.
    for count in (250, 250, 10, 10):
        lines_run(count)
    allocations = gpu.allocations
    assert lines_run(250) == lines_run(10) > 0
    assert gpu.allocations == allocations


def test_a_pass_is_rescored_while_the_next_is_on_the_device(gpu, monkeypatch):
    rescore, queued = backend.rescore_proposals, []
    monkeypatch.setattr(
        backend, "rescore_proposals", lambda *given: queued.append(gpu.launches.count("scan")) or rescore(*given)
    )
    check_search(CudaKernels(), table_of(VECTORS[:900]), [range(n, n + 20) for n in range(600)], QUERIES, 3)
    assert queued == [2, 3, 3]


def test_a_channel_takes_no_block_that_another_streams_kernels_may_still_read(gpu, monkeypatch):
    device, size, dropped = launching.Gpu(), 1 << 16, []

    def pool_meanwhile(_):
        dropped.append(launching.address_of(device.empty(size, np.uint8)))

    monkeypatch.setattr(device, "free_unused", lambda: in_threads(1, pool_meanwhile))
    address, _ = Channel(device).reserve(size, size, size)
    assert len(dropped) == 1 and address not in dropped


def test_threads_share_the_channels_while_scopes_come_and_go(gpu):
    kernels, table = CudaKernels(1 << 20), table_of(VECTORS[:4000])

    def search(thread):
        for turn in range(12):
            scopes = [range(thread + turn + n, 4000, 20) for n in range(12)]
            found = check_search(kernels, table, scopes, QUERIES[turn : turn + 12], 2)
        return len(found)

    assert in_threads(3, search) == [12] * 3


@pytest.mark.parametrize("entries_max", [1 << 16, 40])
def test_scopes_beyond_their_share_of_the_budget_take_turns(gpu, monkeypatch, entries_max):
    monkeypatch.setattr(masks, "_ENTRIES_MAX", entries_max)
    kernels, table = CudaKernels(1 << 20), table_of(VECTORS[:4000])
    for _ in range(2):
        check_search(kernels, table, [range(n, 4000, 20) for n in range(130)], QUERIES[:130], 2, range(130))
    assert gpu.launches.count("scan") >= 4


def test_a_table_above_the_budget_is_streamed_within_it(gpu):
    gc.collect()
    kernels, before = CudaKernels(2 << 20), gpu.used_bytes
    assert 0 < kernels.rows_that_fit(50) < 15_000
    scopes = [range(30_000), range(0, 30_000, 200), range(29_000, 30_000), [5], range(10_000, 30_000)]
    check_search(kernels, table_of(VECTORS), scopes, QUERIES[:5], 5)
    assert "best_of_tiles" in gpu.launches
    check_pool(kernels, VECTORS, [20_000, *[2] * 400], noise(RANDOM, 401, 50))
    assert kernels.nearest_centres(VECTORS[:1500], VECTORS[:100]) is not None
    assert gpu.peak_bytes - before <= 2 << 20


def test_the_budget_caps_the_blocks_that_the_pool_keeps_too(gpu):
    gc.collect()
    kernels, before = CudaKernels(1 << 20), gpu.used_bytes
    for size in range(300_000, 900_000, 100_000):
        kernels.gpu.empty(size, np.uint8)
    with pytest.raises(MemoryError):
        kernels.gpu.empty((1 << 20) + 1, np.uint8)
    assert gpu.peak_bytes - before <= 1 << 20


@pytest.mark.parametrize(
    ("dtype", "dimensions", "centre_count"), [(np.float32, 50, 300), (np.float16, 7, 1), (np.float16, 130, 70)]
)
def test_rows_go_to_the_centre_with_the_highest_product(gpu, dtype, dimensions, centre_count):
    random = np.random.default_rng(2)
    rows = (noise(random, 700, dimensions) * random.uniform(0.1, 90, (700, 1))).astype(dtype)
    centres = noise(random, centre_count, dimensions) * random.uniform(10, 40, (centre_count, 1)).astype(np.float32)
    rows[3] = 0
    kernels, products = CudaKernels(2 << 20), rows.astype(np.float32) @ centres.T
    found = kernels.nearest_centres(rows, centres)
    assert found.dtype == np.uint32 and np.mean(found == products.argmax(axis=1)) > 0.99
    lost = products.max(axis=1) - products[np.arange(700), found]
    assert (lost <= 0.002 * 40 * np.linalg.norm(rows.astype(np.float32), axis=1)).all()
    assert len(kernels.nearest_centres(rows[:0], centres)) == 0
    assert kernels.nearest_centres(rows, np.ones((3000, dimensions), np.float32)) is None
    with pytest.raises(ValueError, match="cannot be assigned"):
        kernels.nearest_centres(rows[:, 1:], centres)


def test_a_row_outside_its_scope_is_never_returned_even_by_a_faulty_kernel(gpu, monkeypatch):
    search = table_of(VECTORS[:2000]), [scope_of(range(0, 2000, 2))], VECTORS[1:2], 3
    assert np.array_equal(CudaKernels().nearest_many(*search).nodes, load_kernels("numpy").nearest_many(*search).nodes)
    alter(monkeypatch, "scanning.cu", "scope[row / 32] >> row % 32 & 1", "true")
    with pytest.raises(RuntimeError, match="outside a query's scope"):
        CudaKernels().nearest_many(*search)


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("multiplying.cu", "late.x, late.y", "late.y, late.x"),
        ("multiplying.cu", "await_copy_groups<STAGES - 2>", "await_copy_groups<STAGES - 1>"),
        ("pooling.cu", "total += scale * totals", "total += totals"),
    ],
)
def test_the_known_answer_catches_a_faulty_kernel(gpu, monkeypatch, file, right, wrong):
    check_known_answer(CudaKernels())
    alter(monkeypatch, file, right, wrong)
    with pytest.raises(RuntimeError, match="differs from the CPU"):
        check_known_answer(CudaKernels())


def test_the_command_for_a_card_runs_under_the_stand_in_and_keeps_its_store(tmp_path):
    options = ["--rows=600", "--dimensions=16", "--tenants=4", "--batch=8", "--repeats=1", f"--store={tmp_path}"]
    command = [sys.executable, TOOLS / "gpu_check.py", "--shim", "--no-contract", *options]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert "600 more rows" in first and " 0 more rows" in second
    assert second.count("A batch of 8 with") == 2 and "One query, as a share" in second
