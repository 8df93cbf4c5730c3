"""Fills an overview's pack. No statement goes in without what was said later on its matter."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from worlddb.models.counting import token_counter
from worlddb.read.evidence.offers import SETS_TRIED_WHEN_FULL
from worlddb.read.evidence.packer import Packer
from worlddb.read.evidence.refusals import Refusal
from worlddb.read.evidence.sets import LATER, EvidenceSets, Piece
from worlddb.read.evidence.trace import Trace
from worlddb.read.facts.authority import Authority
from worlddb.read.overview.sequels import HOPS, Sequels
from worlddb.read.rank.conversations import Conversations
from worlddb.results import Reason, Recall, Status
from worlddb_kernels.turns import Style

# Nodes that are shown together or, if they do not fit, the first alone; and their score.
Offer = tuple[list[int], float]

_TOKENS_PER_LINE_MIN, _LINES_MAX = 12, 2000
_SHARE_FOR_STATEMENTS = 1 / 3
# A reply of up to this many terms may mean nothing without its question.
_REPLY_TERMS = 6
_AMBIGUOUS = "the name fits several entities. Pass the one you mean, or ask in a narrower world."


class Overview:
    def __init__(
        self, authority: Authority, kind: str, max_tokens: int, count_tokens: Callable[[str], int] | None
    ) -> None:
        self.authority, self._reading, self._trace = authority, authority.reading, Trace(authority.reading)
        self._max_tokens, self._count = max_tokens, count_tokens or token_counter()
        self.lines_max = min(max_tokens // _TOKENS_PER_LINE_MIN + 1, _LINES_MAX)
        self._eligible = self._reading.eligible(entities=False)
        withdrawn = self._reading.withdrawn.hidden.intersection_cardinality(self._reading.scope.members)
        self._trace.parts |= {"overview": kind, "eligible": self._eligible.size, "withdrawn": withdrawn}

    def refuse(self, reason: Reason, explanation: str = "", omitted: int = 0) -> Recall:
        explanation = _AMBIGUOUS if reason is Reason.AMBIGUOUS_ENTITY else explanation
        refusal = Refusal(reason, omitted=omitted, explanation=explanation)
        return refusal.as_recall(self._max_tokens, self._count, self._trace.finish({}))

    def pack(self, sequels: Sequels, facts: list[Offer], statements: Iterator[Offer], statement_count: int) -> Recall:
        """Facts come first, and leave a share of the budget for statements to use."""
        packer, sets = Packer(self.authority, sequels.pool, self._max_tokens, self._count), EvidenceSets(self.authority)
        kept_tokens, waiting, settled = self._max_tokens * _SHARE_FOR_STATEMENTS * bool(statement_count), iter(facts), 0

        def while_there_is_room() -> Iterator[Offer]:
            while packer.tokens_left > kept_tokens and (offer := next(waiting, None)):
                yield offer

        for offers in (while_there_is_room(), statements, waiting):
            refused = 0
            for nodes, score in offers:
                is_settled = all(map(packer.shows, nodes)) or self._admit(packer, sets, sequels, nodes, score)
                settled, refused = settled + is_settled, refused + (not is_settled)
                if refused == SETS_TRIED_WHEN_FULL:
                    break
        omitted, (evidence, text, tokens) = len(facts) + statement_count - settled, packer.finish()
        if not evidence:
            return self.refuse(Reason.OVER_BUDGET, omitted=max(omitted, 1))
        return Recall(Status.SUPPORTED, None, evidence, [], omitted, text, tokens, self._trace.finish(packer.nodes))

    def _admit(self, packer: Packer, sets: EvidenceSets, sequels: Sequels, nodes: list[int], score: float) -> bool:
        """Return whether anything of it went in. Where room is short, the latest word on the matter goes in alone."""
        self._trace.parts["candidates"] += self._trace.scored(np.array(nodes[:1]), np.array([score]))
        latest = sequels.latest(nodes[0])
        for tried in dict.fromkeys([(latest, *nodes), (latest,)]):
            if not (pieces := self._pieces(sets, sequels, tried)):
                self._trace.note("removed", nodes[:1], "has lost its sources")
                return True
            packer.read(piece.node for piece in pieces)
            if packer.admit(pieces, score) != "budget":
                return True
        self._trace.note("dropped", nodes[:1], "budget")
        return False

    def _pieces(self, sets: EvidenceSets, sequels: Sequels, nodes: Iterable[int]) -> list[Piece]:
        pieces = {piece.node: piece for node in nodes for piece in sets.of(node)}
        fresh = list(pieces.values())
        for _ in range(HOPS):
            named = []
            for piece in fresh:
                found = sequels.of(piece.node)
                if found.is_named:
                    piece.related = piece.related | {LATER: found.nodes[:1]}
                for other in chain.from_iterable(map(sets.of, found.nodes)):
                    # One that only may be an update is not followed in its turn, or a chat would fill the pack.
                    if pieces.setdefault(other.node, other) is other and found.is_named:
                        named.append(other)
            fresh = named
        askers = (asker for node in list(pieces) if (asker := self._asker(node)) and asker not in pieces)
        return [*pieces.values(), *(Piece(asker, only_asks=True) for asker in dict.fromkeys(askers))]

    def _asker(self, node: int) -> int | None:
        """The turn before a short reply, if it asks something."""
        columns = self._reading.view.columns
        own = columns["traits"].row(node)
        if not own["voice"] or own["person"] > 0 or columns["lengths"].row(node) > _REPLY_TERMS:
            return None
        around = Conversations(self._reading, self._eligible.bitmap).around(node, int(own["home"]), 1)
        if (before := min(around, default=node)) >= node:
            return None
        return before if columns["traits"].row(before)["style"] & int(Style.ASKS) else None
