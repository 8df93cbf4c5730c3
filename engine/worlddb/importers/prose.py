"""Plain text and Markdown: an event for each paragraph, with its headings, its file and its front matter."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import islice
from pathlib import PurePath
from typing import Any, TextIO

from worlddb.importers.dates import read_time
from worlddb.importers.fields import bare, beside
from worlddb.importers.front_matter import read_front_matter
from worlddb.importers.lines import check_text, lines_of
from worlddb.importers.records import NeedsOption, Note, Record, Settings, attempt, folded, of_messages
from worlddb.inputs.values import as_metadata, as_optional_moment
from worlddb.text.passages import split_passages
from worlddb_ledger import InvalidInput

# A list or a log with no blank lines is cut at the first line's end after this.
_PARAGRAPH_CHARACTERS = 2000
# A text with no line ends at all is cut between sentences.
_LINE_CHARACTERS = 100_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_HEADING = re.compile(r"(#{1,6})[ \t]+(.{0,200})")
_CLOSING = re.compile(r" #+$")
_FENCE = re.compile(r" {0,3}(?:```|~~~)")
_DATES = ("date", "created", "createdat", "datecreated", "createddate", "pubdate")
_DAY = re.compile(r"(?<!\d)(\d{4})[-_](\d\d)[-_](\d\d)(?!\d)")


def read_prose(file: TextIO, opening: str, settings: Settings, note: Note | None) -> Iterator[Record]:
    try:
        fields, skipped = read_front_matter(opening)
        shared, at = _head(fields, note, settings)
    except NeedsOption as error:
        raise InvalidInput(f"Line 1: {error}") from None
    except InvalidInput as error:
        yield Record("Line 1", problem=str(error))
        return
    own = {"file": note.file, "path": note.path} if note else {}

    def read(text: str, heading: str) -> Record:
        metadata = beside(shared, own | ({"heading": heading} if heading else {}))
        record = of_messages(check_text(text), settings, metadata=metadata, at=at)
        if note:
            record.note, record.incidental = note, metadata.keys() - {"heading"}
        return record

    is_empty = True
    for number, text, heading in _paragraphs(file, skipped):
        is_empty, is_long = False, len(text) > _LINE_CHARACTERS and not _UNDECODED.search(text)
        for start, end in split_passages(text, _PARAGRAPH_CHARACTERS) if is_long else [(0, len(text))]:
            yield attempt(f"Line {number}", read, text[start:end], heading)
    if is_empty and shared:
        # Its fields are all that it has, and need a memory to hold them.
        yield attempt("Line 1", read, str(shared.get("title") or PurePath(note.file if note else "Note").stem), "")
    elif is_empty:
        yield Record(note=note)


def _head(fields: dict[str, Any], note: Note | None, settings: Settings) -> tuple[dict[str, Any], object]:
    """The paragraphs' metadata, and their date: that of the front matter, or else of the file's name."""
    shared = as_metadata({name: value for name, value in folded(fields).items() if value is not None})
    if isinstance(tags := shared.get("tags"), str):
        shared["tags"] = [tag.strip().lstrip("#") for tag in tags.split("," if "," in tags else None) if tag.strip()]
    times = {bare(name): value for name, value in shared.items() if value}
    if name := next((each for each in _DATES if each in times), None):
        at = read_time(str(times[name]).strip("[]'"), name, settings.date_order)
        as_optional_moment(at, name)
        return shared, at
    if note and "at" not in settings.defaults and (day := _DAY.search(PurePath(note.file).name)):
        with suppress(ValueError):
            return shared, date(*map(int, day.groups())).isoformat()
    return shared, None


def _paragraphs(file: TextIO, skipped: int) -> Iterator[tuple[int, str, str]]:
    """A heading stays with the paragraph after it, so that its words are found. Blank lines in code do not divide."""
    lines, headings = list[str](), dict[int, str]()
    first = size = 0
    has_body = in_code = False
    for number, line in islice(lines_of(file), skipped, None):
        line = line.rstrip()
        heading = None if in_code else _HEADING.match(line)
        if size > _PARAGRAPH_CHARACTERS or (has_body and (heading or not (line or in_code))):
            yield first, "\n".join(lines), " > ".join(headings.values())
            lines, size, has_body = [], 0, False
        if heading:
            headings = {level: text for level, text in headings.items() if level < len(heading[1])}
            headings[len(heading[1])] = _CLOSING.sub("", heading[2])
        in_code ^= bool(_FENCE.match(line))
        if line or has_body:
            first, size, has_body = first if lines else number, size + len(line) + 1, not heading
            lines.append(line)
    if lines:
        yield first, "\n".join(lines), " > ".join(headings.values())
