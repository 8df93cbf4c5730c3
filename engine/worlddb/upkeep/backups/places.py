"""Where backups are kept: a folder, or a prefix in an S3 bucket. Each holds objects that are written whole."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from worlddb.upkeep.backup import check_outside
from worlddb_ledger import InvalidInput, Unavailable, replacing, sync_path

_S3 = "s3://"


class BackupPlace(Protocol):
    """A key is a section, a slash and a name. Each method raises `Unavailable` if the place cannot be used."""

    def sizes(self, section: str) -> dict[str, int]:
        """By name."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...

    def put_new(self, key: str, data: bytes) -> bool:
        """Return False, and change nothing, if the key is taken."""

    def delete(self, keys: list[str]) -> None: ...


def open_place(place: str, store: Path | None = None) -> BackupPlace:
    """Nothing is written or asked yet."""
    if place.startswith(_S3):
        return _Bucket(place)
    if store is not None:
        check_outside(Path(place), store)
    return _Folder(Path(place))


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        if (path / "FORMAT").exists():
            raise InvalidInput(
                f"{path} is a store or a whole copy of one: open it. Backups need a folder of their own."
            )

    def __str__(self) -> str:
        return str(self._path)

    def sizes(self, section: str) -> dict[str, int]:
        sizes = {}
        with self._using(), suppress(FileNotFoundError), os.scandir(self._path / section) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    sizes[file.name] = file.stat().st_size
        return sizes

    def get(self, key: str) -> bytes | None:
        with self._using(), suppress(FileNotFoundError):
            return (self._path / key).read_bytes()
        return None

    def put(self, key: str, data: bytes) -> None:
        path = self._path / key
        with self._using():
            if created := [folder for folder in path.parents if not folder.exists()]:
                self._path.mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(exist_ok=True)
                for folder in created:
                    sync_path(folder.parent)
            with replacing(path) as file:
                file.write(data)

    def put_new(self, key: str, data: bytes) -> bool:
        # A hard link would need no lock, but many removable disks have none.
        with self._using(), (self._path / "LOCK").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_free := not (self._path / key).exists():
                self.put(key, data)
            return is_free

    def delete(self, keys: list[str]) -> None:
        paths = [self._path / key for key in keys]
        with self._using():
            for path in paths:
                path.unlink(missing_ok=True)
            for folder in filter(Path.exists, {path.parent for path in paths}):
                sync_path(folder)

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot use {self}: {error.strerror}. Check its permissions and free space.") from error


class _Bucket:
    def __init__(self, url: str) -> None:
        try:
            from obstore.exceptions import BaseError
            from obstore.store import S3Store
        except ImportError:
            raise Unavailable("Backups in S3 need an extra. Install it with pip install 'worlddb[s3]'.") from None
        self._url, self._errors = url, (BaseError, OSError, ValueError)
        bucket, _, prefix = url.removeprefix(_S3).partition("/")
        with self._using():
            self._store = S3Store(
                bucket, prefix=prefix.strip("/") or None, retry_config={"retry_timeout": timedelta(minutes=1)}
            )

    def __str__(self) -> str:
        return self._url

    def sizes(self, section: str) -> dict[str, int]:
        with self._using():
            found = (each for page in self._store.list(section, chunk_size=1000) for each in page)
            return {each["path"].removeprefix(f"{section}/"): each["size"] for each in found}

    def get(self, key: str) -> bytes | None:
        with self._using(), suppress(FileNotFoundError):
            return bytes(self._store.get(key).bytes())
        return None

    def put(self, key: str, data: bytes) -> None:
        # The parts of an upload that is cut short would stay, where no listing shows them.
        with self._using():
            self._store.put(key, data, use_multipart=False)

    def put_new(self, key: str, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError

        with self._using(), suppress(AlreadyExistsError):
            self._store.put(key, data, mode="create")
            return True
        # A request that was sent again meets its own first try.
        return self.get(key) == data

    def delete(self, keys: list[str]) -> None:
        with self._using():
            if keys:
                self._store.delete(keys)

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            cause = re.sub(r"\s+", " ", str(error).partition("\n\nDebug source")[0])
            raise Unavailable(
                f"Cannot use {self}: {cause}. Check that the bucket exists, and AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL. Plain HTTP needs AWS_ALLOW_HTTP=true."
            ) from error
