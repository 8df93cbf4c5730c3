"""Admits whole evidence sets within a budget of tokens, and lays them out as cited, dated lines."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from worlddb.read.evidence import Piece
from worlddb.read.nodes import load_nodes
from worlddb.read.question import Question
from worlddb.read.selection import Reading
from worlddb.results import Evidence, Node
from worlddb.text.passages import split_passages
from worlddb.text.tokens import estimate_tokens
from worlddb.text.words import terms
from worlddb_ledger.moments import FOREVER, Moment

_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")
_CITATION = re.compile(r"\[(?=\s*\d+\s*\])")


class Pack(NamedTuple):
    evidence: list[Evidence]
    text: str
    omitted: int


class _Line(NamedTuple):
    piece: Piece
    node: Node
    quote: str
    score: float


class Packer:
    def __init__(self, reading: Reading, question: Question, max_tokens: int) -> None:
        self._reading, self._question = reading, question
        self._tokens_left = max_tokens + 1
        self._lines: dict[int, _Line] = {}
        self._omitted = 0

    def admit(self, pieces: list[Piece], score: float) -> bool:
        """Add the whole set, or nothing of it."""
        fresh = [piece for piece in pieces if piece.node not in self._lines]
        lines = dict(self._lines)
        for piece, node in zip(fresh, load_nodes(self._reading.store, [piece.node for piece in fresh]), strict=True):
            lines[piece.node] = _Line(piece, node, self._quote(piece.node, node.text), score)
        citations = {number: place for place, number in enumerate(lines, 1)}
        cost = sum(estimate_tokens(_render(lines[piece.node], citations.get)) + 1 for piece in fresh)
        if cost > self._tokens_left:
            self._omitted += 1
            return False
        self._lines, self._tokens_left = lines, self._tokens_left - cost
        return True

    def omit(self, count: int) -> None:
        self._omitted += count

    def finish(self) -> Pack:
        citations = {number: place for place, number in enumerate(self._lines, 1)}
        evidence = [
            Evidence(**asdict(node), score=score, citation=citations[piece.node], quote=quote, outdated=piece.outdated)
            for piece, node, quote, score in self._lines.values()
        ]
        return Pack(evidence, "\n".join(_render(line, citations.get) for line in self._lines.values()), self._omitted)

    def _quote(self, number: int, text: str) -> str:
        """The passage that holds most of the question's words and meaning."""
        spans = split_passages(text)
        if len(spans) == 1:
            return text
        columns, wanted = self._reading.view.columns, set(self._question.terms)
        scores = np.array([len(wanted.intersection(terms(text[a:b]))) for a, b in spans]) / max(len(wanted), 1) / 2
        first, count = columns["spans"].take(np.array([number]))[0].tolist()
        if self._question.vector is not None and count == len(spans):
            scores += columns["vectors"].take(np.arange(first, first + count)) @ self._question.vector
        start, end = spans[int(scores.argmax())]
        return text[start:end].strip()


def _render(line: _Line, citation_of: Callable[[int], int | None]) -> str:
    piece, node, quote, _ = line
    if piece.period is None:
        when = _show_time(node.at) if node.at else "undated"
        heading = " ".join(filter(None, [when, node.speaker or node.role, f"({node.key or node.id[:8]})"]))
    else:
        zone = node.at.tzinfo if node.at else UTC
        start, end = piece.period
        heading = f"fact, since {_show_time(Moment(start).to_datetime().astimezone(zone))}"
        if end != FOREVER:
            heading += f", until {_show_time(Moment(end).to_datetime().astimezone(zone))}"
    whole = node.text.strip()
    said = ("" if whole.startswith(quote.strip()) else "… ") + quote + ("" if whole.endswith(quote.strip()) else " …")
    notes = ["outdated"] if piece.outdated else []
    for word, others in piece.related.items():
        if cited := [f"[{citation}]" for citation in map(citation_of, others) if citation]:
            count = f" of {piece.source_count}" if word == "from" and piece.source_count > len(cited) else ""
            notes.append(f"{word} {''.join(cited)}{count}")
    # Our notes come before the stored text, which is one line with no bare [n], so it cannot pass for either.
    frame = f"[{citation_of(piece.node)}] {_inert(heading)}" + (f" <{'; '.join(notes)}>" if notes else "")
    return f"{frame}: {_inert(said)}"


def _inert(text: str) -> str:
    return _CITATION.sub("[#", _LINE_BREAK.sub(" ", text))


def _show_time(time: datetime) -> str:
    return time.replace(tzinfo=None).isoformat(" ", "minutes").removesuffix(" 00:00")
