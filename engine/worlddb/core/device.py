"""Chooses between the CPU and a GPU for each job, and falls back to the CPU when the GPU cannot do it."""

import logging
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from worlddb_kernels import Kernels, load_kernels
from worlddb_kernels.ann_gpu import has_gpu, is_gpu_build
from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_ledger import Unavailable

if TYPE_CHECKING:
    from worlddb_kernels.cuda.backend import CudaKernels

T = TypeVar("T")

_log = logging.getLogger("worlddb")

CHOICES = ("auto", "cpu", "cuda")
BUDGET_MIN_BYTES = 1 << 20

# The CPU searches this many numbers in about a millisecond, which is a few times what launches and copies should cost.
_WORTH_FLOATS = 1 << 26
# Sending a row costs about as much as searching it this often on the CPU.
_SENDING_COST = 64


class Device:
    """With "cuda" every search of saved vectors and all pooling go to the GPU. With "auto" only large searches do."""

    def __init__(self, choice: str = "cpu", budget_bytes: int | None = None) -> None:
        self.choice, self._budget_bytes = choice, budget_bytes
        self._gpu: CudaKernels | None = None
        self._starting, self._has_warned_of_faiss = threading.Lock(), False
        # Why the GPU is not used, once that is known.
        self.problem: str | None = "device='cpu' was asked for" if choice == "cpu" else None
        if choice == "cuda" and self.gpu() is None:
            raise Unavailable(
                f"device='cuda' found no usable GPU: {self.problem}. It needs an NVIDIA card of compute capability 8 "
                "or more, its driver, and the extra: pip install 'worlddb[cuda]'. Or use device='auto'."
            )

    @cached_property
    def cpu(self) -> Kernels:
        # Loaded late: numba takes a second to import, and writers never need it.
        return load_kernels("numba")

    def gpu(self) -> "CudaKernels | None":
        """The first call looks for one, and checks it against a known answer."""
        if self._gpu is None and self.problem is None:
            with self._starting:
                if self._gpu is None and self.problem is None:
                    self._start()
        return self._gpu

    def for_search(self, searched_rows: int, table_rows: int, dimensions: int) -> bool:
        if self.problem is not None or (self.choice == "auto" and searched_rows * dimensions < _WORTH_FLOATS):
            return False
        if (gpu := self.gpu()) is None:
            return False
        streamed = table_rows - gpu.rows_that_fit(dimensions)
        return self.choice == "cuda" or searched_rows >= _SENDING_COST * streamed

    def for_faiss(self) -> bool:
        """FAISS meets a broken driver by aborting the process, so CuPy, which raises, tries the GPU first."""
        if self.choice == "cpu" or not is_gpu_build():
            return False
        if self.gpu() is not None:
            return has_gpu()
        if not self._has_warned_of_faiss:
            self._has_warned_of_faiss = True
            _log.warning("FAISS uses the CPU, since the GPU did not pass CuPy's check: %s", self.problem)
        return False

    def nearest_centres(self, rows: Rows, centres: Floats) -> Ordinals | None:
        """Return the centre with the highest dot product for each row, or None if the CPU should find them.

        The products are in half precision, so of two centres that are all but tied, either may win.
        """
        if self.choice == "auto" and len(rows) * centres.size < 64 * _WORTH_FLOATS:
            return None
        return self.run(lambda gpu: gpu.nearest_centres(rows, centres))

    def pool(
        self, vectors: Floats, rows: Ordinals, bounds: Integers, contents: Floats, temperature: float | None
    ) -> Floats:
        """As `Kernels.pool`. "auto" keeps it here, since sending the rows costs about as much as pooling them."""

        def job(kernels: Kernels) -> Floats:
            return kernels.pool(vectors, rows, bounds, contents, temperature)

        pooled = self.run(job) if self.choice == "cuda" else None
        return job(self.cpu) if pooled is None else pooled

    def run(self, job: Callable[["CudaKernels"], T]) -> T | None:
        """Return None if the GPU did not do the job, which must then be done on the CPU."""
        if (gpu := self.gpu()) is None:
            return None
        try:
            return job(gpu)
        except MemoryError as error:
            cause = str(error)
        except RuntimeError as error:
            # After most CUDA errors, every later call in the process fails too.
            self._gpu, self.problem = None, f"it failed ({error})"
            _log.warning("The GPU failed, so the CPU does its work from now on: %s", error)
            return None
        # Out here, the traceback no longer holds the job's arrays.
        gpu.shrink(BUDGET_MIN_BYTES)
        _log.warning("The GPU ran out of memory, so the CPU did this job. Its budget is now halved. %s", cause)
        return None

    def release(self) -> None:
        """Take the vectors off the device."""
        if (gpu := self._gpu) is not None:
            self.run(lambda _: gpu.release())

    def _start(self) -> None:
        try:
            import cupy  # noqa: F401 (before numba is loaded in vain)

            from worlddb_kernels.cuda.backend import CudaKernels
            from worlddb_kernels.cuda.known_answer import check_known_answer

            gpu = CudaKernels(self._budget_bytes)
            check_known_answer(gpu)
            self._gpu = gpu
        except ModuleNotFoundError as error:
            self.problem = f"{error.name} is not installed"
        # CuPy's errors for a missing driver, library or compiler share no narrower class.
        except Exception as error:
            self.problem = " ".join(str(error).split()).rstrip(".")[:300]
            if self.choice == "auto":
                _log.warning("CuPy is installed, but the GPU cannot be used, so the CPU is: %s", self.problem)
