"""The server's figures, for Prometheus. None names a tenant."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from worlddb import requests
from worlddb.remote.access import Access
from worlddb.remote.gateway import Gateway

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_STATS = "tx nodes worlds vectors ledger_bytes index_bytes extractions_pending extractions_failed consolidated_tx"


class Metrics:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._registry = gateway, CollectorRegistry()
        self._calls = Counter("worlddb_calls", "Calls answered.", ["call", "status"], registry=self._registry)
        self._seconds = Histogram(
            "worlddb_call_seconds", "Their time.", ["call"], registry=self._registry, buckets=_BUCKETS_S
        )
        self._waiting = self._gauge("calls_under_way", "Calls that run or wait.")
        self._stats = {name: self._gauge(name, f"stats().{name}") for name in _STATS.split()}
        self._gauge("gathered_searches", "Searches that could join a batch.").set_function(lambda: gateway.searches)
        self._gauge("search_batches", "The batches that they made.").set_function(lambda: gateway.batches)

    def note(self, call: str, status: int, seconds: float, waiting: int) -> None:
        self._calls.labels(call, status).inc()
        self._seconds.labels(call).observe(seconds)
        self._waiting.set(waiting)

    def text(self) -> bytes:
        stats = self._gateway.run(requests.GetStats(), Access())
        for name, gauge in self._stats.items():
            gauge.set(getattr(stats, name))
        return generate_latest(self._registry)

    def _gauge(self, name: str, about: str) -> Gauge:
        return Gauge(f"worlddb_{name}", about, registry=self._registry)
