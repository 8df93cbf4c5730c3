"""Decides, from measured times alone, whether a batch is faster on the CPU or on the GPU."""

import threading
from collections import deque
from collections.abc import Hashable

# The least of this many runs counts, since a first one fills caches.
_RUNS = 4
# The GPU must be this much faster, because batches of one sort differ a little.
_MARGIN = 0.8
# The slower side is timed again once the faster has run this many times as long as that takes.
_PATIENCE = 100
_SORTS_MAX = 4096


class _Times:
    def __init__(self) -> None:
        self.cpu, self.gpu = deque[float](maxlen=_RUNS), deque[float](maxlen=_RUNS)
        # How long each side has worked since the other last did.
        self.cpu_streak_s = self.gpu_streak_s = 0.0


class Pace:
    """A `sort` names batches that take about as long as each other."""

    def __init__(self) -> None:
        self._times: dict[Hashable, _Times] = {}
        self._lock = threading.Lock()
        # What the GPU would have saved since it last searched, had it held the rows.
        self._forgone_s = 0.0

    def prefers_gpu(self, sort: Hashable, estimate_s: float, cpu_least_s: float, sending_s: float) -> bool:
        """`estimate_s` is the card's, and `cpu_least_s` a time that the CPU cannot beat, or 0.

        `sending_s` is what the rows that the device lacks would cost, once. They are sent when they would have paid
        for themselves.
        """
        with self._lock:
            times = self._times.get(sort) or _Times()
            if times.gpu and times.cpu_streak_s > _PATIENCE * min(times.gpu):
                times.gpu.clear()
            cpu_s = min(times.cpu) if len(times.cpu) == _RUNS else cpu_least_s
            gpu_s = min(times.gpu) if len(times.gpu) > 1 else estimate_s
            if gpu_s >= _MARGIN * cpu_s or (len(times.cpu) == _RUNS and times.gpu_streak_s > _PATIENCE * cpu_s):
                return False
            self._forgone_s += cpu_s - gpu_s
            return self._forgone_s >= sending_s

    def record(self, sort: Hashable, is_on_gpu: bool, seconds: float) -> None:
        with self._lock:
            if (times := self._times.get(sort)) is None:
                if len(self._times) >= _SORTS_MAX:
                    del self._times[next(iter(self._times))]
                times = self._times[sort] = _Times()
            if is_on_gpu:
                times.gpu.append(seconds)
                times.gpu_streak_s, times.cpu_streak_s, self._forgone_s = times.gpu_streak_s + seconds, 0.0, 0.0
            else:
                times.cpu.append(seconds)
                times.cpu_streak_s, times.gpu_streak_s = times.cpu_streak_s + seconds, 0.0
