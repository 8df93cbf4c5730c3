"""Gets files from the Hugging Face hub, through the cache that it shares with other libraries."""

import logging
import os
import shutil
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from types import ModuleType

_found: dict[tuple[str, ...], Path] = {}


class Revision:
    """One commit's files. Once the hub proves out of reach, the cache is taken to hold all that there is."""

    def __init__(self, name: str, commit: str) -> None:
        self._name, self._commit = name, commit
        self.outage: ConnectionError | None = None

    def find(self, file: str) -> Path | None:
        if self.outage is None:
            try:
                return fetch(self._name, self._commit, file)
            except ConnectionError as error:
                self.outage = error
        return cached(self._name, self._commit, file)


def disable_telemetry() -> None:
    """Call it before the hub's client is imported, which is when that reads the variable."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def fetch(name: str, commit: str | None, file: str) -> Path | None:
    """Return the file's place in the cache, or None if the model has no such file. No commit means the main branch."""
    # The cache also remembers that a file does not exist.
    if (known := _look_up(name, commit, file)) is not None:
        return Path(known) if isinstance(known, str) else None
    if (path := download(name, commit, file)) is None and commit is not None:
        # The client notes an absent file there only when the hub itself says so. A mirror would be asked at each load.
        absence = _folder(name) / ".no_exist" / commit / file
        # A 404 for a commit of which we have nothing may be about the commit. The cache may also be read-only.
        with suppress(OSError):
            if commit in cached_revisions(name):
                absence.parent.mkdir(parents=True, exist_ok=True)
                absence.touch()
    return path


def cached(name: str, commit: str | None, file: str) -> Path | None:
    known = _look_up(name, commit, file)
    return Path(known) if isinstance(known, str) else None


def in_snapshot(name: str, commit: str, file: str) -> Path | None:
    """As `cached`, for a whole commit id. It spares the import of the hub's client, and remembers what it found."""
    key = (_constants().HF_HUB_CACHE, name, commit, file)
    if key not in _found and os.path.isfile(path := _folder(name) / "snapshots" / commit / file):  # noqa: PTH113
        _found[key] = path
    return _found.get(key)


def free_bytes(name: str) -> int:
    """On the disk that the model would be downloaded to."""
    return shutil.disk_usage(next(each for each in _folder(name).absolute().parents if each.exists())).free


def cached_revisions(name: str) -> list[str]:
    """The newest first."""
    folders = (_folder(name) / "snapshots").glob("*")
    return [folder.name for folder in sorted(folders, key=lambda folder: folder.stat().st_mtime, reverse=True)]


def download(name: str, commit: str | None, file: str) -> Path | None:
    """As `fetch`, but it asks where the main branch is now."""
    disable_telemetry()
    from huggingface_hub import errors, hf_hub_download

    # The hub's client logs each retry to stderr. The error that we raise names the cause.
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except errors.LocalEntryNotFoundError as error:
        cause = error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise ConnectionError(f"{file} is not cached and cannot be downloaded: {cause}") from error
    except errors.EntryNotFoundError:
        return None
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError("the hub has no model of that name, or needs a token for it") from error
    finally:
        logger.setLevel(level)


def _look_up(name: str, commit: str | None, file: str) -> object:
    disable_telemetry()
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(name, file, revision=commit)


def _folder(name: str) -> Path:
    return Path(_constants().HF_HUB_CACHE, f"models--{name.replace('/', '--')}")


@cache
def _constants() -> ModuleType:
    disable_telemetry()
    from huggingface_hub import constants

    return constants
