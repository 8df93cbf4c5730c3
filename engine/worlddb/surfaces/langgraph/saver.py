"""LangGraph's checkpointer. A thread is a world, with one inside it for each namespace."""

import asyncio
import base64
import builtins
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from worlddb.api.awaitable import awaited
from worlddb.api.database import Database
from worlddb.api.world import World
from worlddb.inputs.values import WorldPath, as_path
from worlddb.results import Node
from worlddb.surfaces.langgraph.documents import document, each_document, erase
from worlddb_ledger import InvalidInput

_CHECKPOINTS = {"part": "checkpoint"}
# The longest text that a filter can order by.
_ORDERED_CHARACTERS = 39


class WorldDBSaver(BaseCheckpointSaver[str]):
    """Keeps a graph's state inside `world`. A channel's value is stored once for each version."""

    def __init__(
        self, database: Database, world: WorldPath = "checkpoints", *, serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._database, self._root = database, as_path(world)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Two forks of a thread must not give different values one version."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:020}.{secrets.token_hex(8)}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        world = self._database.world(self._path_of(config))
        id = get_checkpoint_id(config) or _latest(world)
        return None if id is None else self._load(world, id)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        path = self._root if config is None else self._path_of(config)
        if config is not None and config["configurable"].get("checkpoint_ns") is None:
            path = path[:-1]
        only, end = config and get_checkpoint_id(config), before and get_checkpoint_id(before)
        found = (
            (node.metadata["id"], as_path(node.world))
            for node in each_document(self._database.world(path), _CHECKPOINTS)
        )
        wanted = sorted(
            (each for each in found if only in (None, each[0]) and (not end or each[0] < end)), reverse=True
        )
        loaded = (self._load(self._database.world(home), id, filter) for id, home in wanted)
        yield from islice((each for each in loaded if each is not None), limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        id, path, values = checkpoint["id"], self._path_of(config), checkpoint["channel_values"]
        metadata = get_checkpoint_metadata(config, metadata)
        saved = {
            "checkpoint": self._pack({**checkpoint, "channel_values": {}}),
            "metadata": self._pack(metadata),
            "parent": get_checkpoint_id(config),
        }
        with self._database.transaction() as tx:
            for channel in new_versions.keys() & values.keys():
                _put(
                    tx.world(path),
                    _value_name(channel, new_versions[channel]),
                    self._pack(values[channel]),
                    part="value",
                )
            _put(
                tx.world(path),
                f"checkpoint {id}",
                saved,
                part="checkpoint",
                id=id,
                run=str(metadata.get("run_id") or ""),
            )
        return _config(path, id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        id, path = config["configurable"]["checkpoint_id"], self._path_of(config)
        with self._database.transaction() as tx:
            for place, (channel, value) in enumerate(writes):
                name = f"write {id} {task_id} {(place := WRITES_IDX_MAP.get(channel, place))}"
                # A task that runs again keeps its first writes, but an error or an interrupt is replaced.
                if place < 0 or document(self._database.world(path), name) is None:
                    _put(
                        tx.world(path),
                        name,
                        [task_path, task_id, place, channel, self._pack(value)],
                        part="write",
                        id=id,
                    )

    def delete_thread(self, thread_id: str) -> None:
        self._thread(thread_id).erase_all()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        where = _CHECKPOINTS | {"run": {"$in": [str(run) for run in run_ids if run]}}
        doomed: dict[WorldPath, set[str]] = {}
        for node in each_document(self._database.world(self._root), where):
            doomed.setdefault(node.world, set()).add(node.metadata["id"])
        for path, ids in doomed.items():
            world = self._database.world(path)
            self._keep_only(world, {node.metadata["id"] for node in each_document(world, _CHECKPOINTS)} - ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with self._database.transaction() as tx:
            for node in each_document(self._thread(source_thread_id)):
                name, target = (
                    node.metadata["name"],
                    (*self._root, f"thread:{target_thread_id}", as_path(node.world)[-1]),
                )
                value = self._database.world(node.world).get(name=name).value
                tx.world(target).put(name, value, text=node.text, metadata=node.metadata)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """The latest checkpoint keeps the ancestors that its delta channels are rebuilt from."""
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise InvalidInput(f"strategy is {strategy!r}. Use 'keep_latest' or 'delete'.")
        for thread in map(self._thread, thread_ids):
            if strategy != "keep_latest":
                thread.erase_all()
            for path in {node.world for node in each_document(thread, _CHECKPOINTS)}:
                world = self._database.world(path)
                self._keep_only(world, self._needed(world))

    aget_tuple, aput, aput_writes = awaited(get_tuple), awaited(put), awaited(put_writes)
    adelete_thread, adelete_for_runs = awaited(delete_thread), awaited(delete_for_runs)
    acopy_thread, aprune = awaited(copy_thread), awaited(prune)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, **options)
        while (each := await asyncio.to_thread(next, found, None)) is not None:
            yield each

    def _thread(self, thread_id: object) -> World:
        return self._database.world((*self._root, f"thread:{thread_id}"))

    def _path_of(self, config: RunnableConfig) -> tuple[str, ...]:
        given = config["configurable"]
        return (*self._root, f"thread:{given['thread_id']}", f"namespace:{given.get('checkpoint_ns') or ''}")

    def _pack(self, value: object) -> builtins.list[str]:
        kind, data = self.serde.dumps_typed(value)
        return [kind, base64.b64encode(data).decode()]

    def _unpack(self, packed: Sequence[str]) -> Any:
        return self.serde.loads_typed((packed[0], base64.b64decode(packed[1])))

    def _load(self, world: World, id: str, wanted: dict[str, Any] | None = None) -> CheckpointTuple | None:
        if (found := document(world, f"checkpoint {id}")) is None:
            return None
        metadata, checkpoint = self._unpack(found.value["metadata"]), self._unpack(found.value["checkpoint"])
        if any(metadata.get(name) != value for name, value in (wanted or {}).items()):
            return None
        for channel, version in checkpoint["channel_versions"].items():
            if (stored := document(world, _value_name(channel, version))) is not None:
                checkpoint["channel_values"][channel] = self._unpack(stored.value)
        rows = (document(world, node.metadata["name"]) for node in each_document(world, {"part": "write", "id": id}))
        writes = [
            (task, channel, self._unpack(value))
            for _, task, _, channel, value in sorted(row.value for row in rows if row)
        ]
        path, parent = as_path(world.path), found.value["parent"]
        return CheckpointTuple(_config(path, id), checkpoint, metadata, parent and _config(path, parent), writes)

    def _needed(self, world: World) -> set[str]:
        id, needed, deltas = _latest(world), set[str](), None
        while id is not None and (found := self._load(world, id)) is not None:
            needed.add(id)
            deltas = set(found.metadata.get("counters_since_delta_snapshot") or ()) if deltas is None else deltas
            deltas -= found.checkpoint["channel_values"].keys()
            id = get_checkpoint_id(found.parent_config) if deltas and found.parent_config else None
        return needed

    def _keep_only(self, world: World, ids: set[str]) -> None:
        """Erase the other checkpoints, their writes, and the values that only they used."""
        nodes, values = builtins.list(each_document(world, include_superseded=True)), set[str]()
        for found in filter(None, (document(world, f"checkpoint {id}") for id in ids)):
            versions = self._unpack(found.value["checkpoint"])["channel_versions"]
            values.update(_value_name(*each) for each in versions.items())

        def is_kept(node: Node) -> bool:
            return node.metadata.get("id") in ids or node.metadata["name"] in values

        erase(world, [node.id for node in nodes if not is_kept(node)])


def _put(world: World, name: str, value: object, **about: str) -> None:
    world.put(name, value, text=about["part"], metadata=about | {"name": name})


def _value_name(channel: str, version: object) -> str:
    return f"value {version} {channel}"


def _latest(world: World) -> str | None:
    """The greatest id, which is nearly always the last one stored."""
    if (last := next(each_document(world, _CHECKPOINTS, newest_first=True), None)) is None:
        return None
    id = last.metadata["id"]
    later = each_document(world, _CHECKPOINTS | {"id": {"$gte": id[:_ORDERED_CHARACTERS]}})
    return str(max([id, *(node.metadata["id"] for node in later)]))


def _config(path: tuple[str, ...], id: str) -> RunnableConfig:
    thread, namespace = (segment.partition(":")[2] for segment in path[-2:])
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
