"""Finds the notes and the transcripts in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from worlddb.importers.records import Note, Record
from worlddb_ledger import InvalidInput

_NOTES = (".md", ".markdown", ".mdx", ".txt")
# Given an open file and, if it is a note, which.
ReadFile = Callable[[IO[bytes], Note | None], Iterator[Record]]


def note_at(path: Path, folder: Path) -> Note:
    # A name need not be UTF-8, and two such names must stay apart.
    file, whole = (os.fsencode(each).decode(errors="backslashreplace") for each in (path.relative_to(folder), path))
    return Note(whole, file)


def holds_notes(path: Path) -> bool:
    """A table among notes is an attachment. The notes beside a data set only describe it."""
    files = (each for each, reason in _entries(path) if reason is None) if path.is_dir() else ()
    return any(each.suffix != ".txt" and each.suffix in _NOTES and not each.stem.isupper() for each in files)


def read_folder(folder: Path, read: ReadFile, progress: Callable[[str, int, int], object]) -> Iterator[Record]:
    paths = []
    for path, reason in _entries(folder):
        if reason is None:
            paths.append(path)
        else:
            yield Record(skipped={reason: 1})
    if not paths:
        raise InvalidInput(
            f"The folder {folder} has no notes ({', '.join(_NOTES)}) or transcripts (.jsonl). Name one of its files."
        )
    for done, path in enumerate(paths):
        progress("checking", done, len(paths))
        note = note_at(path, folder)
        try:
            with path.open("rb") as file:
                for record in read(file, note if path.suffix.lower() in _NOTES else None):
                    record.place += f" of {note.file[-120:]}"
                    yield record
        except OSError as error:
            yield Record(note.file, problem=f"It cannot be read: {error.strerror}.")
        except InvalidInput as error:
            raise InvalidInput(f"{note.file[-120:]}: {error}") from None
    yield Record(folder=note_at(folder, folder).path)


def _entries(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file in order, with the reason if it is not read."""

    def refuse(error: OSError) -> None:
        raise InvalidInput(f"Cannot read {error.filename}: {error.strerror}. Allow it, or import the other folders.")

    for place, folders, files in os.walk(folder, onerror=refuse):
        inner = []
        for name in sorted([*files, *folders]):
            path = Path(place, name)
            if name.startswith(".") or name == "node_modules":
                yield path, "hidden files and folders"
            elif path.is_symlink():
                yield path, "symbolic links"
            elif path.is_dir():
                inner.append(name)
            else:
                is_read = path.suffix.lower() in (*_NOTES, ".jsonl") and path.is_file()
                yield path, None if is_read else f"files that are no notes ({path.suffix.lower()[:12] or 'no ending'})"
        folders[:] = inner
