"""Chooses the reader of a file that is imported, and the writer of one that is exported."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from msgspec.structs import replace

from worlddb import requests
from worlddb.api.arguments import as_file_path
from worlddb.importers.driver import stage
from worlddb.importers.folders import holds_notes
from worlddb.importers.records import Settings
from worlddb.importers.sources import as_columns, is_export, open_source
from worlddb.requests import Run
from worlddb.results import Imported
from worlddb.tables.finding import is_named_parquet, is_parquet, needing_arrow
from worlddb.upkeep.exports.reading import ExportReader
from worlddb_ledger import InvalidInput, OnProgress

# Not .json or .txt, under which JSON Lines is common.
_OTHER_FORMATS = re.compile(
    r"(?i)\.(?:[ct]sv|xlsx?|ods|md|html?|xml|ya?ml|toml|pdf|docx?|zip|tar|t?gz|bz2|xz|zst|7z|arrow|feather|orc|avro"
    r"|db|sql|sqlite3?|duckdb|wdb|mcap|pkl|pickle|np[yz]|h5)"
)


class Import(Protocol):
    """A file that is ready to be stored."""

    @property
    def has_own_vectors(self) -> bool:
        """Whether a new store for it should have no embedder, whose queries would not fit those vectors."""

    def write(self, run: Run, world: requests.Path) -> Imported: ...


class _Export(NamedTuple):
    """The store checks it while restoring it."""

    file: Path
    progress: OnProgress | None

    @property
    def has_own_vectors(self) -> bool:
        # Only whether it had a model counts. A file never chooses which one is fetched.
        with self.file.open("rb") as file:
            return ExportReader(file).header.embedder.name is None

    def write(self, run: Run, world: requests.Path) -> Imported:
        restored: Imported = run(requests.Restore(world, as_file_path(self.file), self.progress))
        return restored


@contextmanager
def open_import(
    source: Path | IO[bytes], settings: Settings, columns: object, progress: OnProgress | None
) -> Iterator[Import]:
    """No store is needed yet, so a bad file need not create one."""
    with open_source(source) as file:
        path = file if isinstance(file, Path) else Path(file.name)
        if is_parquet(path) and not holds_notes(path):
            with needing_arrow():
                from worlddb.tables.calls import CheckedParquet
            yield CheckedParquet(path, columns, settings, progress)
        elif is_export(file, settings := replace(settings, columns=as_columns(columns))):
            yield _Export(path, progress)
        else:
            with stage(file, settings, progress) as staged:
                yield staged


def export_world(run: Run, world: requests.Path, file: Path, progress: OnProgress | None) -> int:
    if _OTHER_FORMATS.fullmatch(file.suffix):
        raise InvalidInput(
            f"An export cannot be {file.suffix}. Name the file .jsonl for JSON Lines, or .parquet for Parquet."
        )
    if is_named_parquet(file):
        with needing_arrow():
            from worlddb.tables.calls import export
        return export(run, world, file, progress)
    count: int = run(requests.Export(world, str(file), progress))
    return count
