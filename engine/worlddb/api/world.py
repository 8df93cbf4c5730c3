"""`World`: a place in the store, and the calls that write to it and read from it."""

import builtins
import os
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, NoReturn, overload

from numpy.typing import ArrayLike

from worlddb import limits, requests
from worlddb.api.arguments import (
    KnownAt,
    Names,
    Where,
    as_counter,
    as_cursor,
    as_duration_us,
    as_file_path,
    as_filter,
    as_order,
    as_progress,
    as_query,
    as_range,
    as_strictness,
)
from worlddb.api.edge_types import EdgeType
from worlddb.api.files import export_world, open_import
from worlddb.api.query import Id, Query, as_direction, as_start
from worlddb.importers.sources import as_settings
from worlddb.inputs.facts import as_claim, as_claims, as_entity_name, as_literal, as_subject
from worlddb.inputs.messages import read_items
from worlddb.inputs.values import (
    Time,
    WorldPath,
    as_batch,
    as_count,
    as_id,
    as_json,
    as_metadata,
    as_name,
    as_one_or_more,
    as_one_vector,
    as_optional_moment,
    as_optional_name,
    as_path,
    as_vectors,
    as_vectors_by_space,
    show_path,
)
from worlddb.limits import check_limit
from worlddb.results import (
    Document,
    Edge,
    Entity,
    FactValue,
    Hit,
    Identity,
    Imported,
    Merge,
    MergeStatus,
    Node,
    NodeWithVectors,
    Page,
    Period,
    Recall,
    Receipt,
    State,
    Synced,
    WorldHit,
)
from worlddb.tables.finding import needing_arrow
from worlddb.upkeep.syncing.driver import Side, sync
from worlddb_ledger import DEFAULT_SPACE, InvalidInput, OnProgress, Scalar

ONE_VECTOR = "Give one, or call search_many."
# A `pyarrow.RecordBatchReader`, which is not imported until it is wanted.
ArrowReader = Any


class Addressed:
    """A world or its awaitable twin, as the end of an edge."""

    _path: requests.Path
    _run: requests.Run


