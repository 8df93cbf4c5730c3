"""Tells a file's format from its content, and hands it to that format's reader."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, TextIO

from worlddb import limits
from worlddb.importers import chatgpt, chats, claude, facts, mcp_memory, mem0, sharegpt
from worlddb.importers.headers import apparent_columns, find_header, fold
from worlddb.importers.json_text import json_values
from worlddb.importers.lines import NOT_TEXT
from worlddb.importers.prose import read_prose
from worlddb.importers.records import TITLE, Record, Settings, attempt
from worlddb.importers.tables import read_table
from worlddb.importers.vectors import read_vectors
from worlddb.requests import OnProgress
from worlddb_ledger import InvalidInput, Unavailable

FORMATS = ("json", "table", "text")

_MCAP = b"\x89MCAP0\r\n"
_OPENING_CHARACTERS = 65_536
_TITLE_LINES = 3
_CONVERSATIONS = re.compile(r"(?:.*/)?conversations(?:-\d+)?\.json", re.IGNORECASE)
_JSON = re.compile(
    r'\s*(?:\{\s*["}\']|\[[\s\[]*+(?:[{"]|\]\s*\Z)|"(?:[^"\\\n]|\\.)*+(?:"[ \t]*(?:\n\s*["{]|\s*\Z)|\Z))'
)
# Under a title, JSON must look like ours to read, or it is an example in someone's notes.
_OUR_JSON = re.compile(
    r'"(?:content|role|messages|mapping|chat_messages|conversations|memory|entityType|relationType)"\s*:', re.IGNORECASE
)
# A record has the first format of which it has any of these fields.
_READERS: list[tuple[set[str], Callable[[Any, Settings], Record]]] = [
    ({"messages", "content"}, chats.read_chat),
    ({"mapping", "current_node"}, chatgpt.read_chatgpt),
    ({"chat_messages"}, claude.read_claude),
    ({"conversations"}, sharegpt.read_sharegpt),
    ({"memory", "user_id"}, mem0.read_mem0),
    ({"relationship"}, mem0.read_mem0_relation),
    ({"entitytype", "observations"}, mcp_memory.read_entity),
    ({"relationtype"}, mcp_memory.read_relation),
    ({"predicate"}, facts.read_fact),
]
# All that an empty conversation of ChatGPT's may be known by.
_CHATGPT = {"title", "create_time", "update_time", "conversation_id", "id"}


def read_records(file: IO[bytes], settings: Settings, progress: OnProgress) -> Iterator[Record]:
    """The file must be able to seek."""
    file.seek(0)
    opening = file.read(16)
    file.seek(0)
    if opening and _MCAP.startswith(opening[: len(_MCAP)]):
        return _read_mcap(file, settings, progress)
    if opening.startswith((b"#ROSBAG V2.0\n", b"SQLite format 3\0")):
        raise InvalidInput(
            "This is a ROS 1 bag or an SQLite database. If it is a recording, convert it to ROS 2's MCAP first, "
            "with rosbags-convert or ros2 bag convert."
        )
    if settings.topics or settings.rate or settings.pose_topic is not None:
        raise InvalidInput("--topic, --pose-topic and --rate are for MCAP, which this file is not. Leave them out.")
    is_archive = opening.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    return _read_archive(file, settings) if is_archive else _read_file(file, settings)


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
            for member in sorted(members, key=lambda each: each.filename):
                with archive.open(member) as inner:
                    try:
                        for record in _read_file(inner, settings):
                            record.place += f" of {member.filename[-80:]}"
                            yield record
                    except InvalidInput as error:
                        raise InvalidInput(f"{member.filename[-80:]}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidInput(f"The archive cannot be read ({error}). Download it again, or unpack it.") from None


def _read_file(binary: IO[bytes], settings: Settings) -> Iterator[Record]:
    file = io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape")
    try:
        opening = file.read(_OPENING_CHARACTERS)
        file.seek(0)
        yield from _reader(file, opening, settings)
    finally:
        # The caller closes the file.
        if not binary.closed:
            file.detach()


def _reader(file: TextIO, opening: str, settings: Settings) -> Iterator[Record]:
    lines = io.StringIO(opening).readlines()
    kind = settings.format or ("table" if settings.columns else None)
    if "\0" in opening[:16]:
        raise InvalidInput(NOT_TEXT)
    if kind is None and opening.lstrip().startswith("```") and _OUR_JSON.search(opening):
        raise InvalidInput("This is JSON inside a Markdown fence. Remove the lines of ```, or give --format text.")
    first = _start_of_json(lines) if kind in (None, "json") else None
    is_plainly_json = first is not None and lines[first].lstrip()[0] in "[{"
    if kind in (None, "table") and not is_plainly_json and (header := find_header(lines, settings.columns)):
        return read_vectors(read_table(file, header, settings))
    if kind == "json" or first is not None:
        return mem0.with_relations_at_home(_read_json(file, lines, first or 0, settings))
    if kind == "text" or not ((found := apparent_columns(lines)) or kind):
        return read_prose(file, settings)
    if found and (absent := {*map(fold, filter(None, settings.columns.values()))} - {*map(fold, found)}):
        raise InvalidInput(f"The table has no column {min(absent)!r}. Its columns are {', '.join(found)[:300]}.")
    raise InvalidInput(
        (f"This table's columns are {', '.join(found)[:300]}. " if found else "No header was found. ")
        + "Facts need subject, predicate and value, and messages need content. Say which is which with "
        "--column subject=NAME and so on, or by number if there is no header. If it is no table, give --format text."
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


def _read_json(file: TextIO, lines: list[str], first: int, settings: Settings) -> Iterator[Record]:
    yield Record(skipped={TITLE: sum(bool(file.readline().strip()) for _ in range(first))})
    earlier = 0
    for count, (line, value) in enumerate(json_values(file, "".join(lines[first:]), first + 1), 1):
        fields = {name.strip().lower(): each for name, each in value.items()} if isinstance(value, dict) else {}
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
