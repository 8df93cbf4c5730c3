"""The primary's side: checks that a standby's history is its own, and sends the commits that follow."""

from itertools import takewhile

import msgspec

from worlddb.core.store import Store
from worlddb.upkeep.standby.messages import (
    ASKED,
    NOT_JOURNALED,
    RECORDS,
    SERVER_STAMP,
    GetParcel,
    Parcel,
    Position,
    other_settings,
    server_settings,
)
from worlddb_ledger import (
    Bookmark,
    InvalidInput,
    Rejected,
    Settings,
    Shipped,
    Unavailable,
    encode,
    read_generation,
    served_spaces,
    sharing_gil,
    ship,
)

# A parcel ends with the commit that reaches one of these.
_COMMITS_MAX, _BYTES_MAX = 1024, 8 << 20
_AFRESH = "Move its folder away, export from it what you need, and follow into an empty one."


def send_parcel(store: Store, request: GetParcel) -> bytes:
    try:
        asked = ASKED.decode(request.asked)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"The standby's call cannot be read ({error}). Use the same WorldDB at both ends.") from None
    ledger, theirs = store.ledger, asked.position
    if ledger.read_only:
        raise InvalidInput("A store that is open with read_only=True cannot be followed. Follow its owner.")
    end, batches = ledger.read_journal(asked.bookmark)
    is_near = store.shown.tx - theirs.tx < _COMMITS_MAX // 2
    settings: Settings | None = dict(other_settings(ledger)) if batches is None and is_near else None
    # After the settings, so that they tell of no commit which the standby lacks.
    last_tx = store.commit(lambda _: None)[1].tx
    ours, horizon_tx = Position.of(ledger, last_tx), ledger.horizon().tx
    _check_history(store, ours, theirs, horizon_tx)
    is_alike = (ours.generation, ours.numberings) == (theirs.generation, theirs.numberings)
    if theirs.tx < horizon_tx or not is_alike or (not theirs.tx and last_tx):
        return encode(Parcel(last_tx, horizon_tx, needs_copy=True, server=_server_rows(store, theirs)))

    records = {name: ledger.setting(name) for name in RECORDS}
    commits = _commits(store, theirs.tx, last_tx)
    if ledger.horizon().tx > theirs.tx or read_generation(ledger) != ours.generation:
        raise Unavailable("The primary was pruned or embedded again while it was read. Try again.")
    reached, changes, bookmark = theirs.tx + len(commits), Settings(), asked.bookmark
    for _, batch in takewhile(lambda each: each[0] <= reached, batches or ()):
        changes.update(row for row in batch.items() if not row[0].startswith(NOT_JOURNALED))
        bookmark = Bookmark(end.journal, bookmark.batches + 1)
    if settings is not None:
        settings, bookmark = (settings, end) if reached == last_tx else (None, bookmark)
    server = _server_rows(store, theirs)
    root = ledger.root(reached)
    return encode(Parcel(last_tx, horizon_tx, False, commits, root, records, server, settings, changes, bookmark))


def _server_rows(store: Store, theirs: Position) -> Settings | None:
    is_same = theirs.server_stamp == store.ledger.setting(SERVER_STAMP)
    return None if is_same else server_settings(store.ledger)


def _commits(store: Store, after: int, until: int) -> list[Shipped]:
    commits, size, spaces = list[Shipped](), 0, [each.number for each in served_spaces(store.ledger)]
    for tx in sharing_gil(range(after + 1, min(until, after + _COMMITS_MAX) + 1)):
        commits.append(ship(store.ledger, tx, spaces))
        if (size := size + commits[-1].size) >= _BYTES_MAX:
            break
    return commits


def _check_history(store: Store, ours: Position, theirs: Position, horizon_tx: int) -> None:
    if theirs.tx and theirs.origin != ours.origin:
        raise Rejected("The standby is a copy of another store. Check the address, or follow into an empty folder.")
    if theirs.epochs != ours.epochs[: len(theirs.epochs)]:
        raise Rejected(
            f"The standby is in an epoch, number {len(theirs.epochs) + 1}, that this primary never entered, so this "
            "one has been replaced. Follow the store that was promoted."
        )
    parted_at = min((each.after_tx for each in ours.epochs[len(theirs.epochs) :]), default=theirs.tx)
    if theirs.tx > parted_at:
        raise Rejected(f"The standby has commits after {parted_at}, when this primary was promoted. {_AFRESH}")
    if theirs.tx > ours.tx or (theirs.tx >= horizon_tx and theirs.root != store.ledger.root(theirs.tx)):
        raise Rejected(f"The standby's history, of {theirs.tx} commits, differs from the primary's. {_AFRESH}")
