"""The standby's side: stores what its primary has sent, and becomes the owner when it is promoted."""

import secrets
from collections.abc import Iterable
from functools import partial

from pyroaring import BitMap

from worlddb.core.following import Following
from worlddb.core.store import Store
from worlddb.upkeep.standby.messages import Epoch, Parcel, Promote, other_settings, read_epochs, server_settings
from worlddb_ledger import (
    Cause,
    Draft,
    EraseEntry,
    InvalidInput,
    Ledger,
    Rejected,
    Setting,
    Settings,
    Shipped,
    check_continues,
    encode,
    replay,
    sharing_gil,
)


def mark_as_standby(ledger: Ledger) -> None:
    ledger.maintain(partial(_await, BitMap()))


def set_server_rows(ledger: Ledger, rows: Settings) -> None:
    ledger.maintain(partial(_set, dict.fromkeys(server_settings(ledger)) | rows))


def early_stubs(store: Store, parcel: Parcel) -> BitMap:
    """The nodes that come erased. Until the commit that erased one has come too, the store cannot be read."""
    nodes = (each for shipped in parcel.commits for each in shipped.nodes)
    return BitMap(number for number, each in enumerate(nodes, store.ledger.last_tip().node_count) if each.body is None)


def apply_parcel(store: Store, following: Following, parcel: Parcel, stubs: BitMap) -> None:
    ledger = store.ledger
    check_continues(ledger, parcel.commits, parcel.root)
    first: Settings = {key: row for key, row in parcel.records.items() if row != ledger.setting(key)}
    if first:
        ledger.maintain(partial(_set, first))
    if stubs:
        following.awaited |= stubs
        ledger.maintain(partial(_await, following.awaited), sync=False)
    for shipped in sharing_gil(parcel.commits):
        replay(ledger, shipped)
    changes = parcel.changes
    if parcel.settings is not None:
        changes = dict.fromkeys(key for key, _ in other_settings(ledger)) | parcel.settings | changes
    if changes:
        ledger.maintain(partial(_set, changes), sync=not parcel.commits)
    if following.awaited:
        following.awaited -= _erased_by(parcel.commits)
        ledger.maintain(partial(_await, following.awaited), sync=False)
    store.commit(lambda _: None)


def settle_awaited(store: Store, following: Following) -> None:
    """After a crash or a failed write, some of those nodes may never have come, and some erasures may have."""
    store.commit(lambda _: None)
    view = store.view()
    awaited = (following.awaited & BitMap(range(view.tip.node_count))) - view.erased()
    # After a failover, the number of one that never came may be another node's.
    if awaited != following.awaited:
        store.ledger.maintain(partial(_await, awaited))
        following.awaited = awaited


def promote(store: Store, request: Promote) -> int:
    """Return the new epoch's number."""
    if (following := store.following) is None:
        raise InvalidInput("This store is no standby, so it is its own owner already. Serve it without --follow.")
    if store.ledger.read_only:
        store.check_writable()
    if not store.shown.tx and following.level_at is None:
        raise Rejected("This standby is empty, and may not have made its first copy. Let it, or restore a backup.")
    settle_awaited(store, following)
    epochs = [*read_epochs(store.ledger), Epoch(secrets.token_hex(8), store.shown.tx)]
    rows: Settings = {Setting.EPOCHS: encode(epochs), Setting.STANDBY: None}

    def build(draft: Draft) -> None:
        # The primary had erased these, and its commits that did so are lost.
        for number in following.awaited:
            draft.erase(number, Cause.ASKED)
        _set(rows, draft)

    if following.awaited:
        store.commit(build)
    else:
        store.ledger.maintain(partial(_set, rows))
    store.following = None
    return len(epochs) + 1


def _erased_by(commits: Iterable[Shipped]) -> BitMap:
    entries = (entry for each in commits for entry in each.commit.decode_entries())
    return BitMap(entry.node for entry in entries if isinstance(entry, EraseEntry))


def _await(nodes: BitMap, draft: Draft) -> None:
    _set({Setting.STANDBY: nodes.serialize()}, draft)


def _set(rows: Settings, draft: Draft) -> None:
    draft.changed_settings.update(rows)
