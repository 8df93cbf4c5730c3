"""`Backups`: the incremental backups in one place, which need no open store."""

import builtins
import logging
import os
from pathlib import Path

from worlddb.api.arguments import as_file_path, as_keep, as_place, as_progress
from worlddb.api.opening import open as open_store
from worlddb.inputs.values import as_name
from worlddb.results import Backup
from worlddb.upkeep.backup import copy_to
from worlddb.upkeep.backups import catalog
from worlddb.upkeep.backups.places import open_place
from worlddb.upkeep.backups.restoring import fetch_store
from worlddb_ledger import InvalidInput, NotFound, OnProgress, StoreCorrupt, no_progress

_log = logging.getLogger("worlddb")


class Backups:
    """What `Database.backup(to=place)` has put in a folder, or under "s3://bucket/prefix"."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        self._place = open_place(as_place(place, "place"))

    def list(self) -> builtins.list[Backup]:
        """Return the backups, oldest first. One that cannot be read is left out, with a logged warning."""
        found = []
        for name in catalog.names_in(self._place):
            try:
                if manifest := catalog.read_manifest(self._place, name):
                    found.append(manifest.summary())
            except StoreCorrupt as damage:
                _log.warning("%s", damage)
        return found

    def restore(
        self, path: str | os.PathLike[str], name: str | None = None, *, progress: OnProgress | None = None
    ) -> Backup:
        """Make a store in a new folder from the newest backup, or the one named. It appears only if it verifies."""
        progress = as_progress(progress)
        target, found = Path(as_file_path(path)), self._find(name)
        if (manifest := catalog.read_manifest(self._place, found)) is None:
            raise NotFound(f"The backup {found} has just been dropped. Restore another.")

        def fill(folder: Path) -> None:
            fetch_store(self._place, manifest, folder, progress or no_progress)
            with open_store(folder) as database:
                problems = database.verify(manifest.head, progress=progress).problems
            if problems:
                raise StoreCorrupt(f"The backup {found} does not verify. Restore an earlier one. {problems[0]}")

        copy_to(target, None, fill)
        return manifest.summary()

    def drop(self, name: str | None = None, *, keep: int | None = None) -> builtins.list[str]:
        """Delete one backup, or all but the newest `keep`, and return their names. What others need stays."""
        if (name is None) == ((count := as_keep(keep)) is None):
            raise InvalidInput("Name the backup to drop, or say how many to keep, and not both.")
        found = self._find(name)
        return catalog.drop(self._place, [found]) if count is None else catalog.keep_newest(self._place, count)

    def _find(self, name: str | None) -> str:
        return catalog.find_name(self._place, None if name is None else as_name(name, "name"))
