"""Finds the memories that have a question in them word for word."""

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import to_bitmap
from worlddb.index.tags import Tag
from worlddb.index.traits import gist_of
from worlddb.read.lanes.word_lane import find_postings
from worlddb.read.rank.candidates import Pool
from worlddb.text.passages import find_sentence
from worlddb.text.words import terms
from worlddb_kernels.turns import Style, Voice
from worlddb_ledger import Kind

_READ_MAX = 32


def said_verbatim(pool: Pool) -> int | None:
    """A fact is not such a memory, since the ledger decides on those."""
    snapshot, question = pool.reading.snapshot, pool.question
    if not len(places := np.flatnonzero(pool.counts.all(axis=0))):
        return None
    # The small words rule out nearly all the rest, before any text is read.
    if small := list(set(terms(question.text)).difference(question.terms)):
        postings = find_postings(snapshot, pool.eligible.nodes, small)
        places = places[snapshot.kernels.count_terms(postings, pool.layout.nodes[places]).all(axis=0)]
    if not len(places):
        return None
    nearness = pool.lanes["words" if question.terms or "vectors" not in pool.lanes else "vectors"]
    places = places[(-nearness[places]).argsort(kind="stable")[:_READ_MAX]]
    facts = snapshot.view.tagged(Tag.KIND.of(Kind.FACT))
    nodes = [node for node in pool.layout.nodes[places].tolist() if node not in facts]
    stored = zip(nodes, snapshot.ledger.standing(nodes, snapshot.view.tip), strict=True)
    return next((node for node, each in stored if find_sentence(each.content().text, question.text)), None)


def unanswered_askings(pool: Pool) -> BitMap:
    """The turns that only ask this very question: a user's that nobody replied to, or the one that was just stored."""
    layout = pool.layout
    traits = layout.traits
    if not (asks := traits["gist"] == int.from_bytes(gist_of(pool.question.text), "little")).any():
        return BitMap()
    asks &= traits["style"] & int(Style.ASKS) > 0
    next_voice, next_speaker = (layout.turns.beside(traits[field], 1) for field in ("voice", "speaker"))
    asks &= (next_voice == 0) | ((next_voice == traits["voice"]) & (next_speaker == traits["speaker"]))
    asks &= (traits["voice"] == int(Voice.USER)) | (layout.nodes == pool.eligible.bitmap.max())
    return to_bitmap(layout.nodes[asks])
