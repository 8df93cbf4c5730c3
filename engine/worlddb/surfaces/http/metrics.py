"""The server's figures, for Prometheus, and the log of its calls. No figure names a tenant."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from worlddb import requests
from worlddb.remote.access import Access
from worlddb.remote.gateway import Gateway
from worlddb_ledger import Error

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_STATS = "tx nodes worlds vectors ledger_bytes index_bytes extractions_pending extractions_failed consolidated_tx epoch"

_log = logging.getLogger("worlddb.calls")


class Metrics(Collector):
    def __init__(self, gateway: Gateway, calls_under_way: Callable[[], int]) -> None:
        self._gateway, self._under_way, self._registry = gateway, calls_under_way, CollectorRegistry()
        self._calls = Counter("worlddb_calls", "Calls answered.", ["call", "status"], registry=self._registry)
        self._seconds = Histogram(
            "worlddb_call_seconds", "Their time.", ["call"], registry=self._registry, buckets=_BUCKETS_S
        )
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}
        self._registry.register(self)

    def note(self, name: str, status: int, seconds: float, access: Access | None) -> None:
        if (series := self._series.get((name, status))) is None:
            series = self._series[name, status] = self._calls.labels(name, status), self._seconds.labels(name)
        series[0].inc()
        series[1].observe(seconds)
        if _log.isEnabledFor(logging.INFO):
            fields = {
                "call": name,
                "status": status,
                "ms": round(1000 * seconds, 2),
                "tenant": access and access.tenant,
            }
            _log.info("A call was answered.", extra={"fields": fields})

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        gateway = self._gateway
        yield GaugeMetricFamily("worlddb_calls_under_way", "Calls that run or wait.", self._under_way())
        yield CounterMetricFamily("worlddb_gathered_searches", "Searches that could join a batch.", gateway.searches)
        yield CounterMetricFamily("worlddb_search_batches", "The batches that they made.", gateway.batches)
        # The figures above are most wanted when the store cannot be read.
        with suppress(Error):
            stats = gateway.run(requests.GetStats(), Access())
            figures = {name: getattr(stats, name) for name in _STATS.split()}
            figures["jobs_failing"] = sum(job.error is not None for job in stats.jobs.values())
            if (standby := stats.standby) is not None:
                figures["standby_lag_seconds"] = math.inf if standby.lag_s is None else standby.lag_s
                figures["standby_lag_commits"] = standby.lag_commits
            yield CounterMetricFamily("worlddb_erased", "From stats().", stats.erased)
            yield from (GaugeMetricFamily(f"worlddb_{name}", "From stats().", each) for name, each in figures.items())
