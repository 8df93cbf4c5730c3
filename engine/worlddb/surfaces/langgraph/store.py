"""LangGraph's `BaseStore`. A namespace is a world, and an item a named value in it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from worlddb import limits
from worlddb.api.database import Database
from worlddb.api.world import World
from worlddb.inputs.values import WorldPath, as_path
from worlddb.results import Node, NodeStatus
from worlddb.surfaces.langgraph.documents import active, document, each_document, erase
from worlddb.surfaces.langgraph.filters import fits, parse_filter

# A refresh is a write, so an item that is read often is refreshed only when this much of its time has gone.
_REFRESH_SHARE = 0.1
_ITEMS = {"langgraph": "item"}


class WorldDBStore(BaseStore):
    """Keeps its items inside `world`, and searches them with the database's own embedder. TTLs are in minutes."""

    supports_ttl = True

    def __init__(self, database: Database, world: WorldPath = "store", *, ttl: TTLConfig | None = None) -> None:
        self._database, self._root, self.ttl_config = database, as_path(world), ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see what was there before the batch, and its writes are all or nothing."""
        ops = list(ops)
        results = [None if isinstance(op, PutOp) else self._read(op) for op in ops]
        if puts := {(tuple(op.namespace), op.key): op for op in ops if isinstance(op, PutOp)}:
            with self._database.transaction() as tx:
                for (namespace, _), op in puts.items():
                    self._write(self._world(namespace), tx.world(self._root + namespace), op)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def sweep_ttl(self) -> int:
        """Erase the items that have expired, which no read shows anyway, and return how many."""
        expired = list(each_document(self._world(()), _ITEMS | {"expires": {"$lte": time.time()}}))
        for node in expired:
            world = self._database.world(node.world)
            # It may have been put again since, here or in another store.
            versions = world.versions(node.metadata["name"])
            if not any(_is_live(each) for each in versions if each.status is NodeStatus.HOLDS):
                erase(world, [version.id for version in versions])
        return len(expired)

    def _world(self, namespace: tuple[str, ...]) -> World:
        return self._database.world(self._root + tuple(namespace))

    def _write(self, stored: World, writing: World, op: PutOp) -> None:
        name, now = _name(op.key), time.time()
        if op.value is None:
            erase(writing, [version.id for version in stored.versions(name)])
            return
        created = min((each.metadata["created"] for each in active(stored, name) if _is_live(each)), default=now)
        about = _ITEMS | {"name": name, "created": created, "updated": now, "indexed": op.index is not False}
        about |= {} if op.ttl is None else {"ttl": 60 * op.ttl, "expires": now + 60 * op.ttl}
        texts = [text for path in op.index or () for text in get_text_at_path(dict(op.value), path)]
        text = None if op.index is None else "\n".join(texts).strip() or name
        writing.put(name, op.value, text=text, metadata=about | {"apart": text is not None})

    def _read(self, op: GetOp | SearchOp | ListNamespacesOp) -> Result:
        if isinstance(op, ListNamespacesOp):
            conditions = op.match_conditions or ()
            prefix = next((each.path for each in conditions if each.match_type == "prefix"), ())
            found = self._namespaces(tuple(prefix[: prefix.index("*")] if "*" in prefix else prefix))
            fitting = {each[: op.max_depth] for each in found if all(fits(each, c) for c in conditions)}
            return sorted(fitting)[op.offset : op.offset + op.limit]
        if isinstance(op, GetOp):
            node = document(self._world(op.namespace), _name(op.key))
            if node is None or not _is_live(node):
                return None
            return Item(**self._fields(node, node.value, op.refresh_ttl))
        passes = parse_filter(op.filter or {})
        valued = ((node, self._value(node)) for node in self._candidates(op) if _is_live(node))
        passing = (each for each in valued if each[1] is not None and passes(each[1]))
        chosen = list(islice(passing, op.offset, op.offset + op.limit))
        return [
            SearchItem(**self._fields(*each, op.refresh_ttl), score=getattr(each[0], "score", None)) for each in chosen
        ]

    def _candidates(self, op: SearchOp) -> Iterator[Node]:
        """What the query finds, best first, and then the rest, oldest first."""
        world, seen, depth = self._world(op.namespace_prefix), set[str](), max(2 * (op.offset + op.limit), 16)
        while op.query and op.query.strip() and len(seen) < limits.RESULTS:
            hits = world.search(op.query, k=min(depth, limits.RESULTS), where=_ITEMS | {"indexed": True})
            yield from (hit for hit in hits if hit.id not in seen)
            seen.update(hit.id for hit in hits)
            if len(hits) < depth:
                break
            depth *= 8
        yield from (node for node in each_document(world, _ITEMS) if node.id not in seen)

    def _value(self, node: Node) -> Any:
        if not node.metadata["apart"]:
            return msgspec.json.decode(node.text)
        found = active(self._database.world(node.world), node.metadata["name"])
        return next((each.value for each in found if len(found) == 1 or each.id == node.id), None)

    def _fields(self, node: Node, value: Any, refresh_ttl: bool) -> dict[str, Any]:
        about, now = node.metadata, time.time()
        if refresh_ttl and "ttl" in about and now + about["ttl"] - about["expires"] > _REFRESH_SHARE * about["ttl"]:
            world = self._database.world(node.world)
            # A refresh is a put, and must not settle a conflict.
            if [each.id for each in active(world, about["name"])] == [node.id]:
                text = node.text if about["apart"] else None
                world.put(about["name"], value, text=text, metadata=about | {"expires": now + about["ttl"]})
        times = {f"{name}_at": datetime.fromtimestamp(about[name], UTC) for name in ("created", "updated")}
        return {"namespace": as_path(node.world)[len(self._root) :], "key": about["name"][1:], "value": value} | times

    def _namespaces(self, prefix: tuple[str, ...]) -> set[tuple[str, ...]]:
        nodes = each_document(self._world(prefix), _ITEMS)
        return {as_path(node.world)[len(self._root) :] for node in nodes if _is_live(node)}


def _name(key: str) -> str:
    """A key may be empty, and a name may not."""
    return f":{key}"


def _is_live(node: Node) -> bool:
    return bool(node.metadata.get("expires", float("inf")) > time.time())
