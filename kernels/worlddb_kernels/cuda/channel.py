"""A stream with its own buffers. With two, a pass's copies and rescoring overlap the next one's kernels."""

import threading
from typing import Any

import numpy as np

from worlddb_kernels.arrays import Bytes, Keys
from worlddb_kernels.cuda.launching import Address, Gpu, OnDevice, address_of

_BYTES_MIN = 1 << 16


class Download:
    """Keys on their way to a channel's buffer. Each is a score's bits and an index's complement, or 0 for none."""

    def __init__(self, stream: Any, keys: Keys) -> None:
        self._stream, self._keys, self._taking = stream, keys, threading.Lock()

    def wait(self) -> Keys:
        """The first to ask copies them out, so a channel is never held up by a caller that is slow or interrupted."""
        with self._taking:
            if self._stream is not None:
                self._stream.synchronize()
                self._keys, self._stream = self._keys.copy(), None
        return self._keys


class Channel:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.stream = gpu, gpu.stream()
        self._download: Download | None = None
        self._device: OnDevice = None
        self._host: Bytes = np.empty(0, np.uint8)

    def reserve(self, device_bytes: int, host_bytes: int, most_bytes: int) -> tuple[Address, Bytes]:
        """Return the two buffers, once the last pass is done with them. They only ever grow, and then by doubling."""
        self._drain()
        if self._device is None or self._device.nbytes < device_bytes:
            self._device = None
            self._gpu.free_unused()
            # CuPy reuses a stream's dropped blocks at once, so one of another stream's could still be in use.
            with self.stream:
                self._device = self._gpu.empty(max(min(_rounded(device_bytes), most_bytes), device_bytes), np.uint8)
        if len(self._host) < host_bytes:
            self._host = self._gpu.pinned(_rounded(host_bytes))
        return address_of(self._device), self._host

    def download(self, source: Address, keys: Keys) -> Download:
        """`keys` is part of the host's buffer."""
        self._gpu.fetch(source, keys)
        self._download = download = Download(self.stream, keys)
        return download

    def clear(self) -> None:
        self._drain()
        self._device, self._host = None, np.empty(0, np.uint8)

    def _drain(self) -> None:
        if self._download is None:
            # A pass that was interrupted may have left work behind.
            self.stream.synchronize()
        else:
            self._download.wait()
            self._download = None


def _rounded(size: int) -> int:
    return max(_BYTES_MIN, 1 << (size - 1).bit_length())
