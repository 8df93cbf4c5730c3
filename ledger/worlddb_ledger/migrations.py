"""Rewrites a closed ledger, in the current format or with its nodes numbered afresh.

A copy is made beside the old ledger, checked, and then put in its place.
"""

import logging
import shutil
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import zip_longest

from worlddb_ledger.copying import copy_ledger, rows_to_copy
from worlddb_ledger.errors import Error, InvalidInput, Unavailable
from worlddb_ledger.folder import Folder
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.frozen import frozen_reader
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.proofs.log_audit import LogAudit
from worlddb_ledger.pruning.renumbering import copy_renumbered
from worlddb_ledger.system.files import folder_bytes, sync_path
from worlddb_ledger.system.progress import OnProgress, no_progress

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
    total = folder_bytes(folder.ledger)
    if lack := _lack_of_room(folder, total):
        raise Unavailable(
            f"{folder.path} has an older format, and converting it {lack}. Nothing was changed. Free some, or move "
            "the store, and open it again."
        )
    _log.warning("Converting %s to the current format, once. It has %d MiB.", folder.path, total >> 20)

    def copy(old: Reader, new: Ledger) -> None:
        copy_ledger(old, new, lambda done: progress("converting", min(done, total), total))
        progress("converting", total, total)

    _rewrite(folder, copy, lambda old, new: _compare(old, new, total, progress))
    folder.take_next_ledger()


def renumber(folder: Folder, progress: OnProgress) -> None:
    """A store that cannot be copied now is left as it is, and opens all the same."""
    lack = "needs a folder, not a link" if folder.ledger.is_symlink() else None
    if lack := lack or _lack_of_room(folder, folder_bytes(folder.ledger)):
        _log.warning("The nodes of %s were not numbered afresh, since copying its ledger %s.", folder.path, lack)
        return
    _log.warning("Numbering the nodes of %s afresh.", folder.path)

    def check(old: Reader, new: Reader) -> None:
        check_sound(new, progress)
        if new.root(tx := old.last_tip().tx) != old.root(tx):
            raise Unavailable("The copy has another head.")

    try:
        _rewrite(folder, copy_renumbered, check)
    except (Error, OSError) as error:
        _log.warning("The nodes of %s were not numbered afresh, and it is unchanged: %s", folder.path, error)
    else:
        folder.take_next_ledger()


def _lack_of_room(folder: Folder, total: int) -> str | None:
    for unfinished in (folder.scratch, folder.next_ledger):
        shutil.rmtree(unfinished, ignore_errors=True)
    free, needed = shutil.disk_usage(folder.path).free, total + total // 8 + _SPARE_BYTES
    return f"needs {needed >> 20:,} MiB of free space where there are {free >> 20:,}" if free < needed else None


def write_aside(folder: Folder, copy: Callable[[Ledger], None], check: Callable[[Reader], None]) -> None:
    """Make a ledger in the store's scratch folder, and sync it. `Folder.offer_scratch` is the next step."""
    shutil.rmtree(folder.scratch, ignore_errors=True)
    try:
        with closing(Ledger(Folder(folder.scratch, read_only=False), clock_us=lambda: 0)) as new:
            copy(new)
        with frozen_reader(made := new.folder.ledger) as written:
            check(written)
        for path in (*made.rglob("*"), made):
            sync_path(path)
    except BaseException:
        shutil.rmtree(folder.scratch, ignore_errors=True)
        raise


def check_sound(copy: Reader, progress: OnProgress = no_progress) -> None:
    if problem := next(LogAudit(copy, lambda *_: iter(())).run(progress), None):
        raise Unavailable(f"The copy is not sound. {problem}")


def _rewrite(folder: Folder, copy: Callable[[Reader, Ledger], None], check: Callable[[Reader, Reader], None]) -> None:
    with frozen_reader(folder.ledger) as old:
        write_aside(folder, partial(copy, old), partial(check, old))
    folder.offer_scratch()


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
