"""Brings a store of format 1 to format 2: a copy is made beside the old ledger, checked, and then put in its place."""

import logging
import shutil
from contextlib import closing
from itertools import zip_longest

from worlddb_ledger.copying import copy_ledger, rows_to_copy
from worlddb_ledger.errors import InvalidInput, Unavailable
from worlddb_ledger.folder import Folder
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.frozen import frozen_reader
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.proofs.log_audit import OnProgress
from worlddb_ledger.system.files import folder_bytes

_SPARE_BYTES = 16 << 20

_log = logging.getLogger("worlddb")


def migrate(folder: Folder, progress: OnProgress) -> None:
    """The old files are only read until the format's version is raised, so any failure leaves the store as it was."""
    # The copy would land on another disk, and the old ledger stay where no purge reaches it.
    if folder.ledger.is_symlink():
        raise InvalidInput(
            f"{folder.path} has an older format, and cannot be converted while {folder.ledger} is a link. Nothing was "
            "changed. Put the folder itself there, and link the whole store if need be."
        )
    scratch, total = folder.next_ledger.with_name("migrating"), folder_bytes(folder.ledger)
    for unfinished in (scratch, folder.next_ledger):
        shutil.rmtree(unfinished, ignore_errors=True)
    if (free := shutil.disk_usage(folder.path).free) < (needed := total + total // 8 + _SPARE_BYTES):
        raise Unavailable(
            f"{folder.path} has an older format, and converting it needs {needed >> 20:,} MiB of free space where "
            f"there are {free >> 20:,}. Nothing was changed. Free some, or move the store, and open it again."
        )
    _log.warning("Converting %s to the current format, once. It has %d MiB.", folder.path, total >> 20)
    try:
        with frozen_reader(folder.ledger) as old:
            with closing(Ledger(Folder(scratch, read_only=False), clock_us=lambda: 0)) as new:
                copy_ledger(old, new, lambda done: progress("converting", min(done, total), total))
                made = new.folder.ledger
            progress("converting", total, total)
            with frozen_reader(made) as copy:
                _compare(old, copy, total, progress)
        made.rename(folder.next_ledger)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    folder.take_next_ledger()


def _compare(old: Reader, copy: Reader, total: int, progress: OnProgress) -> None:
    done = reported = 0
    for (family, ours), (_, theirs) in zip(rows_to_copy(old), rows_to_copy(copy), strict=True):
        for row, copied in zip_longest(ours, theirs):
            if row != copied:
                raise Unavailable(
                    f"The converted {family} differ from the store's, which is unchanged. Check the disk."
                )
            if (done := done + len(row[0]) + len(row[1])) >= reported + (8 << 20):
                progress("checking", min(reported := done, total), total)
    progress("checking", total, total)
