"""The groups of arrays that the word and code kernels take and return."""

from typing import NamedTuple

from worlddb_kernels.arrays import Bytes, Floats, Integers, Ordinals


class Postings(NamedTuple):
    """One index segment's postings for a query: term `t` occurs in the sorted nodes `docs[starts[t]:ends[t]]`."""

    docs: Ordinals
    counts: Bytes
    starts: Integers
    ends: Integers


class Matches(NamedTuple):
    """Where in a scope the nodes with any term are, rising; their scores; and how many of them hold each term."""

    positions: Ordinals
    scores: Floats
    frequencies: Integers


class Packed(NamedTuple):
    """A scope's codes side by side. `spans[i]` has those of its `i`th node, and `places` counts from 0."""

    codes: Bytes
    spans: Ordinals
    places: Ordinals
