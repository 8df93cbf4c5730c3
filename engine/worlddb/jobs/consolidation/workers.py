"""The slow part of consolidation, as pure functions of a slice of history, and the way to run them in this process."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

from worlddb import limits
from worlddb.index.mentions import tags_of
from worlddb.inputs.values import as_text
from worlddb.jobs.consolidation.batches import Job, Order, Written, content_of, sources_of
from worlddb.models.embedders import Embedder, make_embedder, pinned
from worlddb.models.endpoint import Unusable
from worlddb.models.extractors import Extractor
from worlddb.models.files import UNPINNED, Pin
from worlddb.models.summarizers import Summarizer
from worlddb.text.term_counts import hash_text
from worlddb.write.items import PackedVectors, attachments
from worlddb_ledger import Body, InvalidInput, Stored, Unavailable

T = TypeVar("T")

PROPOSALS = 500

# After this many in a row a model is left alone, so that a service that is down does not hold up a long job.
OUTAGES = 3


class Models(NamedTuple):
    """All that a worker is given once. `embedder` is an embedder, or the name of one to load."""

    extractor: Extractor | None
    summarizer: Summarizer
    embedder: object = None
    # The weights that the store expects.
    pin: Pin = UNPINNED
    device: str = "auto"


class Worker:
    """It writes nothing, so it may run anywhere, and twice."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._embedder: Embedder | None = None
        # A worker lasts for one run, in which a service that has turned us away is not asked again.
        self._unusable: dict[str, Unusable] = {}

    def do(self, task: str, argument: Any) -> Any:
        """Return the task's result, or the exception that it raised."""
        try:
            return self._unusable.get(task) or getattr(self, task)(argument)
        except Unusable as error:
            return self._unusable.setdefault(task, error)
        except Exception as error:
            return error

    def extract(self, briefing: tuple[Any, ...]) -> list[object]:
        if (extractor := self._models.extractor) is None:
            return []
        turns, context, facts, predicates = briefing
        reply = extractor(list(turns), list(context), list(facts), predicates)
        if not isinstance(reply, Iterable) or isinstance(reply, str | bytes | Mapping):
            raise InvalidInput(f"The extractor returned {type(reply).__name__}. It must return a list of dicts.")
        if len(proposed := list[object](islice(reply, PROPOSALS + 1))) > PROPOSALS:
            raise InvalidInput(f"The extractor made over {PROPOSALS} proposals in one call. Have it make fewer.")
        return proposed

    def summarize(self, order: Order) -> tuple[list[Written | Exception | None], float]:
        """Return each job's outcome, and the seconds that they took. A job that has lost a source has None."""
        start, nodes = time.monotonic(), order.parcel.open()
        outcomes: list[Written | Exception | None] = []
        for job in order.jobs:
            is_down = sum(isinstance(each, Unavailable) for each in outcomes[-OUTAGES:]) == OUTAGES
            outcomes.append(outcomes[-1] if is_down else self.do("_summary", (order, job, nodes)))
        return outcomes, time.monotonic() - start

    def _summary(self, argument: tuple[Order, Job, dict[int, Stored]]) -> Written | None:
        (order, job, nodes), summarizer = argument, self._models.summarizer
        if any(nodes[number].body is None for number in (job.home, *job.sources)):
            return None
        reply = summarizer(sources_of(order, job, nodes))
        text = as_text(reply, "What the summarizer returns", limits.TEXT_CHARACTERS)
        if not text.strip():
            raise InvalidInput("The summarizer returned no text. It must return a summary.")
        attachment = None if self._models.embedder is None else self.embed([text])[0]
        content = content_of(job, nodes, text, summarizer)
        mentions = tags_of(content) if order.finds_mentions else None
        return Written(Body.of(content), attachment, hash_text(text), mentions)

    def embed(self, texts: list[str]) -> list[PackedVectors]:
        if self._embedder is None and self._models.embedder is not None:
            embedder = pinned(make_embedder(self._models.embedder, self._models.device), self._models.pin)
            if self._models.pin.digest not in (None, embedder.digest()):
                raise Unavailable(f"A worker has other weights for {embedder.name} than the store. Give it the same.")
            self._embedder = embedder
        model = self._embedder
        return list(attachments(model.embed_passages, model.reads_whole, texts)) if texts and model else []


class Workers(Protocol):
    models: Models
    # How many worlds are worth working on at once.
    lanes: int
    # Whether they are other processes, so that each call has a cost.
    are_remote: bool

    def map(self, task: str, jobs: Iterable[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        """For each label and argument, yield in order that label and what `Worker.do` gave. Few are read ahead."""


class LocalWorkers:
    lanes, are_remote = 1, False

    def __init__(self, models: Models) -> None:
        self.models, self._worker = models, Worker(models)

    def map(self, task: str, jobs: Iterable[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        return ((label, self._worker.do(task, argument)) for label, argument in jobs)


def result_of(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
