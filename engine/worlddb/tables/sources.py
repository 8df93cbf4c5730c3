"""Where batches come from: any library's Arrow stream, or Parquet files."""

import re
from collections.abc import Generator, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from worlddb.tables.finding import files_in
from worlddb.tables.loading import COMMIT_ROWS, Piece
from worlddb_ledger import InvalidInput

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
# Otherwise a whole row group is read at once, and many writers make one of a million rows.
_BUFFER_BYTES, _BATCH_BYTES = 1 << 20, 8 << 20


def stream_of(table: Any) -> tuple[Iterator[Piece], int | None]:
    """Also how many rows it has, if that is known without running a query."""
    if not hasattr(table, "__arrow_c_stream__"):
        raise InvalidInput(
            f"A {type(table).__name__} is no table. Pass one from pandas, Polars, DuckDB or Arrow. "
            "For a list of dicts call add, and for a file import_file."
        )
    with _reading("The table"):
        reader = pa.RecordBatchReader.from_stream(table)
    is_in_memory = isinstance(table, Sized) and not hasattr(table, "sql_query")

    def pieces() -> Iterator[Piece]:
        first = 0
        with _reading("The table"), reader:
            for batch in reader:
                yield Piece(batch, first)
                first += len(batch)

    return pieces(), len(table) if is_in_memory else None


class ParquetFiles:
    """A file, or all under a folder. Each is read by its own schema, with a column for each `name=value` folder."""

    def __init__(self, path: Path) -> None:
        files, self.others = files_in(path) if path.is_dir() else ([path], 0)
        self._files = {file: file.relative_to(path) for file in files}
        self._partitions = {file: _partition_of(inside) for file, inside in self._files.items()}
        pairs = [pair for each in self._partitions.values() for pair in each.items()]
        # 007 is text, and so then is 12 beside it.
        self._textual = {name for name, value in pairs if value is not None and not _WHOLE_NUMBER.fullmatch(value)}
        self.rows = 0
        for file in self._files:
            with self._opened(file) as parquet:
                self.rows += parquet.metadata.num_rows

    def __iter__(self) -> Iterator[Piece]:
        """Decoding takes no GIL, so a thread reads each batch while the one before is stored."""
        with closing(self._pieces()) as pieces, ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, pieces, None)
            while (piece := coming.result()) is not None:
                coming = reader.submit(next, pieces, None)
                yield piece

    def _pieces(self) -> Generator[Piece]:
        for file, inside in self._files.items():
            first = 0
            with self._opened(file) as parquet:
                for batch in parquet.iter_batches(_batch_rows(parquet.metadata), use_threads=False):
                    for name, value in self._partitions[file].items():
                        if name not in batch.schema.names:
                            cell = value if value is None or name in self._textual else int(value)
                            batch = batch.append_column(name, pa.repeat(cell, len(batch)))
                    yield Piece(batch, first, inside.as_posix() if inside.name else "")
                    first += len(batch)
                if first != parquet.metadata.num_rows:
                    raise ValueError(f"it has {first:,} rows, and its footer says {parquet.metadata.num_rows:,}")

    @contextmanager
    def _opened(self, file: Path) -> Iterator[Any]:
        name = self._files[file].as_posix() if self._files[file].name else "The file"
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
        with (
            _reading(name, " If it was cut short or damaged, copy it again."),
            pq.ParquetFile(file, **options) as parquet,
        ):
            yield parquet


def _batch_rows(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((each.total_byte_size // each.num_rows for each in groups if each.num_rows), default=0)
    return int(max(1, min(COMMIT_ROWS, _BATCH_BYTES // max(row_bytes, 1))))


def _partition_of(inside: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in inside.parts[:-1] if "=" in part)
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


@contextmanager
def _reading(what: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join("; ".join(map(str, error.args)).split())[:300].rstrip(".")
        raise InvalidInput(f"{what} cannot be read: {cause}.{remedy}") from None
