"""The socket in a store's folder, which only the store's owner can open, and the frames that cross it."""

import fcntl
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FOLDER = "server"

# Systems differ, and none takes fewer.
_PATH_BYTES_MAX = 100


@contextmanager
def socket_name(store: Path) -> Iterator[str]:
    """A name that is short enough for a socket. It holds only inside the block."""
    if len(os.fsencode(name := store / FOLDER / "socket")) <= _PATH_BYTES_MAX:
        yield str(name)
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s").symlink_to(name.parent)
        yield f"{folder}/s/socket"


@contextmanager
def startup_lock(store: Path) -> Iterator[None]:
    """Held while a server starts or leaves, so that nobody takes that moment for another owner's lock."""
    descriptor = os.open(store, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


class Frames:
    """Each message follows its length."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._reader = connected, connected.makefile("rb")

    @classmethod
    def to(cls, store: Path) -> "Frames":
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_name(store) as name:
                connection.connect(name)
            return cls(connection)
        except BaseException:
            # The reader's share of it may be kept by a traceback, so `close` would leave it open.
            os.close(connection.detach())
            raise

    def send(self, message: bytes) -> None:
        self._socket.sendall(len(message).to_bytes(8) + message)

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(8)))

    def exchange(self, call: bytes) -> bytes:
        self.send(call)
        return self.receive()

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionResetError("the connection was closed")
        return data
