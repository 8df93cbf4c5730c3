"""The jobs that erase by the clock: retention, and LangGraph's TTLs."""

import logging
import time
from collections.abc import Callable
from functools import partial

from worlddb.core.store import Store
from worlddb.jobs.retention.rules import rule_nodes
from worlddb.jobs.retention.run import expire
from worlddb.jobs.scheduler import Steps, Stopped, Wait, Work
from worlddb.jobs.ttl import has_ttls, sweep_ttls
from worlddb_ledger import Draft

_log = logging.getLogger("worlddb")

# Also before the first run, which leaves time to set the clock or to change a rule.
_EVERY_S = 60.0
# So a store spends at most a quarter of its time on this, and a backlog still shrinks.
_REST_PER_SECOND_WORKED = 3

_Erase = Callable[[Store, Callable[[Callable[[Draft], int]], int]], int]


def apply_retention(store: Store) -> Steps:
    return _regularly(store, "a retention rule", _has_rules, expire)


def apply_ttls(store: Store) -> Steps:
    return _regularly(store, "an item with a TTL", has_ttls, sweep_ttls)


def expire_now(store: Store) -> None:
    """For a caller, who thereby vouches for the clock."""
    store.holds.release()
    for erase in (expire, sweep_ttls):
        erase(store, lambda build: store.commit(build)[0])


def _regularly(store: Store, subject: str, has_subject: Callable[[Store], bool], erase: _Erase) -> Steps:
    pause_s, reported = _EVERY_S, None
    while True:
        yield Wait("optimize" if reported else "its next run", pause_s)
        tx, pause_s = store.shown.tx, _EVERY_S
        if not has_subject(store):
            yield Wait(subject, until=partial(store.has_passed, tx))
            continue
        store.holds.save()
        if (reason := store.holds.reason()) is None:
            yield Work("erasing what has expired")
            began = time.monotonic()
            erase(store, partial(_commit_unless_held, store))
            pause_s = max(_EVERY_S, _REST_PER_SECOND_WORKED * (time.monotonic() - began))
        elif reason != reported:
            _log.warning(reason)
        reported = reason


def _commit_unless_held(store: Store, build: Callable[[Draft], int]) -> int:
    """The clock may have jumped between the check and the run's own reading of it."""
    store.holds.await_turn(store.jobs.closing)
    if store.jobs.closing.is_set():
        raise Stopped
    return 0 if store.holds.reason() else store.commit(build)[0]


def _has_rules(store: Store) -> bool:
    return bool(rule_nodes(store.view()))
