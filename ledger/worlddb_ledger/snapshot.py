"""A view of the ledger that no later write changes, read afresh from its files."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from worlddb_ledger.errors import Error, Unavailable
from worlddb_ledger.reader import Reader
from worlddb_ledger.storage import Storage

_ATTEMPTS = 50
_FAILURES_MAX = 3
_PAUSE_S = 0.02


class _Snapshot(Reader):
    @property
    def places_era(self) -> int:
        return 0


@contextmanager
def snapshot(ledger_folder: Path) -> Iterator[Reader]:
    """A follower that never catches up. It shares no cache with the store, so it meets damage that a cache hides."""
    with ExitStack() as resources:
        try:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        except OSError as error:
            raise Unavailable(f"Cannot make a temporary folder: {error.strerror}. Check TMPDIR.") from error
        storage = _open_between_flushes(ledger_folder, scratch)
        resources.callback(storage.close)
        yield _Snapshot(storage)


def _open_between_flushes(folder: Path, scratch: Path) -> Storage:
    """An open that crosses a flush can miss commits, or a file. Every flush lengthens the manifest."""
    failures = 0
    for _ in range(_ATTEMPTS):
        before = _manifests(folder)
        try:
            storage = Storage(folder, follow_in=scratch)
        except Error:
            failures += _manifests(folder) == before
            if failures == _FAILURES_MAX:
                raise
        else:
            if _manifests(folder) == before:
                return storage
            storage.close()
        time.sleep(_PAUSE_S)
    raise Unavailable("The ledger's files change too fast to be read at one commit. Try again when writes slow down.")


def _manifests(folder: Path) -> dict[str, int]:
    sizes = {}
    for path in folder.glob("MANIFEST-*"):
        with suppress(FileNotFoundError):
            sizes[path.name] = path.stat().st_size
    return sizes
