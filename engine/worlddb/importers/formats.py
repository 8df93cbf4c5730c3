"""Tells a file's format from its content, and hands it to that format's reader."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

from msgspec.structs import replace

from worlddb import limits
from worlddb.importers import chatgpt, chats, claude, facts, mcp_memory, mem0, training, transcripts
from worlddb.importers.fields import bare
from worlddb.importers.folders import note_at, read_folder
from worlddb.importers.front_matter import has_front_matter
from worlddb.importers.headers import apparent_columns, check_spare, find_header, fold
from worlddb.importers.json_text import json_values
from worlddb.importers.lines import NOT_TEXT
from worlddb.importers.mapped import read_mapped
from worlddb.importers.prose import read_prose
from worlddb.importers.records import TITLE, Note, Record, Settings, attempt
from worlddb.importers.tables import read_table
from worlddb.importers.vectors import read_vectors
from worlddb_ledger import InvalidInput, OnProgress, Unavailable

FORMATS = ("json", "table", "text")

_MCAP = b"\x89MCAP0\r\n"
_OPENING_CHARACTERS = 65_536
_TITLE_LINES = 3
_TABLE_SUFFIXES = (".csv", ".tsv")
# Some of Windows' tools write a backslash between folders.
_CONVERSATIONS = re.compile(r"(?:.*[/\\])?conversations(?:-\d+)?\.json", re.IGNORECASE)
_JSON = re.compile(
    r'\s*(?:\{\s*["}\']|\[[\s\[]*+(?:[{"]|\]\s*\Z)|"(?:[^"\\\n]|\\.)*+(?:"[ \t]*(?:\n\s*["{]|\s*\Z)|\Z))'
)
# Under a title, JSON must look like ours to read, or it is an example in someone's notes.
_OUR_JSON = re.compile(
    r'"(?:content|role|messages|mapping|chat_messages|conversations|memory|entityType|relationType|payload|chosen'
    r'|instruction|completion)"\s*:',
    re.IGNORECASE,
)
# A record has the first format of which it has any of these fields, in whatever case and with whatever underscores.
_READERS: list[tuple[set[str], Callable[[Any, Settings], Record]]] = [
    ({"messages"}, training.read_example),
    ({"content"}, chats.read_chat),
    ({"mapping", "currentnode"}, chatgpt.read_chatgpt),
    ({"chatmessages"}, claude.read_claude),
    (
        {"conversations", "conversation", "chosen", "preferredoutput", "instruction", "completion"},
        training.read_example,
    ),
    ({"prompt", "question"}, training.read_example),
    ({"memory", "userid"}, mem0.read_mem0),
    ({"relationship"}, mem0.read_mem0_relation),
    ({"entitytype", "observations"}, mcp_memory.read_entity),
    ({"relationtype"}, mcp_memory.read_relation),
    ({"predicate"}, facts.read_fact),
]
# All that an empty conversation of ChatGPT's may be known by.
_CHATGPT = {"title", "createtime", "updatetime", "conversationid", "id"}


def read_records(file: IO[bytes] | Path, settings: Settings, progress: OnProgress) -> Iterator[Record]:
    """A file must be able to seek, and a path is a folder's."""
    if isinstance(file, Path):
        if replace(settings, skip_bad=False, date_order=None, defaults={}) != Settings():
            raise InvalidInput("A folder is read as notes and transcripts. To give those options, name one file.")
        return read_folder(file, partial(_read_member, settings=settings), progress)
    file.seek(0)
    opening = file.read(16)
    file.seek(0)
    if opening and _MCAP.startswith(opening[: len(_MCAP)]):
        if settings.columns or settings.predicate:
            raise InvalidInput("This is MCAP, which has no columns. Leave out --column and --predicate.")
        return _read_mcap(file, settings, progress)
    if opening.startswith((b"#ROSBAG V2.0\n", b"SQLite format 3\0")):
        raise InvalidInput(
            "This is a ROS 1 bag or an SQLite database. If it is a recording, convert it to ROS 2's MCAP first, "
            "with rosbags-convert or ros2 bag convert."
        )
    if settings.topics or settings.rate or settings.pose_topic is not None:
        raise InvalidInput("--topic, --pose-topic and --rate are for MCAP, which this file is not. Leave them out.")
    is_archive = opening.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    return _read_archive(file, settings) if is_archive else _read_file(file, settings, _note_of(file))


