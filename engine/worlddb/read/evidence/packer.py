"""Admits whole evidence sets within a budget of tokens, and lays them out as cited, dated lines."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import astuple

from worlddb.read.evidence.quotes import best_passage, closing_words
from worlddb.read.evidence.sets import Piece
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes
from worlddb.read.rank.candidates import Pool
from worlddb.results import Evidence, Node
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


class Pack(NamedTuple):
    evidence: list[Evidence]
    text: str
    tokens: int


class _Line(NamedTuple):
    piece: Piece
    node: Node
    quote: str
    score: float
    # When it was first recorded, if it has no date of its own.
    recorded_at: datetime | None
    notes: tuple[str, ...] = ()
    tokens: int = 0


class Packer:
    """Citations are numbered by rank. Lines are laid out by time, which is how a model reads a history best."""

    def __init__(self, authority: Authority, pool: Pool, max_tokens: int, count: Callable[[str], int]) -> None:
        self._reading, self._question, self._max_tokens, self._count = pool.reading, pool.question, max_tokens, count
        self._authority, self._stands_for = authority, pool.layout.stands_for
        self._tokens_left = max_tokens + 1
        self._lines: dict[int, _Line] = {}
        self._citations: dict[int, int] = {}
        self._said: set[tuple[object, ...]] = set()
        # For each set admitted, what it replaced: a line shown in part, or None.
        self._admitted: list[dict[int, _Line | None]] = []

    def admit(self, pieces: list[Piece], score: float) -> str | None:
        """Add the whole set, or return why none of it was added."""
        fresh = [each for each in pieces if self._adds(each)]
        nodes = load_nodes(self._authority, [piece.node for piece in fresh])
        lines = [
            _Line(piece, node, self._quote(piece, node), score, self._stand_in_date(piece, node))
            for piece, node in zip(fresh, nodes, strict=True)
        ]
        if (
            lines
            and lines[0].piece is pieces[0]
            and not any(pieces[0].related.values())
            and _said(lines[0]) in self._said
        ):
            return "repeats"
        numbers = [piece.node for piece in fresh if piece.node not in self._citations]
        citations = self._citations | {number: place for place, number in enumerate(numbers, len(self._citations) + 1)}
        replaced = {piece.node: self._lines.get(piece.node) for piece in fresh}
        # Which line one follows is not settled yet, but a citation of any costs about the same.
        beside = {_minute(line): number for number, line in self._lines.items() if number not in replaced}
        for place, line in enumerate(lines):
            notes = _notes(line.piece, citations)
            text = _render(line._replace(notes=notes), citations, beside.get(_minute(line)))
            lines[place] = line._replace(notes=notes, tokens=self._count(text) + 1)
            beside[_minute(line)] = line.piece.node
        cost = sum(line.tokens for line in lines) - sum(line.tokens for line in replaced.values() if line)
        if cost > self._tokens_left:
            return "budget"
        self._tokens_left, self._citations = self._tokens_left - cost, citations
        self._lines |= {line.piece.node: line for line in lines}
        self._said.update(map(_said, lines))
        self._admitted.append(replaced)
        return None

    def finish(self) -> Pack:
        """A caller's counter need not add up line by line, so the whole is counted, and sets are dropped to fit."""
        while (tokens := self._count(text := self._laid_out())) > self._max_tokens and self._admitted:
            for number, line in self._admitted.pop().items():
                if line is None:
                    del self._lines[number]
                else:
                    self._lines[number] = line
        evidence = []
        for number, line in self._lines.items():
            fields = (*astuple(line.node), line.score, self._citations[number], line.quote, line.piece.outdated)
            evidence.append(Evidence(*fields))  # type: ignore[arg-type]
        return Pack(evidence, text, tokens)

    def _adds(self, piece: Piece) -> bool:
        shown = self._lines.get(piece.node)
        return shown is None or (shown.piece.only_asks and not piece.only_asks)

    def _quote(self, piece: Piece, node: Node) -> str:
        if piece.only_asks:
            return closing_words(node.text)
        return best_passage(self._reading, self._question, piece.node, node.text)

    def _stand_in_date(self, piece: Piece, node: Node) -> datetime | None:
        """A corrected turn keeps the time of the one that it stands for."""
        if node.at or piece.period is not None:
            return None
        if (first := self._stands_for.get(piece.node)) is None:
            return node.recorded_at
        return Moment(self._reading.snapshot.ledger.node(first).recorded_at).to_datetime()

    def _laid_out(self) -> str:
        def place(line: _Line) -> tuple[bool, datetime, int]:
            first = self._stands_for.get(line.piece.node, line.piece.node)
            return line.piece.period is None, line.node.at or line.recorded_at or line.node.recorded_at, first

        texts, latest = [], dict[str | None, int]()
        for line in sorted(self._lines.values(), key=place):
            texts.append(_render(line, self._citations, latest.get(_minute(line))))
            latest[_minute(line)] = line.piece.node
        return "\n".join(texts)


def _said(line: _Line) -> tuple[object, ...]:
    return line.node.speaker, line.node.role, line.node.at or line.recorded_at, line.piece.period, line.quote


def _minute(line: _Line) -> str | None:
    return _show_time(line.recorded_at) if line.recorded_at else None


def _notes(piece: Piece, citations: dict[int, int]) -> tuple[str, ...]:
    notes = ["outdated"] if piece.outdated else []
    for word, others in piece.related.items():
        if cited := [f"[{citations[other]}]" for other in others if other in citations]:
            count = f" of {piece.source_count}" if word == "from" and piece.source_count > len(cited) else ""
            notes.append(f"{word} {''.join(cited)}{count}")
    return tuple(notes)


def _render(line: _Line, citations: dict[int, int], earlier: int | None) -> str:
    """`earlier` is the undated line that was recorded just before it, within the same minute."""
    piece, node, quote = line[:3]
    if piece.period is None:
        who = _inert(node.speaker or node.role or "").translate(_FRAME)
        key = node.key if len(node.key or "") <= _KEY_CHARACTERS else None
        key = key and _inert(key).translate(_KEY_FRAME).replace(": ", ":")
        when = _show_time(node.at) if node.at else f"recorded {_minute(line)}"
        heading = " ".join(filter(None, [when, who, key and f"({key})"]))
    else:
        start, end = (_show_moment(time, node) if time != FOREVER else None for time in piece.period)
        heading = f"fact, since {start}" + (f", until {end}" if end else "")
    notes = [*line.notes, f"after [{citations[earlier]}]"] if line.recorded_at and earlier is not None else line.notes
    whole, shown = node.text.strip(), quote.strip()
    said = ("" if whole.startswith(shown) else "… ") + quote + ("" if whole.endswith(shown) else " …")
    # Our notes come before the stored text, which is one line with no bare [n], so it cannot pass for either.
    return f"[{citations[piece.node]}] {heading}{' <' + '; '.join(notes) + '>' if notes else ''}: {_inert(said)}"


def _inert(text: str) -> str:
    return _CITATION.sub("[#", text if text.isprintable() else _ACTIVE.sub("\ufffd", _LINE_BREAK.sub(" ", text)))


def _show_moment(time_us: int, node: Node) -> str:
    offset = node.at.utcoffset() if node.at else None
    offset_s = int(offset.total_seconds()) if offset and _FIRST_DAY_US < time_us < _LAST_DAY_US else 0
    return _show_time(Moment(time_us, offset_s).to_datetime())


def _show_time(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(" ", "minutes").removesuffix(" 00:00")
