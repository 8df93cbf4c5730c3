"""Runs the workers as actors of a Ray cluster. Ray may write what it carries to disk, so that is encrypted.

Workers read sealed segments from the store's folder. If one cannot see it at the same path, the rest of the run sends
the rows.
"""

import logging
import os
import pickle
import queue
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from worlddb.jobs.consolidation.workers import Models, Worker
from worlddb.requests import Cluster
from worlddb_ledger import InvalidInput, Unavailable

T = TypeVar("T")

# One to work on, and one that waits so that the worker is never idle.
_JOBS_PER_WORKER = 2
_RETRIES = 3
_START_S = 300
_WORKERS_MAX = 64
_NONCE_BYTES = 12


@contextmanager
def ray_workers(cluster: Cluster, models: Models) -> Iterator["RayWorkers"]:
    """Joins the cluster, unless this process has joined one already. It never starts one."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray

        cipher = _Cipher(key := os.urandom(32))
    except ImportError:
        raise Unavailable("A cluster needs Ray. Install the extra with pip install 'worlddb[ray]'.") from None
    with ExitStack() as resources:
        if not ray.is_initialized():
            try:
                ray.init(cluster.address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise Unavailable(
                    f"No Ray cluster answers at {cluster.address} ({error}). Check ray status."
                ) from error
            resources.callback(ray.shutdown)
        has = ray.cluster_resources()
        room = int(min(has.get("CPU", 0), has.get("GPU", 0) / cluster.gpus if cluster.gpus else _WORKERS_MAX))
        if not room:
            raise Unavailable(
                f"The Ray cluster has no room for a worker with 1 CPU and {cluster.gpus:g} GPUs. Add a node."
            )
        remote: Any = ray.remote(num_cpus=1, num_gpus=cluster.gpus, max_restarts=-1, max_task_retries=_RETRIES)(_Actor)
        try:
            actors = [remote.remote(key, models) for _ in range(cluster.workers or min(room, _WORKERS_MAX))]
        except TypeError as error:
            raise InvalidInput(f"A model cannot go to the workers: {error}. Name it, or make it picklable.") from None
        for actor in actors:
            resources.callback(ray.kill, actor)
        yield RayWorkers(models, actors, cipher)


class _Cipher:
    """Its key lasts for one run, and is too small for Ray to spill."""

    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from ray import cloudpickle

        self._aes, self._dumps = AESGCM(key), cloudpickle.dumps

    def wrap(self, value: object) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, self._dumps(value), None)

    def unwrap(self, data: bytes) -> Any:
        return pickle.loads(self._aes.decrypt(data[:_NONCE_BYTES], memoryview(data)[_NONCE_BYTES:], None))


class _Actor:
    def __init__(self, key: bytes, models: Models) -> None:
        self._cipher, self._worker = _Cipher(key), Worker(models)
        # Ray keeps what a worker prints in files, which no erasure reaches.
        with Path(os.devnull).open("wb") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)

    def do(self, task: str, wrapped: bytes) -> bytes:
        outcome = self._worker.do(task, self._cipher.unwrap(wrapped))
        try:
            return self._cipher.wrap(outcome)
        except Exception as error:
            return self._cipher.wrap(InvalidInput(f"What a model gave cannot leave its worker: {error}."))


class RayWorkers:
    """Threads may share it. However many do, each worker has two jobs at most."""

    are_remote = True

    def __init__(self, models: Models, actors: list[Any], cipher: _Cipher) -> None:
        self.models, self.lanes, self._cipher = models, _JOBS_PER_WORKER * len(actors), cipher
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A worker gets no job until it has started, since a busy cluster may never find it room.
        ready = [actor.do.remote("embed", cipher.wrap([])).future() for actor in actors]
        for actor, started in zip(actors * _JOBS_PER_WORKER, ready * _JOBS_PER_WORKER, strict=True):
            started.add_done_callback(lambda _, actor=actor: self._free.put(actor))
        try:
            self._free.put(self._free.get(timeout=_START_S))
        except queue.Empty:
            raise Unavailable(f"No Ray worker started within {_START_S} s. Check ray status for room.") from None

    def map(self, task: str, jobs: Iterable[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        sent: deque[tuple[T, Future[Any]]] = deque()
        for label, argument in jobs:
            wrapped, actor = self._cipher.wrap(argument), self._free.get()
            future = actor.do.remote(task, wrapped).future()
            future.add_done_callback(lambda _, actor=actor: self._free.put(actor))
            sent.append((label, future))
            while sent and (len(sent) >= self.lanes or sent[0][1].done()):
                yield self._outcome(*sent.popleft())
        while sent:
            yield self._outcome(*sent.popleft())

    def _outcome(self, label: T, future: Future[bytes]) -> tuple[T, Any]:
        if (error := future.exception()) is not None:
            return label, Unavailable(f"A Ray worker failed: {str(error)[-500:]} Check that each node has worlddb.")
        try:
            return label, self._cipher.unwrap(future.result())
        except Exception as unread:
            return label, InvalidInput(f"What a model gave on its worker cannot be read here: {unread!r}.")