def _note_of(file: IO[bytes]) -> Note | None:
    """The copy of a pipe is open for writing, and its name means nothing."""
    if not isinstance(name := getattr(file, "name", None), str) or file.writable():
        return None
    path = Path(name).resolve()
    return note_at(path, path.parent)


def _read_member(binary: IO[bytes], note: Note | None, settings: Settings) -> Iterator[Record]:
    """A note in a folder is text, whatever it looks like."""
    file = io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape")
    opening = file.read(_OPENING_CHARACTERS)
    file.seek(0)
    if "\0" in opening[:16]:
        yield Record("Line 1", problem=NOT_TEXT)
    elif note is not None:
        yield from read_prose(file, opening, settings, note)
    elif read := transcripts.reader_of(next(_values(file, opening, 0), (0, None))[1]):
        yield from read(partial(_values, file, opening, 0), settings)
    else:
        yield Record(skipped={"files that are no transcripts (.jsonl)": 1})
    file.detach()


def _read_mcap(file: IO[bytes], settings: Settings, progress: OnProgress) -> Iterator[Record]:
    try:
        from worlddb.importers.robot_logs.events import read_recording
    except ImportError as error:
        raise Unavailable(f"Reading MCAP needs the extra `mcap` ({error}). Run pip install 'worlddb[mcap]'.") from error
    return read_recording(file, settings, progress)


