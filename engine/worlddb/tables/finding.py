"""Tells Parquet from other files. This alone in the package works without pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from worlddb_ledger import Unavailable

_SUFFIXES = (".parquet", ".parq", ".pq")


def is_named_parquet(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_parquet(path: Path) -> bool:
    """A file by its first bytes, and a folder if it holds any such file by name."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(5) == b"PAR1\x15"
        return path.is_dir() and bool(parquet_files(path))
    return False


def parquet_files(folder: Path) -> list[Path]:
    """Spark and its like begin the names of their own files and unfinished work with a dot or an underscore."""
    named = (each for each in folder.rglob("*") if is_named_parquet(each) and each.is_file())
    return sorted(
        each
        for each in named
        if not any(part[0] in "._" and "=" not in part for part in each.relative_to(folder).parts)
    )


@contextmanager
def needing_arrow() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unavailable(f"Tables need the extra `arrow` ({error}). Run pip install 'worlddb[arrow]'.") from error
