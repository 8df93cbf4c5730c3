"""Finds the memory that has a question in it word for word."""

import numpy as np

from worlddb.index.tags import Tag
from worlddb.read.lanes.word_lane import find_postings
from worlddb.read.rank.candidates import Pool
from worlddb.text.passages import find_sentence
from worlddb.text.words import terms
from worlddb_ledger import Kind

_READ_MAX = 32


def said_verbatim(pool: Pool) -> int | None:
    """A fact is not such a memory, since the ledger decides on those."""
    snapshot, question = pool.reading.snapshot, pool.question
    if not len(places := np.flatnonzero(pool.counts.all(axis=0))):
        return None
    # The small words rule out nearly all the rest, before any text is read.
    if small := list(set(terms(question.text)).difference(question.terms)):
        postings = find_postings(snapshot, pool.eligible, small)
        places = places[snapshot.kernels.count_terms(postings, pool.layout.nodes[places]).all(axis=0)]
    if not len(places):
        return None
    nearness = pool.lanes["words" if question.terms or "vectors" not in pool.lanes else "vectors"]
    places = places[(-nearness[places]).argsort(kind="stable")[:_READ_MAX]]
    facts = snapshot.view.tagged(Tag.KIND.of(Kind.FACT))
    nodes = [node for node in pool.layout.nodes[places].tolist() if node not in facts]
    stored = zip(nodes, snapshot.ledger.standing(nodes, snapshot.view.tip), strict=True)
    return next((node for node, each in stored if find_sentence(each.content().text, question.text)), None)
