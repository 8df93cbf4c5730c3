"""One line of a pack: what it shows of a node, worded so that stored text cannot pass for the frame."""

import re
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from worlddb.read.evidence.sets import Piece
from worlddb.results import Node
from worlddb_ledger import FOREVER, Moment

_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")
_CITATION = re.compile(r"[\[［【](?=[\s\u200b-\u200f\u2060]*\d[\d\s,\u200b-\u200f\u2060]*[\]］】])")
_FRAME, _KEY_FRAME = str.maketrans("<>:", "‹›꞉"), str.maketrans("<>)", "‹›]")
# What a terminal obeys, and the overrides that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A longer key is a machine's, such as an export's ids. It would cost more tokens than the line that it labels.
_KEY_CHARACTERS = 32
# Beyond these, an offset could push a time off the calendar.
_FIRST_DAY_US, _LAST_DAY_US = Moment.of(datetime(1, 1, 2)).us, Moment.of(datetime(9999, 12, 30)).us


class Line(Struct, gc=False):
    """`heading` and `said` are all of it that needs no citation."""

    piece: Piece
    node: Node
    quote: str
    score: float
    # When it was first recorded, if it has no date of its own; and that, as it is shown.
    recorded_at: datetime | None
    minute: str | None
    heading: str
    said: str
    # Lines that share this repeat one another.
    gist: tuple[object, ...]
    notes: tuple[str, ...] = ()
    tokens: int = 0
    # As it was counted. Only an undated line changes afterwards.
    text: str = ""

    def render(self, citations: dict[int, int], earlier: int | None) -> str:
        """`earlier` is the undated line that was recorded just before it, within the same minute."""
        notes = (*self.notes, f"after [{citations[earlier]}]") if self.minute and earlier is not None else self.notes
        # Our notes come before the stored text, which is one line with no bare [n], so it cannot pass for either.
        beside = f" <{'; '.join(notes)}>" if notes else ""
        return f"[{citations[self.piece.node]}] {self.heading}{beside}: {self.said}"


def line_of(piece: Piece, node: Node, quote: str, score: float, recorded_at: datetime | None) -> Line:
    minute = _show_time(recorded_at) if recorded_at else None
    if piece.period is None:
        heading = _show_time(node.at) if node.at else f"recorded {minute}"
        if who := node.speaker or node.role:
            heading += _show_speaker(who)
        if node.key and len(node.key) <= _KEY_CHARACTERS:
            key = node.key if node.key.isalnum() else _inert(node.key).translate(_KEY_FRAME).replace(": ", ":")
            heading += f" ({key})"
    else:
        start, end = (_show_moment(time, node) if time != FOREVER else None for time in piece.period)
        heading = f"fact, since {start}" + (f", until {end}" if end else "")
    said = quote
    if quote is not node.text:
        whole, shown = node.text.strip(), quote.strip()
        is_start = whole.startswith(shown)
        # A text that repeats itself may both start and end with its quote.
        is_end = whole == shown if is_start else whole.endswith(shown)
        said = ("" if is_start else "… ") + quote + ("" if is_end else " …")
    gist = node.speaker, node.role, node.at or recorded_at, piece.period, quote
    return Line(piece, node, quote, score, recorded_at, minute, heading, _inert(said), gist)


def notes_of(piece: Piece, node: Node, citations: dict[int, int]) -> tuple[str, ...]:
    notes = ["outdated"] if piece.outdated else []
    if run := piece.run:
        notes.append(f"{run.size:,} times, {_show_moment(run.first_us, node)} to {_show_moment(run.last_us, node)}")
    if piece.times_stated:
        notes.append(f"stated {piece.times_stated:,} times")
    for word, others in piece.related.items():
        if cited := [f"[{citations[other]}]" for other in others if other in citations]:
            count = f" of {piece.source_count}" if word == "from" and piece.source_count > len(cited) else ""
            notes.append(f"{word} {''.join(cited)}{count}")
    return tuple(notes)


def unmatched_line(words: list[str]) -> str:
    """It has no citation, so no stored text can pass for it."""
    return f"<not mentioned: {_inert(', '.join(words)).translate(_FRAME)}>"


@lru_cache(maxsize=256)
def _show_speaker(name: str) -> str:
    return " " + _inert(name).translate(_FRAME)


def _inert(text: str) -> str:
    text = text if text.isprintable() else _ACTIVE.sub("\ufffd", _LINE_BREAK.sub(" ", text))
    return text if text.isascii() and "[" not in text else _CITATION.sub("[#", text)


def _show_moment(time_us: int, node: Node) -> str:
    offset = node.at.utcoffset() if node.at else None
    offset_s = int(offset.total_seconds()) if offset and _FIRST_DAY_US < time_us < _LAST_DAY_US else 0
    return _show_time(Moment(time_us, offset_s).to_datetime())


def _show_time(time: datetime) -> str:
    # Twice as quick as `isoformat`, or a format string.
    shown = "%04d-%02d-%02d %02d:%02d" % (time.year, time.month, time.day, time.hour, time.minute)  # noqa: UP031
    return shown.removesuffix(" 00:00")
