"""Opens the store that a command names."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import worlddb
from worlddb.api.arguments import as_file_path
from worlddb.models.verifiers import Verifier
from worlddb.remote.sharing import is_served
from worlddb.surfaces.cli.options import read_embedder
from worlddb.surfaces.cli.output import hint


@contextmanager
def open_to_write(store: Path, embedder: str | None) -> Iterator[worlddb.Database]:
    """A store that this creates is removed again if the command fails before its first commit."""
    is_new, had_store = not _folder(store).exists(), has_store(store)
    database = worlddb.open(store, shared=is_served(_folder(store)), **read_embedder(embedder))
    unwanted = False
    try:
        yield database
    except (worlddb.Error, KeyboardInterrupt) as error:
        unwanted = is_new and not isinstance(error, worlddb.OutcomeUnknown) and database.head().tx == 0
        raise
    finally:
        database.close()
        if unwanted:
            shutil.rmtree(_folder(store))
        elif not had_store:
            hint(created_notice(store))


def created_notice(store: Path) -> str:
    """A mistyped path would otherwise go unnoticed."""
    return f"Created a new store at {_folder(store)}."


def open_to_change(store: Path) -> worlddb.Database:
    """For commands that make no sense on a new store."""
    check_exists(store)
    return worlddb.open(store, shared=is_served(_folder(store)))


def has_store(store: Path) -> bool:
    return (folder := _folder(store)).is_dir() and any(folder.iterdir())


def check_exists(store: Path) -> None:
    if not has_store(store):
        raise worlddb.InvalidInput(f"There is no store at {store}. Check the path.")


def open_beside(store: Path, reranker: str | None = None, verifier: Verifier | None = None) -> worlddb.Database:
    """To read, whichever process owns the store."""
    # The server has its model loaded already.
    is_shared = reranker is None and verifier is None and is_served(_folder(store))
    return worlddb.open(store, read_only=not is_shared, shared=is_shared, reranker=reranker, verifier=verifier)


@contextmanager
def open_to_read(
    store: Path, path: str, reranker: str | None = None, verifier: Verifier | None = None
) -> Iterator[worlddb.World]:
    with open_beside(store, reranker, verifier) as database:
        world = database.world(path)
        yield world
        if world.count(include_superseded=True) == 0:
            hint(
                f"The world {path!r} is empty. Check --world, or leave it out to read every world."
                if database.world("").count(include_superseded=True)
                else "The store is empty. Fill it with worlddb import or worlddb add."
            )


def _folder(store: Path) -> Path:
    """As `open` reads it: a ~ that no shell has expanded is the home folder."""
    return Path(as_file_path(store))
