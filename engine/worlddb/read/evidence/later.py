"""Follows a statement forward in time, to what the same speaker said later on the same matter.

Only the ledger says that something has ended. This only weighs which later statement may have taken its place.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Array, Ordinals
from worlddb.index.tags import Tag
from worlddb.models.calibration import change_of
from worlddb.read.evidence.gate import cosine_scale
from worlddb.read.evidence.quotes import best_passage
from worlddb.read.rank.candidates import Pool, gather
from worlddb.read.rank.weights import FIRST_FROM, FOLLOWING, NEWS_FIRST_FROM
from worlddb.text.words import query_terms
from worlddb_kernels import unit_rows
from worlddb_kernels.turns import Style, Voice
from worlddb_ledger import Kind

_TERMS_MAX = 24
_SEARCHED = 200
_WEIGHED = 24
# Any two statements of one person are about this near.
_CHANCE_COSINE = 0.15
_LEAD_MAX, _NEWS_CHANGE = 0.1, 0.7
_SITTING_US = 3_600_000_000
_ASKS = int(Style.ASKS)
_WEIGHTS = np.array(list(FOLLOWING.values()), np.float32).T.copy()


class Followers(NamedTuple):
    """Later statements, the likeliest first, each with the chance that it is the one that updates the earlier."""

    nodes: list[int]
    chances: list[float]
    # Whether the likeliest is likely enough to be shown first.
    leads: bool = False


def is_statement(pool: Pool, node: int) -> bool:
    """An event that someone other than an assistant or a tool wrote down."""
    voice = pool.reading.view.columns["traits"].take(np.array([node]))["voice"][0]
    return voice < Voice.ASSISTANT and node in pool.reading.view.tagged(Tag.KIND.of(Kind.EVENT))


def follow(pool: Pool, node: int, until_us: int) -> Followers:
    nodes, table = find_signs(pool, node, until_us)
    if not len(nodes):
        return Followers([], [])
    # Against the odds of 1 that none of them does.
    odds = np.exp(np.minimum(_WEIGHTS[int(cosine_scale(pool) is None)] @ table, 30))
    order = (-odds).argsort(kind="stable")[:8]
    chances = (odds[order] / (1 + odds.sum())).tolist()
    path = _world_of(pool, node)
    own = [each for each in zip(nodes[order].tolist(), chances, strict=True) if _world_of(pool, each[0]) == path]
    signs = dict(zip(FOLLOWING, table[:, order[0]].tolist(), strict=True))
    is_news = signs["change"] >= _NEWS_CHANGE and signs["lead"] >= _LEAD_MAX / 2
    leads = bool(own) and own[0][0] == nodes[order[0]] and chances[0] >= (NEWS_FIRST_FROM if is_news else FIRST_FROM)
    return Followers([node for node, _ in own], [chance for _, chance in own], leads)


def find_signs(pool: Pool, node: int, until_us: int) -> tuple[Ordinals, Array]:
    """Search again with the question and the statement. Return the later statements, and a row for each sign."""
    reading, question, columns, one = (
        pool.reading,
        pool.question,
        pool.reading.view.columns,
        np.array([node], np.uint32),
    )
    (stored,) = reading.snapshot.ledger.standing([node], reading.view.tip)
    said = query_terms(best_passage(reading, question, node, stored.content().text))[:_TERMS_MAX]
    asked = [term for term in question.terms if term not in question.speakers]
    again = replace(question, terms=list(dict.fromkeys(asked + said)), speakers={}, vector=None, found_ahead=None)
    scale, passages = cosine_scale(pool), question.space.rows_of(one)[0] if len(question.space.vectors) else one[:0]
    if scale is not None and question.vector is not None and len(passages):
        rows = unit_rows(question.space.vectors.take(passages))
        meaning = rows[(rows @ question.vector).argmax()]
        again.vector = unit_rows(question.vector + meaning)
    found = gather(reading, pool.eligible, again, {}, _SEARCHED, "auto")
    layout, (own,) = found.layout, columns["traits"].take(one)
    traits, starts = layout.traits, layout.starts(reading.view)
    is_later = (starts > stored.start) | ((starts == stored.start) & (layout.nodes > node))
    is_own = (traits["speaker"] == own["speaker"]) & (traits["voice"] == own["voice"])
    is_later &= is_own & (starts < until_us) & (traits["gist"] != own["gist"])
    if own["voice"] == Voice.NONE:
        is_later &= layout.mask(reading.view.tagged(Tag.KIND.of(Kind.EVENT)))
    nearness = found.lanes.get("vectors", found.lanes["words"])
    places = np.flatnonzero(is_later & (nearness > (-np.inf if "vectors" in found.lanes else 0)))[::-1]
    if layout.has_repeats:
        places = places[np.sort(np.unique(traits["gist"][places], return_index=True)[1])]
    places = np.sort(places[reading.snapshot.kernels.top_k(nearness[places], _WEIGHED)])
    nodes, table = layout.nodes[places], np.zeros((len(FOLLOWING), len(places)), np.float32)
    if not len(nodes):
        return nodes, table
    signs = dict(zip(FOLLOWING, table, strict=True))
    # A word that every sighting of a thing has is common, and still says that they are about one matter.
    held, rarity = found.counts.take(places, axis=1) > 0, found.rarity + 1
    for name, wanted in (("question_words", asked), ("statement_words", said)):
        weights = rarity * np.array([term in wanted for term in again.terms], np.float32)
        signs[name][:] = weights @ held / max(float(weights.sum()), 1e-9)
    signs["bias"][:] = 1
    signs["asks"][:] = traits["style"][places] & _ASKS > 0
    if own["voice"] != Voice.NONE:
        signs["same_session"][:] = (traits["home"][places] == own["home"]) & (
            starts[places] < stored.start + _SITTING_US
        )
    if again.vector is not None and question.vector is not None and scale is not None:
        change, offset = change_of(reading.snapshot.embedding)
        vectors = layout.vectors(question.space)
        cosines = np.stack([question.vector, meaning, change]) @ (later := vectors[places]).T
        signs["question_cosine"][:], signs["statement_cosine"][:] = scale.slope * cosines[:2] + scale.offset
        signs["change"][:] = cosines[2] + offset
        # News of a change is about the earlier statement that it is nearest.
        rivals = np.flatnonzero(is_own & (starts <= stored.start) & (traits["gist"] != own["gist"]))
        nearest = (later @ vectors[rivals].T).max(axis=1, initial=(_CHANCE_COSINE - scale.offset) / scale.slope)
        signs["lead"][:] = np.clip(scale.slope * (cosines[1] - nearest), -_LEAD_MAX, _LEAD_MAX)
        signs["change_of_it"][:] = signs["change"] * (signs["lead"] > 0)
    return nodes, table


def _world_of(pool: Pool, node: int) -> tuple[str, ...]:
    """The user of one world is not the user of another."""
    snapshot = pool.reading.snapshot
    home = int(snapshot.view.columns["traits"].take(np.array([node]))["home"][0])
    return snapshot.worlds.at(snapshot.ledger, home).path
