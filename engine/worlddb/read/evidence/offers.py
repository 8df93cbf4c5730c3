"""Makes of each candidate what is offered to the packer: its set, the turn that asked, and what was said later."""

from collections.abc import Iterator
from typing import NamedTuple

from worlddb.read.evidence.in_time import Arranged
from worlddb.read.evidence.packer import Packer
from worlddb.read.evidence.sets import LATER, EvidenceSets, Piece

SETS_TRIED_WHEN_FULL = 4
# Few sets cost more than this, so a batch that is sized by it is seldom read in vain.
_TOKENS_PER_SET = 60


class Offers(NamedTuple):
    sets: EvidenceSets
    arranged: Arranged
    askers: dict[int, int]

    def of(self, node: int, *, with_later: bool = True) -> list[Piece]:
        """The node itself comes first. There is nothing if its provenance is incomplete."""
        if not (pieces := self.sets.of(node)):
            return pieces
        pieces[0].run = self.arranged.runs.get(node)
        more = [Piece(asker, only_asks=True)] if (asker := self.askers.get(node)) else []
        if later := self.arranged.later.get(node):
            pieces[0].related = pieces[0].related | {LATER: [later]}
            more = self.of(later, with_later=False) + more if with_later else more
        if with_later and self.arranged.best is not None and node == self.arranged.nodes[0]:
            more += self.of(self.arranged.best, with_later=False)
        for piece in more:
            if all(piece.node != other.node for other in pieces):
                pieces.append(piece)
        return pieces

    def read_ahead(self, packer: Packer, candidates: list[int]) -> Iterator[tuple[int, list[Piece]]]:
        """Yield each candidate with its pieces, which the packer has read a batch ahead."""
        done = 0
        while batch := candidates[done : done + max(packer.tokens_left // _TOKENS_PER_SET, SETS_TRIED_WHEN_FULL)]:
            offers = list(map(self.of, batch))
            packer.read([piece.node for pieces in offers for piece in pieces])
            yield from zip(batch, offers, strict=True)
            done += len(batch)