class World(Addressed):
    """A read sees this world and all inside it, and nothing else. Get one from `Database.world`."""

    def __init__(self, run: requests.Run, path: requests.Path) -> None:
        self._run, self._path = run, path

    def __repr__(self) -> str:
        return f"World({self.path!r})"

    @property
    def path(self) -> WorldPath:
        """This world's path, such as "acme/nia", or a tuple if a segment holds a slash."""
        return show_path(self._path)

    @property
    def hash(self) -> str:
        """A hash of all that is inside this world, which changes when any of it does.

        It is a Merkle root, and covers changes of validity too.
        """
        root: str = self._run(requests.GetWorldHash(self._path))
        return root

    def world(self, path: WorldPath) -> "World":
        """Return a world inside this one."""
        return World(self._run, as_path(self._path + as_path(path)))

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
        vectors: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> Receipt:
        """Store a string, a message or a list of them, all or none.

        `vectors` has one row for each item, or is a dict of such arrays by space. An item with a vector needs no text.
        """
        is_given = vectors is not None and not (isinstance(vectors, Mapping) and not vectors)
        parsed = read_items(
            items, speaker=speaker, at=at, session=session, key=key, metadata=metadata, type=type, have_vectors=is_given
        )
        by_space = as_vectors_by_space(vectors, "vectors") if vectors is not None and parsed.item_count else {}
        for name, rows in by_space.items():
            if len(rows) != parsed.item_count:
                raise InvalidInput(f"There are {parsed.item_count} items and {len(rows)} vectors. Give one for each.")
            if parsed.skipped or len(parsed.events) != len(rows):
                by_space[name] = rows[parsed.origins]
        return self._write(requests.Add(self._path, parsed.events, by_space or None, parsed.skipped))

    def add_table(
        self,
        table: object,
        *,
        columns: Mapping[str, str | None] | None = None,
        skip_bad: bool = False,
        progress: OnProgress | None = None,
    ) -> Imported:
        """Store the rows of a pandas, Polars, DuckDB or Arrow table, in many commits. A second call adds nothing.

        `columns` gives a field's column, where that has another name. Columns that fill no field become metadata.
        """
        with needing_arrow():
            from worlddb.tables.calls import add_table
        return add_table(self._run, self._path, table, columns, bool(skip_bad), as_progress(progress))

    def define(self, predicate: str, *, single: bool) -> Receipt:
        """Say whether a subject has one value of the predicate at a time, or can have several.

        The definition applies here and in the worlds inside.
        """
        if not isinstance(single, bool):
            raise InvalidInput(f"single must be True or False, not {single!r}.")
        return self._write(requests.Define(self._path, as_name(predicate, "predicate"), single))

    def assert_fact(
        self,
        subject: str | Entity,
        predicate: str,
        value: FactValue,
        *,
        valid_from: Time | None = None,
        valid_to: Time | None = None,
        sources: Iterable[str] | None = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Receipt:
        """Store a fact, such as ("Nia", "lives_in", "Ostrel"), with the time when it is true.

        It holds from `valid_from` up to `valid_to`. `sources` are the ids of the nodes that it was learnt from.
        """
        row = {"subject": subject, "predicate": predicate, "value": value, "sources": sources}
        claim = as_claim(row | {"valid_from": valid_from, "valid_to": valid_to, "key": key, "metadata": metadata})
        return self._write(requests.AssertFacts(self._path, [claim]))

    def assert_facts(self, rows: Iterable[Mapping[str, Any]]) -> Receipt:
        """Store several facts, all or none, each given as a dict of the arguments of `assert_fact`."""
        return self._write(requests.AssertFacts(self._path, as_claims(rows)))

    def amend(
        self,
        id: str,
        text: Scalar | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        vector: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> Receipt:
        """Store a corrected node in this one's place, keeping what is not given. For a fact, `text` is the value."""
        if text is None and metadata is None and vector is None:
            raise InvalidInput("There is nothing to amend. Give text, metadata= or vector=.")
        text = as_query(text, "text", limits.TEXT_CHARACTERS) if isinstance(text, str) else text
        value, fields = None if text is None else as_literal(text), None if metadata is None else as_metadata(metadata)
        by_space = None if vector is None else as_vectors_by_space(vector, "vector")
        return self._write(requests.Amend(self._path, as_id(id), value, fields, by_space))

    def retire(self, id: str, *, at: Time | None = None) -> Receipt:
        """Record that the node stopped being true at `at`, or now."""
        return self._write(requests.Retire(self._path, as_id(id), as_optional_moment(at, "at")))

    def retract(self, id: str) -> Receipt:
        """Record that the node never was true. `known_at` still shows the old belief.

        If the node is a fact that was retired, that retirement still ends its value.
        """
        return self._write(requests.Retract(self._path, as_id(id)))

    def erase(self, ids: str | Iterable[str]) -> Receipt:
        """Destroy the nodes' content for good, along with whatever was made only from them.

        No `known_at` shows it again. A purge of the bytes follows.
        """
        return self._write(requests.Erase(self._path, [as_id(each) for each in as_one_or_more(ids, "ids")]))

    def erase_all(self) -> Receipt:
        """Erase all that was written to this world or one inside it, and the names of those worlds."""
        return self._write(requests.EraseAll(self._path))

    def retain(self, max_age: timedelta | None, *, events: bool = False, max_bytes: int | None = None) -> Receipt:
        """Set a rule that erases what is older than `max_age` and no longer holds. None keeps all.

        The rule applies here and in the worlds inside. An event holds until it is retired or replaced. With
        `events=True` old ones go too, unless a fact needs them. With `max_bytes` as well, the oldest events go whenever
        the world's memories take more than that.
        """
        most = None if max_bytes is None else as_count(max_bytes, "max_bytes", 2**62)
        age_us = as_duration_us(max_age, "max_age", may_be_zero=True)
        return self._write(requests.Retain(self._path, age_us, bool(events), most))

    def export(self, path: str | os.PathLike[str], *, progress: OnProgress | None = None) -> int:
        """Write this world to a `.jsonl` or `.parquet` file, and return how many nodes it holds.

        In Parquet, a fact that a later one ended comes back with that end as its own.
        """
        return export_world(self._run, self._path, pathlib.Path(as_file_path(path)), as_progress(progress))

    def sync_to(self, other: Addressed, *, progress: OnProgress | None = None) -> Synced:
        """Send what is new here to a world of another store, local or served. If it is cut short, call it again."""
        if not isinstance(other, Addressed):
            raise InvalidInput(
                f"sync_to takes a world, not a {type(other).__name__}. Pass one such as connect(url).world('fleet')."
            )
        return sync(Side(self._run, self._path), Side(other._run, other._path), as_progress(progress))

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        skip_bad: bool = False,
        columns: Mapping[str, str | int] | None = None,
        predicate: str | None = None,
        date_order: str | None = None,
        inclusive_end: bool | None = None,
        topics: str | Iterable[str] | None = None,
        pose_topic: str | None = None,
        rate: float | None = None,
        speaker: str | None = None,
        at: Time | None = None,
        session: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        type: str = "event",
        progress: OnProgress | None = None,
    ) -> Imported:
        """Store the chats, table, notes, robot log or export in a file or a folder.

        A bad file adds nothing, nor does a second import.
        """
        defaults = {"speaker": speaker, "at": at, "session": session, "metadata": metadata, "type": type}
        settings = as_settings(
            format, skip_bad, date_order, inclusive_end, defaults, topics, pose_topic, rate, predicate
        )
        with open_import(pathlib.Path(as_file_path(path)), settings, columns, as_progress(progress)) as checked:
            return checked.write(self._run, self._path)

    def link(self, source: "End", type: str, target: "End") -> Receipt:
        """Add an edge of that type from `source` to `target`.

        The type's handler runs. Either end of a `contains` edge may be a `World`.
        """
        return self._write(requests.ChangeLinks(self._path, [_as_triple((source, type, target))]))

    def link_many(self, triples: Iterable[tuple["End", str, "End"]]) -> Receipt:
        """Add several edges, all or none, each given as (source, type, target)."""
        return self._write(requests.ChangeLinks(self._path, list(map(_as_triple, as_batch(triples, "triples")))))

    def unlink(self, source: "End", type: str, target: "End") -> Receipt:
        """Remove an edge. Its type's handler runs, and `known_at` still shows it."""
        return self._write(requests.ChangeLinks(self._path, [_as_triple((source, type, target))], linked=False))

    def register_edge_type(self, name: str, handler: EdgeType) -> None:
        """Add an edge type of your own, for this world and those inside it, until the store is closed."""
        if not isinstance(handler, EdgeType):
            raise InvalidInput(f"handler must be an instance of a subclass of worlddb.EdgeType, not {handler!r}.")
        self._run(requests.RegisterEdgeType(self._path, as_name(name, "An edge's type"), handler, World))

    def edges(
        self, id: Id, type: str | None = None, *, direction: requests.Direction = "out", known_at: KnownAt | None = None
    ) -> builtins.list[Edge]:
        """Return the node's stored edges, except those that lead out of this world."""
        wanted, type = as_filter(self._path, known_at=known_at), as_optional_name(type, "type")
        edges: list[Edge] = self._run(requests.GetEdges(wanted, as_id(id), type, as_direction(direction)))
        return edges

    def query(
        self,
        ids: Id | Iterable[Id] | None = None,
        *,
        text: str | None = None,
        vector: ArrayLike | None = None,
        space: str = DEFAULT_SPACE,
        k: int = 10,
    ) -> Query:
        """Start a graph query from these nodes, from the `k` best matches of `text` or `vector`, or from all nodes."""
        return Query(self._run, as_start(self._path, ids, text, vector, k, space))

    def entity(
        self,
        name: str,
        *,
        kind: str | None = None,
        aliases: Iterable[str] = (),
        tiebreaker: requests.Tiebreaker | None = None,
    ) -> Entity:
        """Return this world's entity of that name and kind, creating it if need be, and add the aliases to it."""
        if tiebreaker is not None and not callable(tiebreaker):
            raise InvalidInput("tiebreaker must be a function of the new entity and its candidates.")
        names = [as_entity_name(alias, "An alias") for alias in as_batch(() if aliases is None else aliases, "aliases")]
        name, kind = as_entity_name(name, "The name"), as_optional_name(kind, "kind")
        entity: Entity = self._run(requests.EnsureEntity(self._path, name, kind, names, tiebreaker))
        return entity

    def identity(
        self, entity: str | Entity, *, known_at: KnownAt | None = None, limit: int = 100, cursor: str | None = None
    ) -> Identity:
        """Return the entity, those merged with it, their names, and a page of the nodes that refer to them.

        The nodes are in the order they were stored.
        """
        wanted, cursor = as_filter(self._path, known_at=known_at), as_cursor(cursor)
        found: Identity = self._run(requests.GetIdentity(wanted, as_subject(entity), as_count(limit, "limit"), cursor))
        return found

    def merges(self, status: str | None = "PENDING", *, known_at: KnownAt | None = None) -> builtins.list[Merge]:
        """Return the proposals to merge two entities that have this status, oldest first. None gives all."""
        if status is not None and str(status).upper() not in MergeStatus.__members__:
            raise InvalidInput(f"status is {status!r}. Use None or one of {', '.join(MergeStatus)}.")
        wanted = None if status is None else MergeStatus(status.upper())
        merges: list[Merge] = self._run(requests.ListMerges(as_filter(self._path, known_at=known_at), wanted))
        return merges

    def accept_merge(self, id: str) -> Receipt:
        """Accept a merge proposal, so that its two entities are treated as one."""
        return self._write(requests.DecideMerge(self._path, as_id(id), MergeStatus.ACCEPTED))

    def reject_merge(self, id: str) -> Receipt:
        """Reject a merge proposal, so that its two entities stay separate. They are not proposed again."""
        return self._write(requests.DecideMerge(self._path, as_id(id), MergeStatus.REJECTED))

    def undo_merge(self, id: str) -> Receipt:
        """Undo an accepted merge, so that its two entities are separate again."""
        return self._write(requests.DecideMerge(self._path, as_id(id), MergeStatus.UNDONE))

    def put(
        self,
        name: str,
        value: Any,
        *,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        text: str | None = None,
    ) -> Receipt:
        """Store text or JSON under a name, superseding the version before. `text` is searched in the value's place."""
        named = as_name(name, "name"), as_json(value, "value", limits.METADATA_DEPTH), as_optional_name(key, "key")
        text = None if text is None else as_query(text, "text", limits.TEXT_CHARACTERS)
        return self._write(requests.Put(self._path, *named, as_metadata(metadata), text))

    def versions(
        self, name: str, *, known_at: KnownAt | None = None, limit: int | None = None
    ) -> builtins.list[Document]:
        """Return the versions that `put` stored under the name, newest first, without retracted ones."""
        limit = None if limit is None else as_count(limit, "limit")
        request = requests.GetVersions(as_filter(self._path, known_at=known_at), as_name(name, "name"), limit)
        versions: list[Document] = self._run(request)
        return versions

    def state(
        self, subject: str | Entity, predicate: str, *, valid_at: Time | None = None, known_at: KnownAt | None = None
    ) -> State:
        """Return a subject's values of the predicate, now or at `valid_at`, with their evidence, or a refusal.

        `known_at` gives them as they were believed then.
        """
        wanted = as_filter(self._path, None, valid_at, known_at)
        state: State = self._run(requests.GetState(wanted, as_subject(subject), as_name(predicate, "predicate")))
        return state

    def history(
        self, subject: str | Entity, predicate: str, *, known_at: KnownAt | None = None
    ) -> builtins.list[Period]:
        """Return each value that a subject has had for the predicate, with its period, earliest first."""
        wanted = as_filter(self._path, known_at=known_at)
        periods: list[Period] = self._run(
            requests.GetHistory(wanted, as_subject(subject), as_name(predicate, "predicate"))
        )
        return periods

    def facts(
        self,
        subject: str | Entity | None = None,
        *,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        where: Where | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page:
        """Return a page of the facts that hold, about one subject or about all.

        There is one fact for each value, in the order stored. Both sides of a conflict are listed, where `state`
        refuses. A fact that has lost all its sources is left out.
        """
        request = requests.ListFacts(
            as_filter(self._path, where, valid_at, known_at),
            None if subject is None else as_subject(subject),
            as_count(limit, "limit"),
            as_cursor(cursor),
        )
        page: Page = self._run(request)
        return page

    def profile(
        self,
        subject: str | Entity | None = None,
        *,
        max_tokens: int = 1000,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        where: Where | None = None,
        count_tokens: Callable[[str], int] | None = None,
    ) -> Recall:
        """Return cited evidence of what matters about the subject, or this world's user, or a refusal."""
        request = requests.GetProfile(
            as_filter(self._path, where, valid_at, known_at),
            None if subject is None else as_subject(subject),
            as_count(max_tokens, "max_tokens", limits.PACK_TOKENS),
            as_counter(count_tokens),
        )
        profile: Recall = self._run(request)
        return profile

    def changes_since(
        self,
        since: Time,
        subject: str | Entity | None = None,
        *,
        until: Time | None = None,
        max_tokens: int = 1000,
        known_at: KnownAt | None = None,
        where: Where | None = None,
        count_tokens: Callable[[str], int] | None = None,
    ) -> Recall:
        """Return cited evidence of what began, ended or was told as news since a time, or a refusal."""
        first, last = as_range(since, until)
        if first is None:
            raise InvalidInput("since is None. Give a time, or call profile for all that holds.")
        request = requests.GetChangesSince(
            as_filter(self._path, where, None, known_at),
            first,
            last,
            None if subject is None else as_subject(subject),
            as_count(max_tokens, "max_tokens", limits.PACK_TOKENS),
            as_counter(count_tokens),
        )
        changes: Recall = self._run(request)
        return changes

    def search(
        self,
        query: str | None = None,
        *,
        vector: ArrayLike | None = None,
        space: str = DEFAULT_SPACE,
        k: int = 10,
        where: Where | None = None,
        type: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
        lanes: Iterable[str] | None = None,
        exact: bool = False,
        include_superseded: bool = False,
        plan: str = "auto",
        fusion: str = "context",
        half_life: timedelta | None = None,
        rerank: bool = True,
    ) -> builtins.list[Hit]:
        """Return the `k` nodes that best match the query or the vector, best first.

        Unlike `recall`, this never refuses.
        """
        rows = as_one_vector(vector, ONE_VECTOR)
        wanted = as_filter(
            self._path, where, valid_at, known_at, type, include_superseded, since, until, speaker, role, session
        )
        return self._search(
            None if query is None else [query],
            rows,
            space,
            wanted,
            k,
            asked_at,
            lanes,
            as_order(exact, fusion, half_life, rerank, plan),
        )[0]

    def search_many(
        self,
        queries: Sequence[str] | None = None,
        *,
        vectors: ArrayLike | None = None,
        space: str = DEFAULT_SPACE,
        k: int = 10,
        where: Where | None = None,
        type: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
        lanes: Iterable[str] | None = None,
        exact: bool = False,
        include_superseded: bool = False,
        plan: str = "auto",
        fusion: str = "context",
        half_life: timedelta | None = None,
        rerank: bool = True,
    ) -> builtins.list[builtins.list[Hit]]:
        """Run `search` for each query, or each row of `vectors`. All read the same commit."""
        if isinstance(queries, str) or not isinstance(queries, Iterable | None):
            raise InvalidInput("queries must be a list of strings. For one query, call search.")
        texts = None if queries is None else as_batch(queries, "queries")
        rows = None if vectors is None else as_vectors(vectors, "vectors")
        wanted = as_filter(
            self._path, where, valid_at, known_at, type, include_superseded, since, until, speaker, role, session
        )
        return self._search(
            texts, rows, space, wanted, k, asked_at, lanes, as_order(exact, fusion, half_life, rerank, plan)
        )

    def search_worlds(
        self,
        query: str | None = None,
        *,
        vector: ArrayLike | None = None,
        space: str = DEFAULT_SPACE,
        k: int = 10,
        pooling: str = "mean",
        temperature: float = 1.0,
        known_at: KnownAt | None = None,
    ) -> builtins.list[WorldHit]:
        """Return the `k` inner worlds and sessions whose contents as a whole best match the query, best first."""
        rows = as_one_vector(vector)
        if pooling not in ("attention", "mean"):
            raise InvalidInput(f"pooling is {pooling!r}. Use 'attention' or 'mean'.")
        if isinstance(temperature, bool) or not isinstance(temperature, int | float) or not 1e-6 <= temperature <= 1e6:
            raise InvalidInput(f"temperature must be a number from 0.000001 to 1,000,000, not {temperature!r}.")
        request = requests.SearchWorlds(
            as_filter(self._path, known_at=known_at),
            None if query is None else as_query(query, "The query"),
            rows,
            as_count(k, "k"),
            float(temperature) if pooling == "attention" else None,
            as_name(space, "space"),
        )
        hits: list[WorldHit] = self._run(request)
        return hits

    def recall(
        self,
        question: str,
        *,
        vector: ArrayLike | None = None,
        space: str = DEFAULT_SPACE,
        max_tokens: int = 2000,
        where: Where | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        asked_at: Time | None = None,
        strictness: float = 0.5,
        half_life: timedelta | None = None,
        rerank: bool = True,
        count_tokens: Callable[[str], int] | None = None,
        proofs: bool = False,
    ) -> Recall:
        """Return cited evidence that fits `max_tokens`, or `INSUFFICIENT_EVIDENCE` and the reason."""
        request = requests.Ask(
            as_filter(self._path, where, valid_at, known_at, None, False, since, until, speaker, role, session),
            as_query(question, "The question"),
            as_count(max_tokens, "max_tokens", limits.PACK_TOKENS),
            as_optional_moment(asked_at, "asked_at"),
            bool(proofs),
            as_order(False, "context", half_life, rerank),
            as_strictness(strictness),
            as_counter(count_tokens),
            as_one_vector(vector),
            as_name(space, "space"),
        )
        recall: Recall = self._run(request)
        return recall

    @overload
    def get(self, id: str, *, known_at: KnownAt | None = None) -> Node: ...

    @overload
    def get(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        prefix: str | None = None,
        known_at: KnownAt | None = None,
        vectors: Literal[True],
    ) -> NodeWithVectors: ...

    @overload
    def get(self, *, name: str, known_at: KnownAt | None = None) -> Document: ...

    @overload
    def get(self, *, prefix: str, known_at: KnownAt | None = None) -> Node: ...

    @overload
    def get(self, *, key: str, known_at: KnownAt | None = None) -> Node: ...

    def get(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        name: str | None = None,
        prefix: str | None = None,
        known_at: KnownAt | None = None,
        vectors: bool = False,
    ) -> Node:
        """Return one node by its id, its key or the start of its id, or the current document of a name."""
        if [id, key, name, prefix].count(None) != 3:
            raise InvalidInput("get takes either an id, key=, name= or prefix=.")
        if vectors and name is not None:
            raise InvalidInput("get with name= returns no vectors. Ask again with the id of what it returns.")
        wanted = as_filter(self._path, known_at=known_at)
        request: requests.Request
        if key is not None:
            request = requests.GetByKey(wanted, as_name(key, "key"), bool(vectors))
        elif name is not None:
            request = requests.GetDocument(wanted, as_name(name, "name"))
        elif prefix is not None:
            request = requests.GetByPrefix(wanted, as_query(prefix, "prefix"), bool(vectors))
        else:
            request = requests.Get(wanted, as_id(id), bool(vectors))
        node: Node = self._run(request)
        return node

    def worlds(self, *, limit: int = 1000, cursor: str | None = None) -> builtins.list[str]:
        """Return the names of the worlds directly inside, oldest first. For more, pass the last name as `cursor`."""
        request = requests.ListWorlds(
            as_filter(self._path), as_count(limit, "limit"), as_optional_name(cursor, "cursor")
        )
        names: list[str] = self._run(request)
        return names

    def list(
        self,
        *,
        type: str | None = None,
        where: Where | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        include_superseded: bool = False,
        limit: int = 100,
        cursor: str | None = None,
        order_by: Literal["stored", "at"] = "stored",
        newest_first: bool = False,
    ) -> Page:
        """Return a page of nodes, with the cursor of the next page.

        They are in the order they were stored, or with `order_by="at"` the order they happened.
        """
        if not isinstance(order_by, str) or order_by not in ("stored", "at"):
            raise InvalidInput(f"order_by is {order_by!r}. Use 'stored' or 'at'.")
        wanted = as_filter(
            self._path, where, valid_at, known_at, type, include_superseded, since, until, speaker, role, session
        )
        cursor = as_cursor(cursor)
        page: Page = self._run(requests.List(wanted, as_count(limit, "limit"), cursor, bool(newest_first), order_by))
        return page

    def count(
        self,
        type: str | None = None,
        *,
        where: Where | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        include_superseded: bool = False,
    ) -> int:
        """Return how many nodes `list` would give."""
        wanted = as_filter(
            self._path, where, valid_at, known_at, type, include_superseded, since, until, speaker, role, session
        )
        count: int = self._run(requests.Count(wanted))
        return count

    def to_arrow(
        self,
        *,
        vectors: bool = False,
        type: str | None = None,
        where: Where | None = None,
        since: Time | None = None,
        until: Time | None = None,
        speaker: Names | None = None,
        role: Names | None = None,
        session: Names | None = None,
        valid_at: Time | None = None,
        known_at: KnownAt | None = None,
        include_superseded: bool = False,
    ) -> ArrowReader:
        """Return all that `list` would give as a `pyarrow.RecordBatchReader`, which can be read once."""
        wanted = as_filter(
            self._path, where, valid_at, known_at, type, include_superseded, since, until, speaker, role, session
        )
        with needing_arrow():
            from worlddb.tables.calls import read_arrow
        return read_arrow(self._run, wanted, bool(vectors))

    def _search(
        self,
        queries: Iterable[object] | None,
        vectors: requests.Vectors | None,
        space: str,
        wanted: requests.Filter,
        k: int,
        asked_at: Time | None,
        lanes: Iterable[str] | None,
        order: requests.Order,
    ) -> builtins.list[builtins.list[Hit]]:
        texts = None if queries is None else [as_query(query, "The query") for query in queries]
        check_limit(len(texts or () if vectors is None else vectors), limits.BATCH_ITEMS, "Queries", "Split the batch.")
        request = requests.Search(
            wanted,
            texts,
            vectors,
            as_count(k, "k"),
            as_optional_moment(asked_at, "asked_at"),
            None if lanes is None else tuple(map(str, as_one_or_more(lanes, "lanes"))),
            order,
            as_name(space, "space"),
        )
        hits: list[list[Hit]] = self._run(request)
        return hits

    def _write(self, request: requests.Request) -> Receipt:
        receipt: Receipt = self._run(request)
        return receipt


End = str | Node | Entity | Addressed


def no_such_method(owner: object, name: str) -> NoReturn:
    """The `__getattr__` of what hands out worlds. Type checkers must not see it, or they would allow any name."""
    message = f"{type(owner).__name__!r} object has no attribute {name!r}"
    if not name.startswith("_") and hasattr(World, name):
        message += f". It belongs to a world: use .world().{name} for the root, or .world('nia').{name}."
    raise AttributeError(message, name=name, obj=owner)


def _as_triple(triple: object) -> tuple[requests.End, str, requests.End]:
    if not isinstance(triple, tuple | list) or len(triple) != 3:
        raise InvalidInput(f"An edge is (source, type, target), not {str(triple)[:80]}.")
    source, target = (end._path if isinstance(end, Addressed) else as_id(end, "An edge's end") for end in triple[::2])
    return source, as_name(triple[1], "An edge's type"), target
