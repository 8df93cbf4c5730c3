"""What surrounds each call to RocksDB: its handles stay in place, and its failures become our errors."""

import threading
from collections.abc import Callable
from types import TracebackType
from typing import TypeVar, TypeVarTuple

from worlddb_ledger.errors import Error, StoreCorrupt, Unavailable
from worlddb_ledger.system.threads import Seats

T = TypeVar("T")
A = TypeVarTuple("A")


class Translation:
    """Turns rocksdict's bare exceptions into ours."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error is not None:
            _raise_ours(error)


def _raise_ours(error: BaseException) -> None:
    if type(error) is KeyError:
        raise Unavailable("The ledger is not open. Free some disk space if it ran out, and open it again.") from None
    # With no number it is not the disk's, but such as the `TimeoutError` of a caller's alarm.
    if type(error) is Exception or (isinstance(error, OSError) and error.errno is not None):
        raise translate(str(error)) from None


def lost_writes() -> StoreCorrupt:
    return _damaged("writes that had reached the disk are missing or unreadable")


def _damaged(message: str) -> StoreCorrupt:
    return StoreCorrupt(f"The ledger is damaged ({message}). Restore the store from a backup.")


def translate(message: str) -> Error:
    if any(sign in message for sign in ("Corruption", "No such file", "Column famil", "Not implemented")):
        return _damaged(message)
    return Unavailable(f"The disk refused ({message}). Check its free space and permissions, then try again.")


class Use:
    """Lets any number of threads use the handles, or one thread replace them."""

    def __init__(self) -> None:
        self._door, self._seats = threading.Lock(), Seats()

    def shared(self, work: Callable[[*A], T], *arguments: *A) -> T:
        try:
            while True:
                with self._seats.own.lock:
                    if not self._door.locked():
                        return work(*arguments)
                with self._door:
                    pass
        except Exception as error:
            _raise_ours(error)
            raise

    def exclusive(self, work: Callable[[], None]) -> None:
        with self._door:
            self._seats.wait_until_empty()
            work()
