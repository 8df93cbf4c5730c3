"""Opens a ledger, after converting it if it has an older format, or has used many numbers on forgotten nodes."""

from collections.abc import Callable
from pathlib import Path

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.folder import FORMAT_VERSION, Folder
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.migrations import migrate, renumber
from worlddb_ledger.pruning.renumbering import is_due
from worlddb_ledger.rocks.tuning import Buffers
from worlddb_ledger.system.progress import OnProgress, no_progress


def open_ledger(
    path: Path,
    *,
    clock_us: Callable[[], int],
    sync: bool = True,
    read_only: bool = False,
    buffers: Buffers | None = None,
    progress: OnProgress | None = None,
) -> Ledger:
    def opened(rewrite: Callable[[Folder, OnProgress], None] | None) -> Ledger:
        folder = Folder(path, read_only=read_only)
        try:
            if rewrite := migrate if folder.version < FORMAT_VERSION else rewrite:
                rewrite(folder, progress or no_progress)
        except BaseException as error:
            folder.close()
            if isinstance(error, OSError) and error.errno is not None:
                remedy = "Nothing is lost. Check the disk."
                raise Unavailable(f"Cannot convert {path}: {error.strerror}. {remedy}") from error
            raise
        return Ledger(folder, clock_us=clock_us, sync=sync, buffers=buffers)

    ledger = opened(None)
    # A standby must keep its primary's numbers.
    if read_only or not is_due(ledger) or ledger.setting(Setting.STANDBY) is not None:
        return ledger
    ledger.close()
    return opened(renumber)
