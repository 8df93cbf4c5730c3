"""Plain text and Markdown: an event for each paragraph, with the headings that it stands under."""

import re
from collections.abc import Iterator
from typing import TextIO

from worlddb.importers.lines import check_text, lines_of
from worlddb.importers.records import Record, Settings, attempt, of_messages
from worlddb.text.passages import split_passages

# A list or a log with no blank lines is cut at the first line's end after this.
_PARAGRAPH_CHARACTERS = 2000
# A text with no line ends at all is cut between sentences.
_LINE_CHARACTERS = 100_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_HEADING = re.compile(r"(#{1,6})[ \t]+(.{0,200})")
_CLOSING = re.compile(r" #+$")
_FENCE = re.compile(r" {0,3}(?:```|~~~)")


def read_prose(file: TextIO, settings: Settings) -> Iterator[Record]:
    def read(text: str, heading: str) -> Record:
        return of_messages(check_text(text), settings, metadata={"heading": heading} if heading else None)

    for number, text, heading in _paragraphs(file):
        is_long = len(text) > _LINE_CHARACTERS and not _UNDECODED.search(text)
        for start, end in split_passages(text, _PARAGRAPH_CHARACTERS) if is_long else [(0, len(text))]:
            yield attempt(f"Line {number}", read, text[start:end], heading)


def _paragraphs(file: TextIO) -> Iterator[tuple[int, str, str]]:
    """A heading stays with the paragraph after it, so that its words are found. Blank lines in code do not divide."""
    lines, headings = list[str](), dict[int, str]()
    first = size = 0
    has_body = in_code = False
    for number, line in lines_of(file):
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
