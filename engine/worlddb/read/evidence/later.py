"""Follows a statement forward in time, to what the same speaker said later on the same matter.

Only the ledger says that something has ended. This only weighs which later statement may have taken its place.
"""

import re
from typing import NamedTuple

import numpy as np
from pyroaring import BitMap

from worlddb.index.arrays import Array, Ordinals, to_bitmap, to_ordinals
from worlddb.index.tags import Tag
from worlddb.index.times import starting_within
from worlddb.models.calibration import Scale, change_of
from worlddb.read.evidence.gate import cosine_scale
from worlddb.read.evidence.quotes import best_passage
from worlddb.read.lanes.vector_lane import nearest_many
from worlddb.read.lanes.word_lane import best_by_words, find_postings
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.layout import NodeSet
from worlddb.read.rank.weights import FIRST_FROM, FOLLOWING, NEWS_FIRST_FROM, PACKED_FROM
from worlddb.read.select.scope import inner_worlds
from worlddb.text.words import query_terms
from worlddb_kernels import unit_rows
from worlddb_kernels.turns import Style, Voice
from worlddb_ledger import BEGINNING, FOREVER, ROOT, Kind, Stored, contents_of

_TERMS_MAX = 24
# How many a large scope's search brings, how many are weighed, and how many are compared with other statements.
_SEARCHED, _WEIGHED, _RIVALLED = 200, 24, 6
# Any two statements of one person are about this near.
_CHANCE_COSINE = 0.15
_LEAD_MAX, _NEWS_CHANGE = 0.1, 0.7
_SOMEONE = re.compile(
    r"\W*(?:my|our|a) (?:\w+ )?((?:grand)?(?:mother|father|son|daughter|parent)|brother|sister|wife|husband"
    r"|partner|m[ou]m|dad|aunt|uncle|cousin|(?:girl|boy)?friend|colleague|coworker|neighbou?r)s?\b(?! and (?:I|me)\b)",
    re.IGNORECASE,
)
_SITTING_US = 3_600_000_000
_ASKS, _NO_VOICE, _ASSISTANT = int(Style.ASKS), int(Voice.NONE), int(Voice.ASSISTANT)
_WEIGHTS = np.array(list(FOLLOWING.values()), np.float32).T.copy()


class Followers(NamedTuple):
    """Later statements, the likeliest first, each with the chance that it is the one that updates the earlier."""

    nodes: list[int]
    chances: list[float]
    # Whether the likeliest is likely enough to be shown first.
    leads: bool = False


def is_statement(pool: Pool, node: int) -> bool:
    """An event that someone other than an assistant or a tool wrote down."""
    voice = pool.reading.view.columns["traits"].row(node)["voice"]
    return bool(voice < _ASSISTANT) and node in pool.reading.view.tagged(Tag.KIND.of(Kind.EVENT))


def follow(pool: Pool, node: int, until_us: int, *, is_update: bool = False) -> Followers:
    """The update of an update must bear on the question itself, or a chain of guesses could lead anywhere."""
    nodes, table = find_signs(pool, node, until_us)
    if is_update:
        signs = dict(zip(FOLLOWING, table, strict=True))
        bears = (signs["question_cosine"] >= 2 * _CHANCE_COSINE) | (signs["question_words"] > 0)
        nodes, table = nodes[bears], table[:, bears]
    chances = chances_of(_WEIGHTS[int(cosine_scale(pool) is None)].dot(table))
    order = (-chances).argsort(kind="stable")[: np.count_nonzero(chances >= PACKED_FROM)]
    if not len(order):
        return Followers([], [])
    first = dict(zip(FOLLOWING, table[:, order[0]].tolist(), strict=True))
    is_news = first["change"] >= _NEWS_CHANGE and first["lead"] >= _LEAD_MAX / 2
    leads = bool(chances[order[0]] >= (NEWS_FIRST_FROM if is_news else FIRST_FROM))
    leads = leads and not _is_of_another(pool, node, int(nodes[order[0]]))
    return Followers(nodes[order].tolist(), chances[order].tolist(), leads)


def chances_of(log_odds: Array) -> Array:
    """That each is the update, against the odds of 1 that none of them is."""
    odds = np.exp(np.minimum(log_odds, 30))
    chances: Array = odds / (1 + odds.sum())
    return chances


def _is_of_another(pool: Pool, node: int, later: int) -> bool:
    """Whether the later statement is about a person whom neither the earlier one nor the question brings up."""
    stored = pool.reading.snapshot.ledger.standing([node, later], pool.reading.view.tip)
    earlier, text = (each.text for each in contents_of(stored))
    if (someone := _SOMEONE.match(text)) is None:
        return False
    return not _SOMEONE.match(earlier) and someone[1].lower() not in f"{earlier} {pool.question.text}".lower()


