"""Admits whole evidence sets within a budget of tokens, and lays them out as cited, dated lines."""

from collections.abc import Callable, Container, Iterable
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import NamedTuple

from msgspec.structs import astuple

from worlddb.read.evidence.lines import Line, line_of, notes_of
from worlddb.read.evidence.quotes import best_passage, closing_words
from worlddb.read.evidence.sets import LATER, Piece
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_hits
from worlddb.read.rank.candidates import Pool
from worlddb.results import Evidence, Node
from worlddb_ledger import Moment

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Pack(NamedTuple):
    evidence: list[Evidence]
    text: str
    tokens: int


class Packer:
    """Citations are numbered by rank. Lines are laid out by time, which is how a model reads a history best."""

    def __init__(self, authority: Authority, pool: Pool, max_tokens: int, count: Callable[[str], int]) -> None:
        self._reading, self._question, self._max_tokens, self._count = pool.reading, pool.question, max_tokens, count
        self._authority, self._stands_for = authority, pool.layout.stands_for
        self.tokens_left = max_tokens + 1
        # All that has been read, shown or not. A node gets its score with its line.
        self.nodes: dict[int, Node] = {}
        self._lines: dict[int, Line] = {}
        self._citations: dict[int, int] = {}
        self._said: set[tuple[object, ...]] = set()
        # For each set admitted, what it replaced: a line shown in part, or None.
        self._admitted: list[dict[int, Line | None]] = []

    def read(self, numbers: Iterable[int]) -> None:
        """Read in one batch the nodes that are about to be offered."""
        if unread := list(set(numbers) - self.nodes.keys()):
            self.nodes.update(zip(unread, load_hits(self._authority, unread, [0.0] * len(unread)), strict=True))

    def admit(self, pieces: list[Piece], score: float) -> str | None:
        """Add the whole set, whose nodes have been `read`, or return why none of it was added."""
        lines: list[Line] = []
        replaced: dict[int, Line | None] = {}
        citations, cited, cost = self._citations, len(self._citations), 0
        for piece in pieces:
            shown = self._lines.get(piece.node)
            if shown is None or (shown.piece.only_asks and not piece.only_asks):
                lines.append(line := self._line(piece, score))
                if piece is pieces[0] and line.gist in self._said and not any(piece.related.values()):
                    return "repeats"
                replaced[piece.node] = shown
                if shown is None:
                    citations[piece.node] = len(citations) + 1
                else:
                    cost -= shown.tokens
        for place, line in enumerate(lines):
            if line.piece.outdated or line.piece.related or line.piece.run:
                line.notes = notes_of(line.piece, line.node, citations)
            earlier = self._of_minute(line.minute, lines[:place], replaced) if line.minute else None
            line.text = line.render(citations, earlier)
            line.tokens = self._count(line.text) + 1
            cost += line.tokens
        if cost > self.tokens_left:
            while len(citations) > cited:
                citations.popitem()
            return "budget"
        self.tokens_left -= cost
        for line in lines:
            self._lines[line.piece.node] = line
            self._said.add(line.gist)
        self._admitted.append(replaced)
        return None

    def shows(self, node: int) -> bool:
        return node in self._lines and not self._lines[node].piece.only_asks

    def shown(self) -> Iterable[int]:
        return self._lines.keys()

    def finish(self) -> Pack:
        """A caller's counter need not add up line by line, so the whole is counted, and sets are dropped to fit."""
        while (tokens := self._count(text := self._laid_out())) > self._max_tokens and self._admitted:
            for number, line in self._admitted.pop().items():
                if line is None:
                    del self._lines[number]
                else:
                    self._lines[number] = line
        evidence = list(map(self._evidence, self._lines.values()))
        return Pack(evidence, text, tokens)

    def _evidence(self, line: Line) -> Evidence:
        piece = line.piece
        later = [self._citations[each] for each in piece.related.get(LATER, ()) if each in self._lines]
        more = (
            self._citations[piece.node],
            line.quote,
            piece.outdated,
            next(iter(later), None),
            piece.run.size if piece.run else 1,
        )
        return Evidence(*astuple(line.node)[:-1], line.score, *more)  # type: ignore[call-arg]

    def _line(self, piece: Piece, score: float) -> Line:
        node = self.nodes[piece.node]
        if piece.only_asks:
            quote = closing_words(node.text)
        else:
            quote = best_passage(self._reading, self._question, piece.node, node.text)
        return line_of(piece, node, quote, score, None if node.at else self._stand_in_date(piece, node))

    def _of_minute(self, minute: str, fresh: list[Line], replaced: Container[int]) -> int | None:
        """Which line one follows is not settled yet, but a citation of any of its minute costs about the same."""
        kept = (line for number, line in reversed(self._lines.items()) if number not in replaced)
        return next((line.piece.node for line in chain(reversed(fresh), kept) if line.minute == minute), None)

    def _stand_in_date(self, piece: Piece, node: Node) -> datetime | None:
        """A corrected turn keeps the time of the one that it stands for."""
        if piece.period is not None:
            return None
        if (first := self._stands_for.get(piece.node)) is None:
            return node.recorded_at
        return Moment(self._reading.snapshot.ledger.node(first).recorded_at).to_datetime()

    def _laid_out(self) -> str:
        def place(line: Line) -> tuple[bool, timedelta, int]:
            number, time = line.piece.node, line.node.at or line.recorded_at or line.node.recorded_at
            # Times with zones are slow to compare.
            return line.piece.period is None, time - _EPOCH, self._stands_for.get(number, number)

        texts, latest = [], dict[str | None, int]()
        for line in sorted(self._lines.values(), key=place):
            texts.append(line.render(self._citations, latest.get(line.minute)) if line.minute else line.text)
            latest[line.minute] = line.piece.node
        return "\n".join(texts)
