"""`search`: ranked nodes, with no gate."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.models.embedding import Embedding
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import LANES, Question, check_lanes, embed_questions, read_questions, space_asked
from worlddb.read.lanes.vector_lane import Scores, nearest_many, plan_of
from worlddb.read.lanes.word_lane import best_by_words
from worlddb.read.nodes import load_hits, plain_hits
from worlddb.read.rank.candidates import CANDIDATES, WHOLE_SCOPE_NODES
from worlddb.read.rank.ranking import Ranking, rank
from worlddb.read.select.eligible import Eligible
from worlddb.read.select.filter_cache import eligible_for_search
from worlddb.read.select.selection import Reading
from worlddb.requests import Order, Search, SearchAcross, Vectors
from worlddb.results import Hit
from worlddb.text.words import query_terms
from worlddb_kernels import Nearest, unit_rows
from worlddb_kernels.mirrored import Mirrored, with_originals
from worlddb_ledger import DEFAULT_SPACE, InvalidInput, Kind, usable_cores

# Below this many eligible nodes a text query is mostly Python, and a second thread would only wait for the GIL.
_THREADS_FROM_NODES = 20_000
# One call of the kernel has room for this many hits.
_HITS_AT_ONCE = 1 << 20


class _Job(NamedTuple):
    """A query that needs more than its nearest vectors. Its hits go to that `place` of the batch."""

    place: int
    request: Search
    authority: Authority
    eligible: Eligible
    question: Question

    def run(self) -> list[Hit]:
        if not self.eligible.size:
            return []
        ranking, _ = rank_holding(self.authority, self.eligible, self.question, self.request.k, self.request.order)
        return load_hits(self.authority, ranking.nodes.tolist(), ranking.scores.tolist())


def search(snapshot: Snapshot, request: Search) -> list[list[Hit]]:
    return _search(snapshot, [request])


def search_across(snapshot: Snapshot, request: SearchAcross) -> list[list[Hit]]:
    return _search(snapshot, request.searches)


def _search(snapshot: Snapshot, searches: list[Search]) -> list[list[Hit]]:
    """Every query's hits, in order. Queries that are alike share each call of a model, a kernel or the ledger."""
    alike: dict[Hashable, list[tuple[int, Search, Vectors]]] = {}
    jobs: list[_Job] = []
    hits: list[list[Hit]] = []
    for each in searches:
        if each.lanes is not None or (each.queries is None) == (each.vectors is None):
            _check_queries(snapshot.embedding, each)
        is_aged = each.order.half_life_us or snapshot.half_life_us
        if each.queries is None and each.vectors is not None and not is_aged:
            key = each.space, each.k, each.order, each.vectors.shape[1]
            alike.setdefault(key, []).append((len(hits), each, each.vectors))
            hits += [[]] * len(each.vectors)
        elif each.lanes == ("words",) and not is_aged and (found := _by_words(snapshot, each)) is not None:
            hits.append(found)
        else:
            jobs += (own := _jobs_of(snapshot, each, len(hits)))
            hits += [[]] * len(own)
    if jobs:
        wanting = [job for job in jobs if job.eligible.size and "vectors" in (job.request.lanes or LANES)]
        embed_questions(snapshot.embedding, [job.question for job in wanting])
        if len(wanting) > 1 and snapshot.device.problem is None:
            _find_ahead(snapshot, wanting)
    for group in alike.values():
        jobs += _by_vectors(snapshot, group, hits)
    if len(jobs) > 1 and sum(job.eligible.size for job in jobs) >= _THREADS_FROM_NODES * len(jobs):
        with ThreadPoolExecutor(min(len(jobs), usable_cores()), "worlddb-search") as threads:
            ranked = list(threads.map(_Job.run, jobs))
        for job, own_hits in zip(jobs, ranked, strict=True):
            hits[job.place] = own_hits
    else:
        for job in jobs:
            hits[job.place] = job.run()
    return hits


