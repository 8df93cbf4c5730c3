"""Answers calls on the store's own socket, with a thread for each connection."""

import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from worlddb.remote import wire
from worlddb.remote.access import Access
from worlddb.remote.gateway import Gateway
from worlddb.remote.local_socket import FOLDER, Frames, socket_name
from worlddb_ledger import Unavailable

_OWNER = Access(is_local=True)
_LEAVE = wire.encode_call("leave")


class LocalServer:
    def __init__(self, store: Path, gateway: Gateway, *, may_leave: bool) -> None:
        """With `may_leave`, a process that wants the store for itself can end the wait of an idle server."""
        self._gateway, self._may_leave, self._path = gateway, may_leave, store / FOLDER / "socket"
        self._changed = threading.Condition()
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._idle_since, self._is_closing = time.monotonic(), False
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.parent.mkdir(0o700, exist_ok=True)
            self._path.parent.chmod(0o700)
            self._path.unlink(missing_ok=True)
            with socket_name(store) as name:
                self._listener.bind(name)
            self._path.chmod(0o600)
            self._listener.listen(1024)
        except OSError as error:
            self._listener.close()
            raise Unavailable(f"Cannot listen at {self._path}: {error}. Keep the store on a local disk.") from error
        threading.Thread(target=self._accept, name="worlddb-accept", daemon=True).start()

    def wait_until_idle(self, seconds: float) -> None:
        """Return once nobody has been connected for that long. Nobody can connect after that."""
        with self._changed:
            while self._connections or time.monotonic() < self._idle_since + seconds:
                self._changed.wait(None if self._connections else self._idle_since + seconds - time.monotonic())
            self._is_closing = True

    def close(self) -> None:
        """Calls under way are answered first."""
        with self._changed:
            self._is_closing = True
            connections = dict(self._connections)
        self._path.unlink(missing_ok=True)
        for each in (self._listener, *connections):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RD)
        self._listener.close()
        for thread in connections.values():
            thread.join()

    def _accept(self) -> None:
        while not self._is_closing:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                # Closed, or out of descriptors for the moment.
                time.sleep(0.05)
                continue
            with self._changed:
                if self._is_closing:
                    connection.close()
                    return
                self._connections[connection] = threading.Thread(target=self._serve, args=(connection,), daemon=True)
                self._connections[connection].start()

    def _serve(self, connection: socket.socket) -> None:
        frames, is_leaving = Frames(connection), False
        try:
            while (call := frames.receive()) != _LEAVE:
                frames.send(self._gateway.answer(call, _OWNER)[0])
            with self._changed:
                # A client that has just closed may not have been noticed yet.
                is_leaving = self._may_leave and self._changed.wait_for(lambda: len(self._connections) == 1, 0.2)
            frames.send(wire.encode_result(is_leaving))
        except OSError:
            pass
        finally:
            with self._changed:
                del self._connections[connection]
                # Whoever asked looks in to see whether it has gone, which must not make it stay.
                is_leaving = is_leaving or self._idle_since == -float("inf")
                self._idle_since = -float("inf") if is_leaving else time.monotonic()
                self._changed.notify_all()
            frames.close()
