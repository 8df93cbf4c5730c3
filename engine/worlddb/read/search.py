"""`search`: ranked nodes, with no gate."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.models.embedding import Embedding
from worlddb.models.runtime import usable_cores
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import Question, check_lanes, embed_questions, read_questions
from worlddb.read.lanes.vector_lane import Scores
from worlddb.read.nodes import load_fields
from worlddb.read.rank.ranking import Ranking, rank
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.selection import Reading
from worlddb.requests import Order, Search, SearchAcross
from worlddb.results import Hit
from worlddb_ledger import InvalidInput, Kind

# Below this many eligible nodes a query is mostly Python, and a second thread would only wait for the GIL.
_THREADS_FROM_NODES = 20_000


class _Job(NamedTuple):
    request: Search
    authority: Authority
    eligible: Eligible
    question: Question

    def run(self) -> list[Hit]:
        if not self.eligible.bitmap:
            return []
        ranking, _ = rank_holding(self.authority, self.eligible, self.question, self.request.k, self.request.order)
        return load_hits(self.authority, ranking)


def search(snapshot: Snapshot, request: Search) -> list[list[Hit]]:
    return search_across(snapshot, SearchAcross([request]))


def search_across(snapshot: Snapshot, request: SearchAcross) -> list[list[Hit]]:
    """Every query's hits, in order. All are embedded in one call, and large scans share the cores."""
    embedding = snapshot.embedding
    jobs: list[_Job] = []
    unembedded: list[Question] = []
    for each in request.searches:
        reading, lanes = Reading(snapshot, each.filter), check_lanes(each.lanes)
        _check_queries(embedding, each, lanes)
        authority, eligible = Authority(reading), reading.eligible(entities=False)
        questions = read_questions(
            authority, eligible, each.queries, each.vectors, lanes, each.asked_at, embed=False, space_name=each.space
        )
        jobs += [_Job(each, authority, eligible, question) for question in questions]
        if "vectors" in lanes and eligible.bitmap:
            unembedded += questions
    embed_questions(embedding, unembedded)
    if len(jobs) > 1 and sum(len(job.eligible.bitmap) for job in jobs) >= _THREADS_FROM_NODES * len(jobs):
        with ThreadPoolExecutor(min(len(jobs), usable_cores()), "worlddb-search") as threads:
            return list(threads.map(_Job.run, jobs))
    return [job.run() for job in jobs]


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
    may_be_stale = reading.view.tagged(Tag.KIND.of(Kind.FACT)) or reading.filter.type == "summary"
    if not may_be_stale or reading.filter.include_superseded:
        return ranking, removed
    while stale := authority.stale(numbers := ranking.nodes.tolist()):
        removed += [number for number in numbers if number in stale]
        kept = ranking.only([place for place, number in enumerate(numbers) if number not in stale])
        if len(kept.nodes) >= k or len(numbers) < depth or not (rest := eligible.bitmap - stale):
            ranking = kept
            break
        # Looking deeper each time bounds the rounds when many timelines have a past.
        eligible, depth = Eligible(rest), 2 * depth
        ranking = rank(authority, eligible, question, depth, order, pooled=pooled)
    return ranking.only(list(range(min(k, len(ranking.nodes))))), removed


def load_hits(authority: Authority, ranking: Ranking) -> list[Hit]:
    found = zip(load_fields(authority, ranking.nodes.tolist()), ranking.scores.tolist(), strict=True)
    return [Hit(*(*fields, score)) for fields, score in found]


def _check_queries(embedding: Embedding, request: Search, lanes: tuple[str, ...]) -> None:
    queries, vectors = request.queries, request.vectors
    if vectors is not None:
        if queries is not None and len(queries) != len(vectors):
            raise InvalidInput(f"There are {len(queries)} queries and {len(vectors)} vectors. Give one for each.")
        if queries is None and "vectors" not in lanes:
            raise InvalidInput("Only a vector is given, and lanes leaves out 'vectors'. Add that lane, or a query.")
    elif queries is None:
        raise InvalidInput("There is nothing to search for. Give a query, a vector, or both.")
    elif lanes == ("vectors",) and not embedding.has_model:
        raise InvalidInput("This store has no embedder, so the 'vectors' lane needs a vector from you.")
