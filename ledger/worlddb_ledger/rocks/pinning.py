"""Shows the owner's files as they stood at one instant, in a folder that its flushes and compactions do not change.

Tables never change and logs only grow, so the files that one state of the MANIFEST names can be held open and read at
leisure. An open of the owner's own folder that crossed a flush would miss commits, or a file.
"""

import os
import shutil
from contextlib import suppress
from io import FileIO
from pathlib import Path

from worlddb_ledger.errors import Unavailable

_ATTEMPTS = 1000
# A name here outlives the deletion of its file. Without it, an open that the owner overtakes fails.
_DESCRIPTORS = Path("/proc/self/fd")


class Pinned:
    def __init__(self, source: Path, folder: Path) -> None:
        self._source, self.folder = source, folder
        self._files: dict[str, FileIO] = {}

    def renew(self) -> None:
        for _ in range(_ATTEMPTS):
            self.release()
            manifests, names = self._manifests(), self._names()
            for name in names:
                # While the MANIFEST stays the same, only files that it has done with are deleted.
                with suppress(FileNotFoundError):
                    self._files[name] = FileIO(self._source / name)
            if not any(name.endswith(".log") for name in self._names() - names) and self._manifests() == manifests:
                return self._show(manifests)
        raise Unavailable("The ledger's files change too fast to be read at one commit. Try again.")

    def is_whole(self) -> bool:
        """Cleaners of the temporary folder delete what has lain there for days."""
        return all(os.path.lexists(f"{self.folder}/{name}") for name in self._files)

    def release(self, suffix: str = "") -> None:
        for name in [name for name in self._files if name.endswith(suffix)]:
            (self.folder / name).unlink(missing_ok=True)
            self._files[name].close()
            del self._files[name]

    def _show(self, manifests: dict[str, bytes]) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder)
        self.folder.mkdir(0o700, parents=True)
        for name, data in manifests.items():
            (self.folder / name).write_bytes(data)
        can_outlive = _DESCRIPTORS.is_dir()
        for name, file in self._files.items():
            target = _DESCRIPTORS / str(file.fileno()) if can_outlive else self._source.absolute() / name
            (self.folder / name).symlink_to(target)

    def _names(self) -> set[str]:
        return {file.name for file in self._source.iterdir() if file.suffix in (".log", ".sst")}

    def _manifests(self) -> dict[str, bytes]:
        contents = {}
        for file in [self._source / "CURRENT", *self._source.glob("MANIFEST-*")]:
            with suppress(FileNotFoundError):
                contents[file.name] = file.read_bytes()
        return contents


def layout_of(folder: Path, *, with_log_sizes: bool) -> dict[str, int]:
    """It changes with each flush, compaction and open, and when another log begins."""
    sizes = {}
    for name in os.listdir(folder):  # noqa: PTH208 (each read of a follower pays for this)
        if name.startswith("MANIFEST-") or name.endswith(".log"):
            # An owner deletes them as it goes.
            with suppress(FileNotFoundError):
                sizes[name] = (folder / name).stat().st_size if with_log_sizes or name[0] == "M" else 0
    return sizes
