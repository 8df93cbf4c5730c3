"""`search`: ranked nodes, with no gate."""

from worlddb.index.tags import Tag
from worlddb.models.embedding import Embedding
from worlddb.read.authority import Authority
from worlddb.read.lanes import Scores
from worlddb.read.nodes import node_fields
from worlddb.read.question import Question, check_lanes, read_questions
from worlddb.read.ranking import Ranking, rank
from worlddb.read.selection import Eligible, Reading
from worlddb.requests import Order, Search
from worlddb.results import Hit
from worlddb.store import Store
from worlddb_ledger.entries import Kind
from worlddb_ledger.errors import InvalidInput


def search(store: Store, request: Search) -> list[list[Hit]]:
    reading = Reading(store, request.filter)
    lanes = check_lanes(request.lanes)
    count = _count_queries(store.embedding_of(reading.view), request, lanes)
    authority, eligible = Authority(reading), reading.eligible(entities=False)
    if not eligible.bitmap:
        return [[] for _ in range(count)]
    questions = read_questions(authority, eligible, request.queries, request.vectors, lanes, request.asked_at)
    return [load_hits(store, rank_holding(authority, eligible, q, request.k, request.order)[0]) for q in questions]


def find(reading: Reading, text: str | None, vector: Scores | None, k: int) -> list[tuple[int, float]]:
    """A search for other parts of the engine: node numbers with their scores, entities included."""
    authority, eligible = Authority(reading), reading.eligible()
    if vector is not None:
        vector = vector.reshape(1, -1)
    if not eligible.bitmap:
        return []
    (question,) = read_questions(authority, eligible, None if text is None else [text], vector)
    ranking, _ = rank_holding(authority, eligible, question, k, Order())
    return list(zip(ranking.nodes.tolist(), ranking.scores.tolist(), strict=True))


def rank_holding(
    authority: Authority, eligible: Eligible, question: Question, k: int, order: Order, *, pooled: bool = False
) -> tuple[Ranking, list[int]]:
    """The authority step: rank again without the facts that do not hold. Also return those that had ranked."""
    reading, depth, removed = authority.reading, k, list[int]()
    ranking = rank(authority, eligible, question, k, order, pooled=pooled)
    facts = reading.view.tagged(Tag.KIND.of(Kind.FACT))
    if not facts or reading.filter.include_superseded:
        return ranking, removed
    while stale := authority.stale_facts(numbers := ranking.nodes.tolist()):
        removed += [number for number in numbers if number in stale]
        kept = ranking.only([place for place, number in enumerate(numbers) if number not in stale])
        if len(kept.nodes) >= k or len(numbers) < depth or not (rest := eligible.bitmap - stale):
            ranking = kept
            break
        # Looking deeper each time bounds the rounds when many timelines have a past.
        eligible, depth = Eligible(rest), 2 * depth
        ranking = rank(authority, eligible, question, depth, order, pooled=pooled)
    return ranking.only(list(range(min(k, len(ranking.nodes))))), removed


def load_hits(store: Store, ranking: Ranking) -> list[Hit]:
    found = zip(store.ledger.nodes(ranking.nodes.tolist()), ranking.scores.tolist(), strict=True)
    return [Hit(*(*node_fields(store, stored), score)) for stored, score in found]


def _count_queries(embedding: Embedding, request: Search, lanes: tuple[str, ...]) -> int:
    queries, vectors = request.queries, request.vectors
    if vectors is not None:
        embedding.check_dimensions(vectors.shape[1])
        if queries is not None and len(queries) != len(vectors):
            raise InvalidInput(f"There are {len(queries)} queries and {len(vectors)} vectors. Give one for each.")
        if queries is None and "vectors" not in lanes:
            raise InvalidInput("Only a vector is given, and lanes leaves out 'vectors'. Add that lane, or a query.")
        return len(vectors)
    if queries is None:
        raise InvalidInput("There is nothing to search for. Give a query, a vector, or both.")
    if lanes == ("vectors",) and not embedding.has_model:
        raise InvalidInput("This store has no embedder, so the 'vectors' lane needs a vector from you.")
    return len(queries)
