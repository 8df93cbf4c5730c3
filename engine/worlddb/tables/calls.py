"""What `add_table`, `to_arrow`, and `import_file` and `export` of Parquet do."""

from itertools import chain
from pathlib import Path

import pyarrow.parquet as pq
from msgspec.structs import replace

from worlddb import requests
from worlddb.importers.records import Settings
from worlddb.inputs.values import show_path
from worlddb.requests import Filter, Run
from worlddb.results import Imported
from worlddb.tables.batches import as_batch, pages_of, schema_of
from worlddb.tables.batches import read_arrow as read_arrow
from worlddb.tables.layout import as_columns
from worlddb.tables.loading import Loader
from worlddb.tables.sources import ParquetFiles, stream_of
from worlddb.upkeep.export import writing_to
from worlddb_ledger import InvalidInput, NotFound, OnProgress


def add_table(
    run: Run, world: requests.Path, table: object, columns: object, skip_bad: bool, progress: OnProgress | None
) -> Imported:
    loader = Loader(as_columns(columns), Settings(skip_bad=skip_bad), progress, is_file=False)
    return loader.store(run, world, *stream_of(table))


class CheckedParquet:
    """Parquet in which each row has been read and found valid. No store is needed yet."""

    def __init__(self, path: Path, columns: object, settings: Settings, progress: OnProgress | None) -> None:
        if settings.format not in (None, "table") or settings.topics or settings.rate or settings.pose_topic:
            raise InvalidInput("This is Parquet. Leave out --format, --topic, --pose-topic and --rate.")
        self._files, self._loader = ParquetFiles(path), Loader(as_columns(columns), settings, progress, is_file=True)
        self._loader.check(self._files, self._files.rows)

    @property
    def has_own_vectors(self) -> bool:
        """Whether it has vectors for the default space, and names no model that made them."""
        return self._loader.has_vectors and self._loader.embedder is None

    def write(self, run: Run, world: requests.Path) -> Imported:
        imported, others = self._loader.store(run, world, self._files, self._files.rows), self._files.others
        reasons = imported.reasons | ({"files that are not Parquet": others} if others else {})
        return replace(imported, skipped=imported.skipped + others, reasons=reasons)


def export(run: Run, world: requests.Path, path: Path, progress: OnProgress | None) -> int:
    first = next(pages := pages_of(run, Filter(world, include_superseded=True), with_vectors=True))
    if first.total is None:
        raise NotFound(f"Nothing was written to the world {show_path(world)!r}. Check its path.")
    schema, count, done = schema_of(first), 0, 0
    # Vectors neither repeat nor compress, and trying takes most of the time.
    others = [name for name in schema.names if not name.startswith("vector")]
    options = {"use_dictionary": others, "compression": dict.fromkeys(others, "zstd"), "write_page_checksum": True}
    with writing_to(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for page in chain([first], pages):
            if len(batch := as_batch(page, schema, for_export=True)):
                writer.write_batch(batch)
            count, done = count + len(batch), done + len(page.ids) // 32
            if progress is not None:
                progress("Exporting", done, first.total)
    return count