def find_signs(pool: Pool, node: int, until_us: int) -> tuple[Ordinals, Array]:
    """Search again with the question and the statement. Return the later statements, and a row for each sign."""
    reading, question, snapshot = pool.reading, pool.question, pool.reading.snapshot
    (stored,), one = snapshot.ledger.standing([node], reading.view.tip), np.array([node], np.uint32)
    said = query_terms(best_passage(reading, question, node, contents_of([stored])[0].text))[:_TERMS_MAX]
    asked = [term for term in question.terms if term not in question.speakers]
    terms, scale = list(dict.fromkeys(asked + said)), cosine_scale(pool)
    meaning = None if scale is None else _nearest_passage(pool, one)
    both = None if meaning is None else unit_rows(question.vector + meaning)
    layout, (own,) = _near(pool, node, stored, terms, both), reading.view.columns["traits"].take(one)

    traits, starts = layout.traits, layout.starts(reading.view)
    is_own = (traits["speaker"] == own["speaker"]) & (traits["voice"] == own["voice"]) & (traits["gist"] != own["gist"])
    if own["voice"] == _NO_VOICE:
        is_own &= layout.mask(reading.view.tagged(Tag.KIND.of(Kind.EVENT)))
    is_later = (starts > stored.start) | ((starts == stored.start) & (layout.nodes > node))
    places = np.flatnonzero(is_own & is_later & (starts < until_us))
    if layout.has_repeats:
        places = np.sort(places[::-1][np.unique(traits["gist"][places[::-1]], return_index=True)[1]])
    postings = find_postings(snapshot, layout.nodes[places], terms)
    if both is None:
        nearness = (snapshot.kernels.count_terms(postings, layout.nodes[places]) > 0).sum(axis=0, dtype=np.float32)
        nearness[nearness == 0] = -np.inf
    else:
        nearness = np.vecdot(layout.vectors(question.space), both).take(places)
    places = _of_same_world(pool, np.sort(places[snapshot.kernels.top_k(nearness, _WEIGHED)]), traits["home"], own)

    nodes, table = layout.nodes[places], np.zeros((len(FOLLOWING), len(places)), np.float32)
    if not len(nodes):
        return nodes, table
    signs, held = dict(zip(FOLLOWING, table, strict=True)), snapshot.kernels.count_terms(postings, nodes) > 0
    signs["bias"][:] = 1
    signs["question_words"][:] = held[: len(asked)].sum(axis=0) / max(len(asked), 1)
    signs["statement_words"][:] = held[[terms.index(term) for term in said]].sum(axis=0) / max(len(said), 1)
    signs["asks"][:] = traits["style"][places] & _ASKS > 0
    if own["voice"] != _NO_VOICE:
        is_soon = starts[places] < stored.start + _SITTING_US
        signs["same_session"][:] = (traits["home"][places] == own["home"]) & is_soon
    if meaning is not None and scale is not None:
        vectors = layout.vectors(question.space)
        _note_meaning(signs, pool, scale, meaning, vectors[places], vectors[is_own & ~is_later])
    return nodes, table


def _near(pool: Pool, node: int, stored: Stored, terms: list[str], vector: Array | None) -> NodeSet:
    """All of a small scope, or what a search finds in a large one."""
    if pool.layout.scope is pool.layout:
        return pool.layout
    snapshot, space = pool.reading.snapshot, pool.question.space
    # Earlier statements and other worlds' would crowd the later ones out of a search.
    found = later = _may_follow(pool, node, stored)
    if len(later) > _SEARCHED:
        found = to_bitmap(best_by_words(snapshot, pool.eligible, terms, _SEARCHED, later)[0]) if terms else BitMap()
    if vector is not None:
        found |= to_bitmap(nearest_many(snapshot, space, [pool.eligible], vector[None], _SEARCHED, "auto").row(0)[0])
    return NodeSet(pool.reading, to_ordinals(found), found)


def _may_follow(pool: Pool, node: int, stored: Stored) -> BitMap:
    """The eligible nodes of its own world that follow it in the order of (start, number)."""
    snapshot, view = pool.reading.snapshot, pool.reading.view
    world = snapshot.worlds.world_of(snapshot.ledger, stored.entry.home or ROOT)
    own = pool.eligible.bitmap & view.tagged(Tag.MEMBER.of(world.number))
    own -= view.tagged_with_any(Tag.MEMBER, inner_worlds(view, world.number))
    before = own & BitMap(range(node + 1))
    # Most are stored in the order of their starts, so it is the others that are looked for.
    early = starting_within(view, own - before, BEGINNING, stored.start)
    return (own - before - early) | starting_within(view, before, stored.start + 1, FOREVER)


def _note_meaning(
    signs: dict[str, Array], pool: Pool, scale: Scale, meaning: Array, later: Array, earlier: Array
) -> None:
    # Not by matrix products, for which BLAS would start threads.
    change, offset = change_of(pool.reading.snapshot.embedding)
    to_statement = np.vecdot(later, meaning)
    signs["question_cosine"][:] = scale.slope * np.vecdot(later, np.asarray(pool.question.vector)) + scale.offset
    signs["statement_cosine"][:] = scale.slope * to_statement + scale.offset
    signs["change"][:] = np.vecdot(later, change) + offset
    # News of a change is about the earlier statement that it is nearest.
    likely = (-signs["statement_cosine"] - signs["question_cosine"] - signs["change"] / 4).argsort()[:_RIVALLED]
    nearest = np.vecdot(later[likely, None], earlier).max(axis=1, initial=(_CHANCE_COSINE - scale.offset) / scale.slope)
    signs["lead"][:] = -_LEAD_MAX
    signs["lead"][likely] = np.minimum(
        np.maximum(scale.slope * (to_statement[likely] - nearest), -_LEAD_MAX), _LEAD_MAX
    )


def _nearest_passage(pool: Pool, node: Ordinals) -> Array | None:
    space, vector = pool.question.space, pool.question.vector
    first, count = space.spans.take(node)[0].tolist()
    if vector is None or not count:
        return None
    rows = unit_rows(space.vectors.take(np.arange(first, first + count)))
    nearest: Array = rows[np.vecdot(rows, vector).argmax() if count > 1 else 0]
    return nearest


def _of_same_world(pool: Pool, places: Array, homes: Array, own: Array) -> Array:
    """The user of one world is not the user of another."""
    snapshot, theirs, home = pool.reading.snapshot, homes[places].tolist(), int(own["home"])
    paths = snapshot.worlds.paths(snapshot.ledger, {home, *theirs})
    return places[np.array([paths[each] == paths[home] for each in theirs], np.bool_)]
