"""The ranking's features. `fusion.py`, a folder up, says what each is. Rows are taken from a table by their names."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from worlddb_kernels.arrays import Floats, Integers, Ordinals
from worlddb_kernels.compiled.jit import kernel, reads, step, writes
from worlddb_kernels.turns import (
    LONG_TERMS,
    MANNER_FEATURES,
    MEANING_FEATURES,
    NEIGHBOUR_SHARES,
    PERSON_OFFSET,
    PRIOR_NODES,
    PRIOR_SPREAD,
    REACH,
    TRAITS,
    WORD_FEATURES,
    Style,
    Voice,
)

Array = NDArray[Any]

_NONE, _PEER, _USER, _ASSISTANT = map(int, (Voice.NONE, Voice.PEER, Voice.USER, Voice.ASSISTANT))
_ASKING, _WITH_DIGIT = int(Style.ASKS), int(Style.HAS_DIGIT)
_HAS_DIGIT, _ASKS, _OPENS_SESSION, _LECTURE, _ANSWERS, _PERSON = range(len(MANNER_FEATURES))
_COVERAGE, _EVERY_KEYWORD, _COVERAGE_IN_CHAT, _WORDS_NEARBY, _WORDS_BEFORE, _SESSION_WORDS = range(len(WORD_FEATURES))
_BEST_PASSAGE, _MEANING, _MEANING_IN_CHAT, _MEANING_BEFORE, _MEANING_NEARBY, _CONTINUITY = range(len(MEANING_FEATURES))

_TRAITS = types.Array(numba.from_dtype(TRAITS), 1, "C", readonly=True)
_FLOATS, _NEIGHBOURS = reads("float32"), reads("int64", 2)
# Sums may be regrouped, so that they run in vectors. The grouping depends on the length alone.
_summing = register_jitable(forceinline=True, _nrt=False, error_model="numpy", fastmath={"reassoc", "contract"})


@kernel(_TRAITS, _FLOATS, reads("int64"), allocates=True)
def arrange(traits: Array, lengths: Floats, places: Integers) -> tuple[Integers, Integers, Floats]:
    count = len(traits)
    conversations, neighbours = np.empty(count, np.int64), np.full((2 * REACH + 1, count), count, np.int64)
    earlier, manner = np.full(count, -1, np.int64), np.empty((len(MANNER_FEATURES), count), np.float32)
    _chain(traits, places, np.full(1 << int(np.log2(4 * count + 1)), -1, np.int64), earlier, conversations)
    for at in range(count):
        neighbours[REACH, at] = other = at
        for _ in range(REACH):
            other = earlier[other]
            if other < 0 or not 0 < places[at] - places[other] <= REACH:
                break
            gap = places[at] - places[other]
            neighbours[REACH - gap, at], neighbours[REACH + gap, other] = other, at
        own, before = traits[at], neighbours[REACH - 1, at]
        manner[_HAS_DIGIT, at] = own.style & _WITH_DIGIT != 0
        manner[_ASKS, at] = own.voice == _PEER and own.style & _ASKING != 0
        manner[_OPENS_SESSION, at] = places[at] == 0 and own.voice in (_PEER, _USER)
        manner[_LECTURE, at] = lengths[at] / (lengths[at] + LONG_TERMS) if own.voice == _ASSISTANT else 0
        manner[_ANSWERS, at] = own.voice == _PEER and before < count and traits[before].style & _ASKING != 0
        manner[_PERSON, at] = own.person / 100
    return conversations, neighbours, manner


@kernel(
    *(_TRAITS, _FLOATS, reads("int64"), _NEIGHBOURS),
    *(reads("float32", 2), _FLOATS, reads("boolean"), reads("int64"), types.float64, types.boolean),
    allocates=True,
)
def of_words(
    traits: Array,
    lengths: Floats,
    conversations: Integers,
    neighbours: Integers,
    counts: Floats,
    rarity: Floats,
    is_topic: Array,
    frequencies: Integers,
    mean_length: float,
    is_keywords: bool,
) -> Floats:
    count, talks = len(traits), conversations.max() + 1
    table = np.zeros((len(WORD_FEATURES), count), np.float32)
    coverage, every_keyword, nearby = table[_COVERAGE], table[_EVERY_KEYWORD], table[_WORDS_NEARBY]
    # The last place takes what is meant for a neighbour that is not there.
    best, totals, talk_lengths, by_talk = np.zeros(count + 1), np.zeros(talks), np.zeros(talks), np.zeros(talks)
    has_peers, known = False, 0.0
    for at in range(count):
        talk_lengths[conversations[at]] += lengths[at]
        has_peers |= traits[at].voice == _PEER
        every_keyword[at] = is_keywords
    mean_talk = max(talk_lengths.sum() / talks, 1.0)
    for term in range(len(rarity)):
        known += rarity[term] * (frequencies[term] > 0)
        talks_with = 0
        for at in range(count):
            times = counts[term, at]
            if times > 0:
                part = rarity[term] * _saturated(times, lengths[at] / mean_length)
                coverage[at], best[at] = coverage[at] + rarity[term], max(best[at], part)
                for gap, share in enumerate(NEIGHBOUR_SHARES, 1):
                    for other in (neighbours[REACH - gap, at], neighbours[REACH + gap, at]):
                        best[other] = max(best[other], share * part)
                talks_with += totals[conversations[at]] == 0
                totals[conversations[at]] += times
        for at in range(count):
            every_keyword[at] *= (counts[term, at] > 0) | (not is_topic[term])
            nearby[at], best[at] = nearby[at] + best[at], 0
        talk_rarity = np.log1p((talks - talks_with + 0.5) / (talks_with + 0.5)) * is_topic[term]
        for talk in range(talks):
            by_talk[talk] += talk_rarity * _saturated(totals[talk], talk_lengths[talk] / mean_talk)
            totals[talk] = 0
    known, most_nearby, best_talk = max(known, 1e-9), max(nearby.max(), 1e-9), max(by_talk.max(), 1e-9)
    for at in range(count):
        coverage[at], nearby[at] = coverage[at] / known, nearby[at] / most_nearby
    for at in range(count):
        voice, before = traits[at].voice, neighbours[REACH - 1, at]
        table[_COVERAGE_IN_CHAT, at] = coverage[at] * (voice != _PEER)
        if before < count and traits[before].style & _ASKING:
            table[_WORDS_BEFORE, at] = coverage[before]
        if has_peers and voice in (_PEER, _NONE):
            table[_SESSION_WORDS, at] = by_talk[conversations[at]] / best_talk
    return table


@kernel(reads("float32", 2), reads("uint32"), writes("float32", 2))
def mean_passages(rows: Floats, counts: Ordinals, vectors: Floats) -> bool:
    """Return False unless the counts add up to the rows."""
    first = 0
    for node in range(len(counts)):
        if first + counts[node] > len(rows):
            return False
        for column in range(rows.shape[1]):
            vectors[node, column] = 0
        for row in range(first, first + counts[node]):
            scale = _inverse_length(rows, row)
            for column in range(rows.shape[1]):
                vectors[node, column] += scale * rows[row, column]
        if counts[node] > 1:
            scale = _inverse_length(vectors, node)
            for column in range(rows.shape[1]):
                vectors[node, column] *= scale
        first += counts[node]
    return first == len(rows)


@kernel(reads("float32", 2), _FLOATS, _FLOATS, _NEIGHBOURS, writes("float32", 2))
def centred_cosines(vectors: Floats, centre: Floats, query: Floats, neighbours: Integers, found: Floats) -> None:
    """`query` is as seen from the centre."""
    for at in range(len(vectors)):
        before = neighbours[REACH - 1, at]
        along, spread, shared = _sums(vectors, at, before if before < len(vectors) else at, centre, query)
        found[0, at] = along / max(np.sqrt(spread), 1e-9) if _has_any(vectors, at) else 0
        found[1, at] = shared if before < len(vectors) else 0


@kernel(_FLOATS, _FLOATS, writes("float32"))
def standardise(cosines: Floats, sample: Floats, standard: Floats) -> None:
    count, total, squares = PRIOR_NODES, 0.0, PRIOR_NODES * PRIOR_SPREAD**2
    for cosine in sample:
        if np.isfinite(cosine):
            count, total = count + 1, total + cosine
    mean = total / count
    for cosine in sample:
        if np.isfinite(cosine):
            squares += (cosine - mean) ** 2
    scale = np.sqrt(count / squares)
    for at in range(len(cosines)):
        standard[at] = (cosines[at] - mean) * scale if np.isfinite(cosines[at]) else 0


@kernel(_TRAITS, _NEIGHBOURS, _FLOATS, _FLOATS, _FLOATS, writes("float32", 2), allocates=True)
def of_meaning(
    traits: Array, neighbours: Integers, best_passage: Floats, meaning: Floats, continuity: Floats, table: Floats
) -> None:
    above = np.zeros(len(traits) + 1, np.float32)
    for at in range(len(traits)):
        above[at] = max(meaning[at], 0)
    for at in range(len(traits)):
        is_peer, nearby = traits[at].voice == _PEER, np.float32(0)
        for row in range(2 * REACH + 1):
            nearby = max(nearby, above[np.uint64(neighbours[row, at])])
        table[_BEST_PASSAGE, at], table[_MEANING, at] = best_passage[at], meaning[at]
        table[_MEANING_IN_CHAT, at] = 0 if is_peer else meaning[at]
        table[_MEANING_BEFORE, at] = above[neighbours[REACH - 1, at]] if is_peer else 0
        table[_MEANING_NEARBY, at], table[_CONTINUITY, at] = nearby, continuity[at]


@kernel(reads("uint32"), reads("uint32"), writes("boolean"))
def among(nodes: Ordinals, members: Ordinals, found: Array) -> None:
    member = 0
    for at in range(len(nodes)):
        while member < len(members) and members[member] < nodes[at]:
            member += 1
        found[at] = member < len(members) and members[member] == nodes[at]


@kernel(_TRAITS, _FLOATS, reads("boolean"), types.float32)
def claims(traits: Array, fused: Floats, is_named: Array, named_weight: float) -> tuple[float, float]:
    most, others, rest = np.float32(-np.inf), 0.0, 0.0
    for at in range(len(fused)):
        most = max(most, fused[at] - named_weight * np.float32(is_named[at]))
    for at in range(len(fused) if most > -np.inf else 0):
        odds = np.exp(fused[at] - named_weight * np.float32(is_named[at]) - most)
        claim = odds * (traits[at].person / 100 + PERSON_OFFSET) ** 2
        is_other = (traits[at].speaker != 0) & (not is_named[at])
        others, rest = others + claim * is_other, rest + claim * (not is_other)
    return others, rest


@kernel(reads("float32", 2), _FLOATS, writes("float32"))
def weigh(table: Floats, weights: Floats, fused: Floats) -> None:
    """`fused` is zeros."""
    for row in range(len(weights)):
        weight = weights[row]
        for at in range(len(fused)):
            fused[at] += weight * table[row, at]


@step
def _chain(traits: Array, places: Integers, lasts: Integers, earlier: Integers, conversations: Integers) -> None:
    """Link each turn to the one before it. `lasts` is a hash table, by home, of each conversation's last turn."""
    talks, mask = 0, len(lasts) - 1
    for at in range(len(traits)):
        conversations[at] = talks
        if traits[at].voice != _NONE:
            slot = (np.int64(traits[at].home) * 0x61C88647 >> 16) & mask
            while lasts[slot] >= 0 and traits[lasts[slot]].home != traits[at].home:
                slot = (slot + 1) & mask
            if lasts[slot] >= 0:
                conversations[at] = conversations[lasts[slot]]
            later, earlier[at] = -1, lasts[slot]
            # An amendment stands where the turn that it corrects did.
            while earlier[at] >= 0 and places[earlier[at]] > places[at]:
                later = earlier[at]
                earlier[at] = earlier[later]
            if later < 0:
                lasts[slot] = at
            else:
                earlier[later] = at
        talks += conversations[at] == talks


@step
def _saturated(count: float, relative_length: float) -> float:
    return count / (count + 1.2 * (0.25 + 0.75 * relative_length))


@step
def _has_any(vectors: Floats, row: int) -> bool:
    column = 0
    while column < vectors.shape[1] and vectors[row, column] == 0:
        column += 1
    return bool(column < vectors.shape[1])


@_summing  # type: ignore[untyped-decorator]
def _inverse_length(rows: Floats, row: int) -> np.float32:
    squares = 0.0
    for column in range(rows.shape[1]):
        squares += np.float64(rows[row, column]) ** 2
    return np.float32(1 / np.sqrt(squares) if squares > 1e-70 else 0)


@_summing  # type: ignore[untyped-decorator]
def _sums(vectors: Floats, at: int, before: int, centre: Floats, query: Floats) -> tuple[np.float32, ...]:
    """All in one pass, since reading the vector is most of the cost."""
    along = spread = shared = np.float32(0)
    row, other = np.uint64(at), np.uint64(before)
    for column in range(len(centre)):
        value = vectors[row, column]
        apart = value - centre[column]
        along += apart * query[column]
        spread += apart * apart
        shared += value * vectors[other, column]
    return along, spread, shared
