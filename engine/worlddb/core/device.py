"""Chooses between the CPU and a GPU for each job, and falls back to the CPU when the GPU cannot do it."""

import logging
import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from worlddb.core.pace import Pace
from worlddb_kernels import Kernels, load_kernels
from worlddb_kernels.ann_gpu import has_gpu, is_gpu_build
from worlddb_kernels.arrays import Floats, Integers, Ordinals, Rows
from worlddb_kernels.timing import CpuSpeeds, measure_cpu
from worlddb_ledger import Unavailable, usable_cores

if TYPE_CHECKING:
    from worlddb_kernels.cuda.backend import CudaKernels
    from worlddb_kernels.cuda.measuring import Speeds

T = TypeVar("T")

_log = logging.getLogger("worlddb")

CHOICES = ("auto", "cpu", "cuda")
BUDGET_MIN_BYTES = 1 << 20

# Starting a GPU takes seconds, so "auto" waits until the CPU has spent this long on work that a GPU might speed up.
_STARTING_S = 1.0
# A GPU's launches and copies alone take about this long.
_SHORT_S = 2e-4


class SearchBatch(NamedTuple):
    """What the time of a batch of searches depends on."""

    table: Hashable
    table_rows: int
    dimensions: int
    is_exact: bool
    queries: int
    searched_rows: int
    k: int

    @property
    def sort(self) -> Hashable:
        """The same for batches whose sizes are within about 40% of each other."""
        return self.table, self.is_exact, *[(each * each).bit_length() for each in self[-3:]]


class Device:
    """With "cuda" every search of saved vectors and all pooling go to the GPU. With "auto", what is faster there."""

    def __init__(self, choice: str = "cpu", budget_bytes: int | None = None) -> None:
        self.choice, self._budget_bytes = choice, budget_bytes
        self._gpu: CudaKernels | None = None
        self._starting, self._has_warned_of_faiss = threading.RLock(), False
        # Why the GPU is not used, once that is known.
        self.problem: str | None = "device='cpu' was asked for" if choice == "cpu" else None
        if choice == "auto" and find_spec("cupy") is None:
            self.problem = "cupy is not installed"
        self._pace, self._spent_s = Pace(), 0.0
        self._speeds: Speeds | None = None
        if choice == "cuda" and self.gpu() is None:
            raise Unavailable(
                f"device='cuda' found no usable GPU: {self.problem}. It needs an NVIDIA card of compute capability 8 "
                "or more, its driver, and an extra: pip install 'worlddb[cuda12]', or 'worlddb[cuda13]' for CUDA 13. "
                "Or use device='auto'."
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

    def for_search(self, batch: SearchBatch) -> bool:
        """Whether "auto" takes the GPU. Whichever way the batch then goes, `record` its time."""
        numbers = batch.searched_rows * batch.dimensions
        # Codes and lists can skip any share of the rows, so only an exact search has a least time.
        cpu_least_s = numbers * self._cpu_speeds.scanned_s / min(batch.queries, self._cores) if batch.is_exact else 0.0
        if (speeds := self._measured(cpu_least_s)) is None or (gpu := self._gpu) is None:
            return False
        resident, row_s = (
            min(batch.table_rows, gpu.rows_that_fit(batch.dimensions)),
            4 * batch.dimensions * speeds.sent_s,
        )
        estimate_s = speeds.search_s(batch.queries, numbers, batch.table_rows * batch.dimensions)
        estimate_s += (batch.table_rows - resident) * row_s
        sending_s = max(0, resident - gpu.rows_held(batch.table)) * row_s
        return self._pace.prefers_gpu(batch.sort, estimate_s, cpu_least_s, sending_s)

    def record(self, batch: SearchBatch, is_on_gpu: bool, seconds: float) -> None:
        self._spent_s += seconds if seconds > _SHORT_S else 0
        self._pace.record(batch.sort, is_on_gpu, seconds)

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
        if self.choice == "auto" and self.problem is None:
            cpu_s = len(rows) * centres.size * self._cpu_speeds.product_s
            speeds = self._measured(cpu_s)
            if speeds is None or speeds.assigning_s(len(rows), rows.nbytes + centres.nbytes, centres.size) >= cpu_s:
                self._spent_s += cpu_s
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

    @cached_property
    def _cpu_speeds(self) -> CpuSpeeds:
        return measure_cpu(self.cpu)

    @cached_property
    def _cores(self) -> int:
        return usable_cores()

    def _measured(self, cpu_s: float) -> "Speeds | None":
        """Start the GPU and time it, once the CPU's work so far, with these seconds more, is worth that."""
        if self._speeds is None and self._spent_s + cpu_s >= _STARTING_S and self.gpu() is not None:
            from worlddb_kernels.cuda.measuring import measure

            with self._starting:
                self._speeds = self._speeds or self.run(measure)
        return self._speeds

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
