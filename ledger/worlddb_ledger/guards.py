"""What surrounds each call to RocksDB: its handles stay in place, and its failures become our errors."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from worlddb_ledger.errors import Error, StoreCorrupt, Unavailable


class Translation:
    """Turns rocksdict's bare exceptions into ours."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if kind is KeyError:
            raise Unavailable(
                "The ledger is not open. Free some disk space if it ran out, and open it again."
            ) from None
        if kind is Exception or isinstance(error, OSError):
            raise translate(str(error)) from None


def lost_writes() -> StoreCorrupt:
    return _damaged("writes that had reached the disk are missing or unreadable")


def _damaged(message: str) -> StoreCorrupt:
    return StoreCorrupt(f"The ledger is damaged ({message}). Restore the store from a backup.")


def translate(message: str) -> Error:
    if any(sign in message for sign in ("Corruption", "No such file", "Column famil", "Not implemented")):
        return _damaged(message)
    return Unavailable(f"The disk refused ({message}). Check its free space and permissions, then try again.")


class Use(Translation):
    """Lets any number of threads use the handles, or one thread replace them."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._users: set[int] = set()

    def __enter__(self) -> None:
        user = threading.get_ident()
        self._users.add(user)
        if self._door.locked():
            self._users.discard(user)
            with self._door:
                self._users.add(user)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._users.discard(threading.get_ident())
        if kind is not None:
            super().__exit__(kind, error, None)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._door:
            while self._users:
                time.sleep(0.001)
            yield
