"""What only the CUDA back end has: its compilation, its memory, and its check of a known answer."""

import ctypes
import gc
import sys
from importlib import metadata
from importlib.resources import files

import numpy as np
import pytest

from kernel_contract import check_pool, check_search, table_of
from vector_sets import noise, ordinals
from worlddb_kernels import Scope
from worlddb_kernels.cuda import launching
from worlddb_kernels.cuda.backend import CudaKernels
from worlddb_kernels.cuda.known_answer import check_known_answer
from worlddb_kernels.cuda.searching import split_keys

RANDOM = np.random.default_rng(0)
VECTORS, QUERIES = noise(RANDOM, 30_000, 50), noise(RANDOM, 20, 50)


def compile_for(architecture, source):
    """Return the size of the machine code, as NVRTC makes it for CuPy, and the compiler's log."""
    folder = metadata.distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib")
    nvrtc, program, size = ctypes.CDLL(folder / "libnvrtc.so.12"), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in (*launching.OPTIONS, f"--gpu-architecture={architecture}")]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    return size.value, log.value.decode()


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC has no build for this system")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_file_compiles_with_no_warning(architecture):
    names = {file.name for file in files("worlddb_kernels.cuda").iterdir() if file.name.endswith(".cu")}
    assert names == set(launching.FILES)
    for name in names:
        size, log = compile_for(architecture, launching.source_of(name))
        assert (size > 1000, log) == (True, "")
    assert "error" in compile_for(architecture, "__global__ void broken() { missing(); }")[1]


@pytest.mark.parametrize(
    ("scopes", "kernel"),
    [
        ([range(0, 30_000, 300)] * 20, "score_listed"),
        ([range(30_000)], "best_of_tiles_8"),
        ([range(1, 9000, 2)] * 20, "best_of_tiles_64"),
    ],
)
def test_the_device_alone_scores_within_a_thousandth(gpu, scopes, kernel):
    """Rescoring would hide a kernel that proposes poorly."""
    scopes, queries = list(map(ordinals, scopes)), QUERIES[: len(scopes)]
    found = split_keys(CudaKernels().propose(table_of(VECTORS), scopes, queries, 12))
    for rows, scores, scope, query in zip(*found, scopes, queries, strict=True):
        assert np.isin(rows, scope).all() and len(set(rows)) == 12
        np.testing.assert_allclose(scores, VECTORS[rows] @ query, atol=1e-3)
        np.testing.assert_allclose(scores, np.sort(VECTORS[scope] @ query)[:-13:-1], atol=1e-3)
    assert kernel in gpu.launches


def test_rows_and_scopes_are_sent_once_and_stay_in_half_precision(gpu):
    gc.collect()
    kernels, table, before = CudaKernels(), table_of(VECTORS), gpu.used_bytes
    scope = Scope(ordinals(range(20_000)))

    def sent_for(count):
        gpu.sent_bytes = 0
        kernels.nearest_many(table._replace(vectors=VECTORS[:count]), [scope], QUERIES[:1], 3)
        return gpu.sent_bytes

    assert sent_for(20_000) > VECTORS[:20_000].nbytes
    assert gpu.used_bytes - before < 1.3 * 20_000 * 64 * 2
    assert sent_for(20_000) < 1000
    assert VECTORS[20_000:].nbytes < sent_for(30_000) < VECTORS[20_000:].nbytes + 5000
    kernels.release()
    assert gpu.used_bytes == before


def test_a_table_above_the_budget_is_streamed_within_it(gpu):
    gc.collect()
    kernels, before = CudaKernels(2 << 20), gpu.used_bytes
    assert 0 < kernels.residence.rows_that_fit(50) < 15_000
    scopes = [range(30_000), range(0, 30_000, 200), range(29_000, 30_000), [5]]
    check_search(kernels, table_of(VECTORS), scopes, QUERIES[:4], 5)
    check_pool(kernels, VECTORS, [20_000, *[2] * 400], noise(RANDOM, 401, 50))
    assert gpu.peak_bytes - before <= 2 << 20


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("scoring.cu", "upper.z, lower.z", "lower.z, upper.z"),
        ("pooling.cu", "total += scale * totals", "total += totals"),
    ],
)
def test_the_known_answer_catches_a_faulty_kernel(gpu, monkeypatch, file, right, wrong):
    check_known_answer(CudaKernels())
    source_of = launching.source_of
    assert right in source_of(file)
    monkeypatch.setattr(launching, "source_of", lambda name: source_of(name).replace(right, wrong))
    with pytest.raises(RuntimeError, match="differs from the CPU"):
        check_known_answer(CudaKernels())
