"""The edge types that this process has registered, by world. Only their names are ever stored."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from worlddb.requests import Path
from worlddb_ledger import InvalidInput


class Handler(Protocol):
    """A caller's `EdgeType`, as writes and queries call it."""

    def changed(self, writer: Any, source: int, target: int, linked: bool) -> None: ...

    def rewrite(self, reading: Any, source: int, target: int, reached: int) -> list[int]: ...


class Registry:
    def __init__(self) -> None:
        self._handlers: dict[tuple[Path, str], Handler] = {}
        self.thread = threading.local()

    def register(self, world: Path, name: str, handler: Handler) -> None:
        self._handlers[world, name] = handler

    def find(self, world: Path, name: str) -> Handler | None:
        """The nearest registration, from the world outward."""
        found = (self._handlers.get((world[:length], name)) for length in range(len(world), -1, -1))
        return next(filter(None, found), None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark this thread as inside a handler."""
        was_running, self.thread.is_running = getattr(self.thread, "is_running", False), True
        try:
            yield
        finally:
            self.thread.is_running = was_running

    def check_outside_handler(self) -> None:
        """A handler holds the commit lock, so a call on the store would wait for itself."""
        if getattr(self.thread, "is_running", False):
            raise InvalidInput("An edge handler cannot call the Database. Use the context that it is given.")