def _jobs_of(snapshot: Snapshot, request: Search, first: int) -> list[_Job]:
    reading, lanes = Reading(snapshot, request.filter), request.lanes or LANES
    authority, eligible = Authority(reading), reading.eligible(entities=False)
    questions = read_questions(
        authority,
        eligible,
        request.queries,
        request.vectors,
        lanes,
        request.asked_at,
        embed=False,
        space_name=request.space,
    )
    return [_Job(place, request, authority, eligible, each) for place, each in enumerate(questions, first)]


def _by_words(snapshot: Snapshot, request: Search) -> list[Hit] | None:
    """One query's BM25 matches, or None if the search needs more than that."""
    is_plain = request.vectors is None and request.space == DEFAULT_SPACE and request.order.plan == "auto"
    if not is_plain or request.filter.include_superseded or snapshot.reranker or len(request.queries or ()) != 1:
        return None
    eligible, terms = eligible_for_search(snapshot, request.filter), query_terms((request.queries or [""])[0])
    if not eligible.size or not terms:
        return None
    nodes, scores = best_by_words(snapshot, eligible, terms, request.k)
    return plain_hits(snapshot, Nearest(nodes[None], scores[None], np.array([len(nodes)])))[0]


def _by_vectors(snapshot: Snapshot, group: list[tuple[int, Search, Vectors]], hits: list[list[Hit]]) -> list[_Job]:
    """Fill in the hits of searches that have only vectors. Return those left, whose nearest nodes may not hold."""
    _, first, queries = group[0]
    queries = queries if len(group) == 1 else np.concatenate([vectors for _, _, vectors in group])
    space = space_asked(snapshot, first.space, queries)
    queries, plan = unit_rows(queries) if space.record.metric == "cosine" else queries, plan_of(first.order, space)
    if type(first.vectors) is Mirrored:
        queries = with_originals(queries, [vectors for _, _, vectors in group])
    scopes: list[Eligible] = []
    asked: list[tuple[int, Search]] = []
    for place, request, vectors in group:
        scopes += [eligible_for_search(snapshot, request.filter)] * len(vectors)
        asked += [(place, request)] if len(vectors) == 1 else [(place + row, request) for row in range(len(vectors))]
    left, step = [], max(1, _HITS_AT_ONCE // first.k)
    for start in range(0, len(scopes), step):
        found = nearest_many(
            snapshot, space, scopes[start : start + step], queries[start : start + step], first.k, plan
        )
        for row, own in enumerate(plain_hits(snapshot, found), start):
            place, request = asked[row]
            if own is None or request.filter.include_superseded:
                question = Question(
                    space, vector=queries[row], found_ahead=(scopes[row], first.k, *found.row(row - start))
                )
                left.append(_Job(place, request, Authority(Reading(snapshot, request.filter)), scopes[row], question))
            else:
                hits[place] = own
    return left


def _find_ahead(snapshot: Snapshot, jobs: list[_Job]) -> None:
    """Give a GPU the vector lanes of many text queries at once."""
    alike: dict[tuple[str, int, Order], list[_Job]] = {}
    for job in jobs:
        if job.question.vector is not None and job.eligible.size > WHOLE_SCOPE_NODES:
            alike.setdefault((job.request.space, max(job.request.k, CANDIDATES), job.request.order), []).append(job)
    for (_, depth, order), group in alike.items():
        space, queries = group[0].question.space, np.asarray([job.question.vector for job in group])
        found = nearest_many(snapshot, space, [job.eligible for job in group], queries, depth, plan_of(order, space))
        for row, job in enumerate(group):
            job.question.found_ahead = job.eligible, depth, *found.row(row)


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


def _check_queries(embedding: Embedding, request: Search) -> None:
    queries, vectors, lanes = request.queries, request.vectors, check_lanes(request.lanes)
    if vectors is not None:
        if queries is not None and len(queries) != len(vectors):
            raise InvalidInput(f"There are {len(queries)} queries and {len(vectors)} vectors. Give one for each.")
        if queries is None and "vectors" not in lanes:
            raise InvalidInput("Only a vector is given, and lanes leaves out 'vectors'. Add that lane, or a query.")
    elif queries is None:
        raise InvalidInput("There is nothing to search for. Give a query, a vector, or both.")
    elif lanes == ("vectors",) and not embedding.has_model:
        raise InvalidInput("This store has no embedder, so the 'vectors' lane needs a vector from you.")
