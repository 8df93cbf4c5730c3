"""`World`: a place in the store, and the calls that write to it and read from it."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from worlddb import limits, requests
from worlddb.api.arguments import KnownAt, Where, as_filter, as_id, as_query
from worlddb.executor import Executor
from worlddb.inputs.messages import read_items
from worlddb.inputs.values import Time, WorldPath, as_count, as_optional_moment, as_path, as_vectors, show_path
from worlddb.limits import check_limit
from worlddb.results import Hit, Node, Page, Recall, Receipt
from worlddb_ledger.errors import InvalidInput


class World:
    """A read sees this world and all inside it, and nothing else. Get one from `Database.world`."""

    def __init__(self, executor: Executor, path: requests.Path) -> None:
        self._executor, self._path = executor, path

    def __repr__(self) -> str:
        return f"World({self.path!r})"

    @property
    def path(self) -> WorldPath:
        return show_path(self._path)

    def world(self, path: WorldPath) -> "World":
        """Return a world inside this one."""
        return World(self._executor, as_path(self._path + as_path(path)))

    def add(
        self,
        items: object,
        *,
        speaker: str | None = None,
        at: Time | None = None,
        session: str | None = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        type: str = "event",
        vectors: ArrayLike | None = None,
    ) -> Receipt:
        """Store a string, a message or a list of them, all or none. `vectors` has one row for each item."""
        parsed = read_items(items, speaker=speaker, at=at, session=session, key=key, metadata=metadata, type=type)
        rows = None
        if vectors is not None and parsed.item_count:
            rows = as_vectors(vectors, "vectors")
            if len(rows) != parsed.item_count:
                raise InvalidInput(f"There are {parsed.item_count} items and {len(rows)} vectors. Give one for each.")
            if parsed.skipped or len(parsed.events) != len(rows):
                rows = rows[parsed.origins]
        receipt: Receipt = self._run(requests.Add(self._path, parsed.events, rows, parsed.skipped))
        return receipt

    def search(
        self,
        query: str | None = None,
        *,
        vector: ArrayLike | None = None,
        k: int = 10,
        where: Where | None = None,
        type: str | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
        lanes: Iterable[str] | None = None,
        exact: bool = False,
        include_superseded: bool = False,
    ) -> builtins.list[Hit]:
        """Return the `k` best nodes, best first. Unlike `recall`, this never refuses."""
        rows = None if vector is None else as_vectors(vector, "vector")
        if rows is not None and len(rows) != 1:
            raise InvalidInput(f"vector has {len(rows)} rows. Give one, or call search_many.")
        wanted = as_filter(self._path, where, valid_at, known_at, type, None, include_superseded)
        return self._search(None if query is None else [query], rows, wanted, k, asked_at, lanes, exact)[0]

    def search_many(
        self,
        queries: Sequence[str] | None = None,
        *,
        vectors: ArrayLike | None = None,
        k: int = 10,
        where: Where | None = None,
        type: str | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
        lanes: Iterable[str] | None = None,
        exact: bool = False,
        include_superseded: bool = False,
    ) -> builtins.list[builtins.list[Hit]]:
        """`search` for each query, or each row of `vectors`, all as of the same commit."""
        if isinstance(queries, str) or not isinstance(queries, Iterable | None):
            raise InvalidInput("queries must be a list of strings. For one query, call search.")
        rows = None if vectors is None else as_vectors(vectors, "vectors")
        wanted = as_filter(self._path, where, valid_at, known_at, type, None, include_superseded)
        return self._search(queries, rows, wanted, k, asked_at, lanes, exact)

    def recall(
        self,
        question: str,
        *,
        max_tokens: int = 2000,
        where: Where | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
    ) -> Recall:
        """Return cited evidence that fits `max_tokens`, or `INSUFFICIENT_EVIDENCE` and the reason."""
        request = requests.Ask(
            as_filter(self._path, where, valid_at, known_at),
            as_query(question, "The question"),
            as_count(max_tokens, "max_tokens", limits.PACK_TOKENS),
            as_optional_moment(asked_at, "asked_at"),
        )
        recall: Recall = self._run(request)
        return recall

    def get(self, id: str) -> Node:
        """Return the node, or raise `NotFound` if this world does not hold it."""
        node: Node = self._run(requests.Get(self._path, as_id(id)))
        return node

    def list(
        self,
        *,
        type: str | None = None,
        session: str | None = None,
        where: Where | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        include_superseded: bool = False,
        limit: int = 100,
        cursor: str | None = None,
        newest_first: bool = False,
    ) -> Page:
        """Return a page of nodes in the order they were stored, and the cursor of the next."""
        wanted = as_filter(self._path, where, valid_at, known_at, type, session, include_superseded)
        cursor = None if cursor is None else as_id(cursor, "A cursor")
        page: Page = self._run(requests.List(wanted, as_count(limit, "limit"), cursor, bool(newest_first)))
        return page

    def count(self, type: str | None = None, *, where: Where | None = None, known_at: KnownAt | None = None) -> int:
        """Return how many nodes are stored here, whether or not they still hold."""
        count: int = self._run(requests.Count(as_filter(self._path, where, None, known_at, type, None, True)))
        return count

    def _search(
        self,
        queries: Iterable[str] | None,
        vectors: requests.Vectors | None,
        wanted: requests.Filter,
        k: int,
        asked_at: Time | None,
        lanes: Iterable[str] | None,
        exact: bool,
    ) -> builtins.list[builtins.list[Hit]]:
        texts = None if queries is None else [as_query(query, "The query") for query in queries]
        check_limit(len(texts or () if vectors is None else vectors), limits.BATCH_ITEMS, "Queries", "Split the batch.")
        if lanes is not None:
            lanes = (
                tuple(map(str, lanes)) if isinstance(lanes, Iterable) and not isinstance(lanes, str) else (str(lanes),)
            )
        request = requests.Search(
            wanted, texts, vectors, as_count(k, "k"), as_optional_moment(asked_at, "asked_at"), lanes, bool(exact)
        )
        hits: list[list[Hit]] = self._run(request)
        return hits

    def _run(self, request: requests.Request) -> Any:
        return self._executor.run(request)
