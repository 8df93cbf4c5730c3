"""The word lane: BM25 over the eligible nodes, with their statistics alone."""

import numpy as np

from worlddb.index.view import View
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.text.words import term_hashes
from worlddb_kernels import Matches, Postings


def find_postings(view: View, eligible: Eligible, terms: list[str]) -> list[Postings]:
    """The terms' postings in each segment that holds an eligible node."""
    hashes = term_hashes(terms)
    return [
        Postings(segment.words.docs.data, segment.words.counts.data, *segment.words.locate(hashes))
        for segment in view.segments
        if eligible.bitmap.range_cardinality(segment.first, segment.end)
    ]


def score_words(reading: Reading, eligible: Eligible, postings: list[Postings], terms: int) -> Matches:
    lengths, mean_length = eligible.lengths(reading.view)
    return reading.snapshot.kernels.bm25(postings, eligible.nodes, lengths, mean_length, np.ones(terms, np.float32))
