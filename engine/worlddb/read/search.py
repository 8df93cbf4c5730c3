"""`search`: ranked nodes, with no gate."""

from worlddb.read.nodes import node_fields
from worlddb.read.question import check_lanes, read_questions
from worlddb.read.ranking import Ranking, rank
from worlddb.read.selection import Reading
from worlddb.requests import Search
from worlddb.results import Hit
from worlddb.store import Store
from worlddb_ledger.errors import InvalidInput


def search(store: Store, request: Search) -> list[list[Hit]]:
    reading = Reading(store, request.filter)
    lanes = check_lanes(request.lanes)
    count = _count_queries(store, request, lanes)
    eligible = reading.eligible()
    if not eligible.bitmap:
        return [[] for _ in range(count)]
    questions = read_questions(reading, eligible, request.queries, request.vectors, lanes)
    return [load_hits(store, rank(reading, eligible, question, request.k, request.exact)) for question in questions]


def load_hits(store: Store, ranking: Ranking) -> list[Hit]:
    found = zip(store.ledger.nodes(ranking.nodes.tolist()), ranking.scores.tolist(), strict=True)
    return [Hit(*(*node_fields(store, stored), score)) for stored, score in found]


def _count_queries(store: Store, request: Search, lanes: tuple[str, ...]) -> int:
    queries, vectors = request.queries, request.vectors
    if vectors is not None:
        store.embedding.check_dimensions(vectors.shape[1])
        if queries is not None and len(queries) != len(vectors):
            raise InvalidInput(f"There are {len(queries)} queries and {len(vectors)} vectors. Give one for each.")
        if queries is None and "vectors" not in lanes:
            raise InvalidInput("Only a vector is given, and lanes leaves out 'vectors'. Add that lane, or a query.")
        return len(vectors)
    if queries is None:
        raise InvalidInput("There is nothing to search for. Give a query, a vector, or both.")
    if lanes == ("vectors",) and not store.embedding.has_model:
        raise InvalidInput("This store has no embedder, so the 'vectors' lane needs a vector from you.")
    return len(queries)