def _read_archive(file: IO[bytes], settings: Settings) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if _CONVERSATIONS.fullmatch(each.filename)]
            if not members:
                raise InvalidInput(
                    "The archive has no conversations.json, as an export from ChatGPT or Claude does. "
                    "Unpack it and import its files or, if it is a spreadsheet, save it as CSV."
                )
            # A member yields no more than the size that it states.
            unpacked = sum(each.file_size for each in members)
            limits.check_limit(unpacked, limits.ARCHIVE_BYTES, "Bytes when unpacked", "Import its files one by one.")
            files = sum(not each.is_dir() for each in archive.infolist())
            yield Record(skipped={"other files in the archive": files - len(members)})
            # Or a damaged one, or a saved error page, would be stored as notes.
            settings = replace(settings, format=settings.format or "json")
            for member in sorted(members, key=lambda each: each.filename):
                with archive.open(member) as inner:
                    try:
                        for record in _read_file(inner, settings):
                            record.place += f" of {member.filename[-80:]}"
                            yield record
                    except InvalidInput as error:
                        raise InvalidInput(f"{member.filename[-80:]}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, UnicodeError) as error:
        raise InvalidInput(f"The archive cannot be read ({error}). Download it again, or unpack it.") from None


def _read_file(binary: IO[bytes], settings: Settings, note: Note | None = None) -> Iterator[Record]:
    file = io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape")
    try:
        opening = file.read(_OPENING_CHARACTERS)
        file.seek(0)
        yield from _reader(file, opening, settings, note)
    finally:
        # The caller closes the file.
        if not binary.closed:
            file.detach()


def _reader(file: TextIO, opening: str, settings: Settings, note: Note | None) -> Iterator[Record]:
    lines = io.StringIO(opening).readlines()
    first = _start_of_json(lines) if settings.format in (None, "json") else None
    is_plainly_json = first is not None and lines[first].lstrip()[0] in "[{"
    # A table of one column looks like notes, so only its name or an option can tell.
    is_table = settings.columns or settings.predicate or (note and note.file.lower().endswith(_TABLE_SUFFIXES))
    kind = settings.format or (None if not is_table else "json" if is_plainly_json else "table")
    if "\0" in opening[:16]:
        raise InvalidInput(NOT_TEXT)
    if settings.predicate and kind != "table":
        raise InvalidInput("--predicate is for a table. Leave it out or, if this is one, give --format table.")
    if settings.columns and kind == "text":
        raise InvalidInput("--column is for a table or JSON. Leave it out, or leave out --format.")
    if kind is None and has_front_matter(opening):
        return read_prose(file, opening, settings, note)
    if kind is None and opening.lstrip().startswith("```") and _OUR_JSON.search(opening):
        raise InvalidInput("This is JSON inside a Markdown fence. Remove the lines of ```, or give --format text.")
    if (
        kind in (None, "table")
        and not is_plainly_json
        and (header := find_header(lines, settings.columns, settings.predicate, kind == "table"))
    ):
        return read_vectors(read_table(file, header, settings))
    if kind == "json" or (kind is None and first is not None):
        return mem0.with_relations_at_home(_read_json(file, lines, first or 0, settings))
    if kind == "text" or not opening.strip() or not ((found := apparent_columns(lines)) or kind):
        return read_prose(file, opening, settings, note)
    found = found or [opening.strip().partition("\n")[0]]
    if absent := {*map(fold, filter(None, settings.columns.values()))} - {*map(fold, found)}:
        raise InvalidInput(f"The table has no column {min(absent)!r}. Its columns are {', '.join(found)[:300]}.")
    check_spare(found, {"content"} - {*map(fold, found), *settings.columns})
    raise InvalidInput(
        f"This table's columns are {', '.join(found)[:300]}. "
        "Facts need subject, predicate and value, and messages need content. Say which is which with "
        "--column subject=NAME and so on, or by number if there is no header. With a subject alone, each other "
        "column is a predicate, or the one that --predicate names. If it is no table, give --format text."
    )


def _start_of_json(lines: list[str]) -> int | None:
    filled = [place for place, line in enumerate(lines) if line.strip()]
    for titles, place in enumerate(filled[: _TITLE_LINES + 1]):
        if lines[place].lstrip().startswith(("```", "~~~")):
            break
        rest = "".join(lines[place:])
        if _JSON.match(rest) and (not titles or _OUR_JSON.search(rest)):
            # A damaged record is no title.
            return next(each for each in filled if each == place or '":' in lines[each])
    return None


def _values(file: TextIO, opening: str, first: int) -> Iterator[tuple[int, Any]]:
    file.seek(0)
    for _ in range(first):
        file.readline()
    return json_values(file, opening, first + 1)


def _read_json(file: TextIO, lines: list[str], first: int, settings: Settings) -> Iterator[Record]:
    yield Record(skipped={TITLE: sum(bool(line.strip()) for line in lines[:first])})
    from_start = partial(_values, file, "".join(lines[first:]), first)
    if settings.columns:
        yield from read_mapped(from_start(), settings)
        return
    opening = [*islice(values := from_start(), 1)]
    if opening and (read_transcript := transcripts.reader_of(opening[0][1])):
        yield from read_transcript(from_start, settings)
        return
    earlier = 0
    for count, (line, value) in enumerate(chain(opening, values), 1):
        fields = {bare(name): each for name, each in value.items()} if isinstance(value, dict) else {}
        if count == 1 and mcp_memory.is_marker(fields):
            yield Record(skipped={TITLE: 1})
            continue
        is_empty_chat = "title" in fields and (fields.keys() <= _CHATGPT or fields.keys() >= _CHATGPT - {"id"})
        otherwise = chatgpt.read_chatgpt if is_empty_chat else chats.read_chat
        read = next((read for signs, read in _READERS if not signs.isdisjoint(fields)), otherwise)
        place = f"Line {line}, record {count}" if line == earlier else f"Line {line}"
        if read in (chatgpt.read_chatgpt, claude.read_claude):
            title = fields.get("title") or fields.get("name")
            place = f"Conversation {count}" + (f" ({str(title)[:60]!r})" if title else "")
        earlier = line
        yield (
            Record(place, problem=str(value))
            if isinstance(value, InvalidInput)
            else attempt(place, read, value, settings)
        )
