"""Runs the workers as actors of a Ray cluster. Jobs and results travel through Ray, so no disk is shared."""

import logging
import os
import queue
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from worlddb.jobs.consolidation.workers import Models, Worker
from worlddb.requests import Cluster
from worlddb_ledger import InvalidInput, Unavailable

T = TypeVar("T")

# One to work on, and one that waits so that the worker is never idle.
_JOBS_A_WORKER = 2
_RETRIES = 3
_START_S = 300
_WORKERS_MAX = 64


@contextmanager
def ray_workers(cluster: Cluster, models: Models) -> Iterator["RayWorkers"]:
    """Joins the cluster, unless this process has joined one already. It never starts one."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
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
        remote: Any = ray.remote(num_cpus=1, num_gpus=cluster.gpus, max_restarts=-1, max_task_retries=_RETRIES)(Worker)
        try:
            actors = [remote.remote(models) for _ in range(cluster.workers or min(room, _WORKERS_MAX))]
        except TypeError as error:
            raise InvalidInput(f"A model cannot go to the workers: {error}. Name it, or make it picklable.") from None
        for actor in actors:
            resources.callback(ray.kill, actor)
        yield RayWorkers(models, actors)


class RayWorkers:
    """Threads may share it. However many do, each worker has two jobs at most."""

    def __init__(self, models: Models, actors: list[Any]) -> None:
        self.models, self.lanes = models, _JOBS_A_WORKER * len(actors)
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A worker gets no job until it has started, since a busy cluster may never find it room.
        ready = [actor.do.remote("embed", []).future() for actor in actors]
        for actor, started in zip(actors * _JOBS_A_WORKER, ready * _JOBS_A_WORKER, strict=True):
            started.add_done_callback(lambda _, actor=actor: self._free.put(actor))
        try:
            self._free.put(self._free.get(timeout=_START_S))
        except queue.Empty:
            raise Unavailable(f"No Ray worker started within {_START_S} s. Check ray status for room.") from None

    def map(self, task: str, jobs: Iterable[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        sent: deque[tuple[T, Future[Any]]] = deque()
        for label, argument in jobs:
            actor = self._free.get()
            future = actor.do.remote(task, argument).future()
            future.add_done_callback(lambda _, actor=actor: self._free.put(actor))
            sent.append((label, future))
            while sent and (len(sent) >= self.lanes or sent[0][1].done()):
                yield _outcome(*sent.popleft())
        while sent:
            yield _outcome(*sent.popleft())


def _outcome(label: T, future: Future[Any]) -> tuple[T, Any]:
    if (error := future.exception()) is not None:
        return label, Unavailable(f"A Ray worker failed: {str(error)[-500:]} Check that each node has worlddb.")
    return label, future.result()
