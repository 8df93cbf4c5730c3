"""Opens the file to import, and checks the options that say how to read it."""

import codecs
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from worlddb.importers.formats import FORMATS
from worlddb.importers.headers import FACT_FIELDS, MESSAGE_FIELDS, fold
from worlddb.importers.records import Settings
from worlddb.inputs.messages import read_items
from worlddb.inputs.values import as_optional_name
from worlddb.upkeep.exports.reading import is_header
from worlddb_ledger import InvalidInput, Unavailable

_HEADER_BYTES = 2**20


def as_settings(
    format: str | None,
    skip_bad: bool,
    date_order: str | None,
    inclusive_end: bool | None,
    defaults: dict[str, Any],
    topics: str | Iterable[str] | None,
    pose_topic: str | None,
    rate: float | None,
    predicate: str | None,
) -> Settings:
    """Checked first, so that a bad option is not blamed on the file's first line."""
    read_items([], **defaults)
    if format not in (None, *FORMATS):
        raise InvalidInput(f"The format is {format!r}. Use one of {', '.join(FORMATS)}, or leave it out.")
    if (order := date_order and str(date_order).lower()) not in (None, "dmy", "mdy"):
        raise InvalidInput(f"The date order is {date_order!r}. Use dmy or mdy.")
    given = {
        name: value for name, value in defaults.items() if value is not None and (name, value) != ("type", "event")
    }
    if not isinstance(pose_topic, str | None):
        raise InvalidInput(f"pose_topic is {pose_topic!r}. Give one topic's name, such as '/odom'.")
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate < math.inf):
        raise InvalidInput(f"The rate is {rate!r}. Give a positive number of messages a second, such as 1 or 0.1.")
    return Settings(
        format,
        bool(skip_bad),
        {},
        order,
        inclusive_end,
        given,
        _as_topics(topics),
        pose_topic,
        rate,
        as_optional_name(predicate, "predicate"),
    )


def as_columns(columns: object) -> dict[str, str]:
    """For a text table, or JSON records."""
    if not isinstance(columns, Mapping | None):
        raise InvalidInput('columns must be a dict from a field to its column, such as {"subject": "Name"}.')
    mapped = {fold(str(field)): str(column).strip() for field, column in (columns or {}).items()}
    fields = dict.fromkeys([*FACT_FIELDS, *MESSAGE_FIELDS, "vector"])
    if unknown := [field for field in mapped if field not in fields]:
        raise InvalidInput(f"There is no field {unknown[0]!r} to give a column. The fields are {', '.join(fields)}.")
    return mapped


def _as_topics(topics: object) -> tuple[str, ...]:
    if topics is None:
        return ()
    names = tuple(topics) if isinstance(topics, Iterable) and not isinstance(topics, str) else (topics,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidInput(f"topics is {topics!r}. Give names, such as ['/rosout'], or leave it out to read all.")
    return tuple(map(str, names))


@contextmanager
def open_source(source: Path | IO[bytes]) -> Iterator[IO[bytes] | Path]:
    """Yield a folder's path, or a file that has a name and can seek. A pipe is copied to one."""
    if isinstance(source, Path) and source.is_dir():
        yield source.resolve()
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        except OSError as error:
            raise InvalidInput(f"Cannot read {source}: {error.strerror}. Give the path of a file.") from None
        if not isinstance(source, Path) or not source.is_file():
            with needing_room():
                shutil.copyfileobj(file, file := stack.enter_context(tempfile.NamedTemporaryFile()))
                file.flush()
        yield file


def is_export(file: IO[bytes] | Path, settings: Settings) -> bool:
    if isinstance(file, Path):
        return False
    file.seek(0)
    if not is_header(file.read(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8).strip().partition(b"\n")[0]):
        return False
    if settings != Settings():
        raise InvalidInput("An export is restored as it is. Leave out every option but --world and --embedder.")
    return True


@contextmanager
def needing_room(*errors: type[Exception]) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except failures as error:
        raise Unavailable(
            f"The file could not be copied to the temporary folder ({error}). Free some space, or set TMPDIR."
        ) from error
