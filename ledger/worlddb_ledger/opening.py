"""Opens a ledger, after converting it if it has an older format."""

from collections.abc import Callable
from pathlib import Path

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.folder import FORMAT_VERSION, Folder
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.migrations import migrate
from worlddb_ledger.proofs.log_audit import OnProgress
from worlddb_ledger.rocks.tuning import Buffers


def open_ledger(
    path: Path,
    *,
    clock_us: Callable[[], int],
    sync: bool = True,
    read_only: bool = False,
    buffers: Buffers | None = None,
    progress: OnProgress | None = None,
) -> Ledger:
    folder = Folder(path, read_only=read_only)
    try:
        if folder.version < FORMAT_VERSION:
            migrate(folder, progress or (lambda *_: None))
    except BaseException as error:
        folder.close()
        if isinstance(error, OSError) and error.errno is not None:
            raise Unavailable(f"Cannot convert {path}: {error.strerror}. Nothing is lost. Check the disk.") from error
        raise
    return Ledger(folder, clock_us=clock_us, sync=sync, buffers=buffers)
