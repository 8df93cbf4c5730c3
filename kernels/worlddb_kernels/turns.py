"""What the fusion kernels know of a candidate and of its conversation, and the names of the features they find."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats, Integers


class Voice(IntEnum):
    """Who a turn of a conversation is from."""

    NONE = 0  # not a turn: a note, a fact, a document
    PEER = 1  # a named speaker, or a role other than the three below
    USER = 2
    ASSISTANT = 3
    TOOL = 4


class Style(IntEnum):
    """Bits."""

    ASKS = 1
    HAS_DIGIT = 2


# `gist` is a hash of the text. `person` runs from -100, all "you", to 100, all "I".
TRAITS = np.dtype(
    [("speaker", "<u8"), ("gist", "<u8"), ("home", "<u4"), ("voice", "u1"), ("style", "u1"), ("person", "i1")]
)

# The rows of each kernel's table, in order.
MANNER_FEATURES = ("has_digit", "asks", "opens_session", "lecture", "answers", "person")
WORD_FEATURES = ("coverage", "every_keyword", "coverage_in_chat", "words_nearby", "words_before", "session_words")
MEANING_FEATURES = ("best_passage", "meaning", "meaning_in_chat", "meaning_before", "meaning_nearby", "continuity")

# How many turns on each side are a turn's context.
REACH = 4
# What a word counts for, one turn away and two.
NEIGHBOUR_SHARES = (0.7, 0.5)
# A turn of this many terms is halfway to being a lecture.
LONG_TERMS = 20
# Added to a turn's person, from -1 to 1, so that even one that is all "you" claims a little for its speaker.
PERSON_OFFSET = 1.1
# A scope's own statistics count as much as the defaults once it has this many nodes.
PRIOR_NODES = 10
PRIOR_SPREAD = 0.1


class Turns(NamedTuple):
    """Candidates as their conversations place them. Only `Fusion.arrange` makes one, so kernels trust its indexes."""

    traits: NDArray[Any]
    lengths: Floats
    # Numbered from 0 as they appear. A node that is not a turn is a conversation by itself.
    conversations: Integers
    # Row `REACH + step` has the position of the turn `step` later or, where there is none, the number of candidates.
    neighbours: Integers
    manner: Floats

    def beside(self, values: NDArray[Any], step: int) -> NDArray[Any]:
        """Return, along the last axis, the value of the turn `step` later, or 0 where there is none."""
        others = self.neighbours[REACH + step]
        shifted: NDArray[Any] = values.take(others, axis=-1, mode="clip") * (others < len(others))
        return shifted


class Wording(NamedTuple):
    """A question's terms among the candidates. Each array has a row for each term."""

    # How often it is in each candidate.
    counts: Floats
    rarity: Floats
    # Whether it says what is asked, and not who said it.
    is_topic: NDArray[np.bool_]
    # How many nodes of the whole scope hold it.
    frequencies: Integers
    # Of the nodes of the whole scope.
    mean_length: float
    is_keywords: bool


def inverse_frequency(frequencies: NDArray[Any], total: int) -> NDArray[np.float64]:
    rarity: NDArray[np.float64] = np.log1p((total - frequencies + 0.5) / (frequencies + 0.5))
    return rarity
