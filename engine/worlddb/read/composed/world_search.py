"""`search_worlds`: ranks the worlds and sessions inside one by their composed embeddings."""

import numpy as np

from worlddb.core.snapshot import Snapshot
from worlddb.index.arrays import to_ordinals
from worlddb.inputs.values import show_path
from worlddb.read.composed.composition import compose
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import read_questions, space_asked
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import SearchWorlds
from worlddb.results import WorldHit
from worlddb_ledger import InvalidInput, Kind


def search_worlds(snapshot: Snapshot, request: SearchWorlds) -> list[WorldHit]:
    reading = Reading(snapshot, request.filter)
    space = space_asked(snapshot, request.space, request.vector)
    if space.record.metric != "cosine":
        raise InvalidInput(
            f"search_worlds pools directions, and the space {request.space!r} is not compared by cosine."
        )
    if request.vector is None and request.query is None:
        raise InvalidInput("There is nothing to search for. Give a query or a vector.")
    if request.vector is None and not snapshot.embedding.has_model:
        raise InvalidInput("This store has no embedder, so search_worlds needs a vector from you.")
    if not len(space.vectors):
        return []
    composition = compose(reading, space, request.temperature)
    if not composition.places:
        return []
    texts = None if request.query is None else [request.query]
    authority, leaves = Authority(reading), Eligible(composition.leaves)
    (question,) = read_questions(authority, leaves, texts, request.vector, ("vectors",), space_name=request.space)
    if question.vector is None:
        return []
    places = to_ordinals(composition.places)
    rows = to_ordinals(composition.parents).searchsorted(places)
    spans = np.stack([rows, np.take(composition.vectors.any(axis=1), rows)], axis=1).astype(np.uint32)
    scores = snapshot.kernels.scan(composition.vectors, spans, np.arange(len(rows), dtype=np.uint32), question.vector)
    best = snapshot.kernels.top_k(scores, request.k)
    return [_hit(snapshot, *each) for each in zip(places[best].tolist(), scores[best].tolist(), strict=True)]


def _hit(snapshot: Snapshot, place: int, score: float) -> WorldHit:
    stored = snapshot.ledger.node(place)
    # Read for a world too: if it was erased meanwhile, this raises and the read begins again.
    name = stored.content().text
    path = show_path(snapshot.worlds.at(snapshot.ledger, place).path)
    return WorldHit(path, name if stored.entry.kind is Kind.SESSION else None, score)
