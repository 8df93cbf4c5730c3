"""`shared=True`: reaches the store's server, and starts it whenever there is none."""

import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from worlddb.remote import wire
from worlddb.remote.local_socket import Frames, startup_lock
from worlddb_ledger import InvalidInput, Unavailable, uninterrupted


class SharedTransport:
    def __init__(self, store: Path, options: dict[str, Any]) -> None:
        """`options` are those of `open`, for the server."""
        self.where, self._store, self._options = f"The server of {store}", store, options

    def connect(self) -> Frames:
        try:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return Frames.to(self._store)
            self._store.mkdir(parents=True, exist_ok=True)
            return uninterrupted(self._connect_or_start)
        except (FileExistsError, NotADirectoryError):
            raise InvalidInput(f"{self._store} is a file, and a store is a folder. Choose another path.") from None
        except PermissionError as error:
            raise Unavailable(f"Cannot use {self._store}: {error.strerror}. Only its owner can share it.") from None

    def _connect_or_start(self) -> Frames:
        with startup_lock(self._store):
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return Frames.to(self._store)
            self._start()
            return Frames.to(self._store)

    def _start(self) -> None:
        # -P keeps a folder named worlddb in the working directory from being run instead.
        command, pipe = (
            [sys.executable, "-P", "-m", "worlddb.surfaces.shared_server", str(self._store)],
            subprocess.PIPE,
        )
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True)
        if process.stdin is None or process.stdout is None:
            raise ValueError("A pipe is missing.")
        with process.stdin, process.stdout:
            process.stdin.write(msgspec.json.encode(self._options))
            process.stdin.close()
            lines = process.stdout.read().splitlines() or [b""]
        # Or it would be left a zombie.
        threading.Thread(target=process.wait, daemon=True).start()
        last = lines[-1].decode(errors="replace")
        if not last.startswith("reply "):
            raise Unavailable(f"The store's server did not start ({last}). Open the store unshared to see why.")
        wire.decode_reply(bytes.fromhex(last.removeprefix("reply ")))


def is_served(store: Path) -> bool:
    try:
        Frames.to(store).close()
    except OSError:
        return False
    return True


def ask_to_leave(store: Path) -> bool:
    """Return whether the store's server had no other client, and is on its way out."""
    try:
        with closing(Frames.to(store)) as frames:
            return bool(wire.decode_reply(frames.exchange(wire.encode_call("leave"))))
    except OSError:
        return False
