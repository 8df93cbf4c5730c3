"""Tells Parquet from other files. This alone in the package works without pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from worlddb_ledger import Unavailable

_SUFFIXES = (".parquet", ".parq", ".pq")


def is_named_parquet(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_parquet(path: Path) -> bool:
    """A file by its first bytes, and a folder if at least half of its files are so named."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(5) == b"PAR1\x15"
        return path.is_dir() and 0 < len((found := files_in(path))[0]) >= found[1]
    return False


def files_in(folder: Path) -> tuple[list[Path], int]:
    """Its Parquet files, and how many others it has. Spark's own files and unfinished work begin with . or _."""
    files = [
        each
        for each in sorted(folder.rglob("*"))
        if each.is_file() and not any(part[0] in "._" and "=" not in part for part in each.relative_to(folder).parts)
    ]
    named = list(filter(is_named_parquet, files))
    return named, len(files) - len(named)


@contextmanager
def needing_arrow() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unavailable(f"Tables need the extra `arrow` ({error}). Run pip install 'worlddb[arrow]'.") from error
