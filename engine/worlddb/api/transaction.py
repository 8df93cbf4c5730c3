"""`Transaction`: several writes, all or nothing."""

import threading
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from worlddb import requests
from worlddb.api.world import World, no_such_method
from worlddb.dispatch.executor import Executor
from worlddb.inputs.values import WorldPath, as_path
from worlddb.results import Receipt
from worlddb_ledger import Error, InvalidInput


class Transaction:
    """Buffers writes without locking, and commits them when its `with` block ends without an error.

    A buffered write's receipt has ids that later ones can use, and no `tx` or `recorded_at` yet.
    """

    def __init__(self, executor: Executor) -> None:
        self._batch = executor.batch()
        self._is_open = self._was_entered = self._was_interrupted = False
        # Threads may share one: a write is either in the commit, or refused.
        self._buffering = threading.RLock()
        self._receipt: Receipt | None = None

    def __enter__(self) -> Self:
        if self._was_entered:
            raise InvalidInput("A transaction is used once. Call db.transaction() for another.")
        self._is_open = self._was_entered = True
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._buffering:
            self._is_open = False
        try:
            if kind is None:
                self._check_whole()
                self._receipt = self._batch.commit()
        finally:
            self._batch.discard()

    if not TYPE_CHECKING:
        __getattr__ = no_such_method

    def world(self, path: WorldPath = "") -> World:
        """Return a world whose writes join this transaction, and which cannot be read."""
        return World(self._buffer, as_path(path))

    @property
    def receipt(self) -> Receipt:
        """The ids of all the writes, in order, and the commit that holds them."""
        if self._receipt is None:
            raise InvalidInput("The transaction has not committed. Read its receipt after the with block.")
        return self._receipt

    def _buffer(self, request: requests.Request) -> Any:
        with self._buffering:
            if not self._is_open:
                raise InvalidInput("This transaction is not open. Write inside its with block.")
            self._check_whole()
            try:
                return self._batch.add(request)
            except Error:
                raise
            except BaseException:
                self._was_interrupted = True
                raise

    def _check_whole(self) -> None:
        """An interrupted write may be half buffered."""
        if self._was_interrupted:
            raise InvalidInput("A write of this transaction was interrupted, so none is stored. Run it again.")
