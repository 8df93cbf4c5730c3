"""The rule for how long the log is kept, and the job that prunes it."""

from bisect import bisect_right
from functools import partial

from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.jobs.scheduler import Steps, Wait, Work
from worlddb.requests import RetainLog
from worlddb.write.stand_ins import forget_stand_ins
from worlddb_ledger import Draft, Setting, pack, prune_step, unpack

# Also before the first run, which leaves time to set the clock or to change the rule.
_EVERY_S = 60.0


def retain_log(store: Store, request: RetainLog) -> None:
    store.check_writable()
    rule = b"" if request.max_age_us is None else pack(request.max_age_us)
    store.ledger.maintain(lambda draft: draft.set_setting(Setting.RETAIN_LOG, rule))
    store.prunes = bool(rule)
    store.jobs.notice_change()


def prune_regularly(store: Store) -> Steps:
    store.prunes = bool(store.ledger.setting(Setting.RETAIN_LOG))
    while True:
        if not store.prunes:
            yield Wait("a rule for the log", until=lambda: store.prunes)
        yield Wait("its next run", _EVERY_S)
        store.holds.save()
        # A standby goes by its primary's horizon, and not by a clock.
        if store.following is not None or store.holds.reason() is None:
            for step in _pruning(store):
                store.holds.await_turn(store.jobs.closing)
                yield step


def prune(store: Store) -> None:
    for _ in _pruning(store):
        pass


def _pruning(store: Store) -> Steps:
    ledger, now = store.ledger, store.ledger.clock_us()
    while ledger.horizon().tx < (until := _last_due(store, now)):
        yield Work("pruning the log")
        # No saved view may be from before the horizon, since it could not be told of the erasures that it missed.
        if store.index.saved_tx < until:
            store.view()
            store.index.save()
        with store.purging, store.hashing:
            if ledger.horizon().tx < until:
                prune_step(ledger, until, partial(_forget, store))


def _forget(store: Store, draft: Draft, nodes: BitMap) -> None:
    store.uses.forget(draft, nodes)
    forget_stand_ins(store.ledger, store.worlds, draft, nodes)


def _last_due(store: Store, now_us: int) -> int:
    """Only what has been purged can be forgotten, so the horizon stops short of an erasure that awaits that."""
    ledger = store.ledger
    if store.following is not None:
        last = store.following.horizon_tx
    else:
        last = (
            ledger.tip_at(now_us - unpack(rule), store.shown.tx).tx
            if (rule := ledger.setting(Setting.RETAIN_LOG))
            else 0
        )
    horizon, purged = ledger.horizon().tx, ledger.purged()
    old = range(horizon + 1, last + 1)
    return horizon + bisect_right(old, purged, key=lambda tx: ledger.tip(tx).erased)
