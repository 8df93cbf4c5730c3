"""Keeps the tokens of a server's file in the ledger too, where they can be listed and revoked, and reach a standby.

A standby uses its own file only while the primary needs no tokens, and after promotion, when it replaces the primary's.
"""

import logging
from collections.abc import Mapping

import msgspec

from worlddb.core.store import Store
from worlddb.upkeep.standby.messages import read_epochs
from worlddb.upkeep.tenants import rows
from worlddb.upkeep.tenants.rows import TokenRow
from worlddb_ledger import Draft, decode, encode

_log = logging.getLogger("worlddb")
# By their hashes.
Listed = Mapping[bytes, TokenRow]

_TIME = msgspec.msgpack.Decoder(int)


def mirror(store: Store, listed: Listed | None) -> None:
    """With None the server has no file. It then keeps only such tokens as it took over when it was promoted."""
    epoch = len(read_epochs(store.ledger))
    if listed is None and rows.get(store.ledger, rows.FILE) != encode(epoch):
        return

    def build(draft: Draft) -> None:
        stored = rows.tokens(draft)
        for hashed, row in stored.items():
            if row.from_file and row != (listed or {}).get(hashed):
                rows.put(draft, rows.TOKEN + hashed, None)
        for hashed, row in (listed or {}).items():
            is_new = hashed not in stored or (stored[hashed].from_file and stored[hashed] != row)
            if is_new and _may_enter(draft, hashed, row):
                rows.put(draft, rows.TOKEN + hashed, row)
                if row.world and rows.find_tenant(draft, row.world[0]) is None:
                    rows.put_tenant(draft, rows.new_tenant(store, row.world[0]))
        if listed is None or rows.get(draft, rows.FILE) != encode(epoch):
            rows.put(draft, rows.FILE, None if listed is None else epoch)

    rows.change(store, build)


def _may_enter(draft: Draft, hashed: bytes, row: TokenRow) -> bool:
    """A line that is older than its tenant's deletion is void, even if the store had not seen it by then."""
    if rows.get(draft, rows.REVOKED + hashed) is not None:
        return False
    if not row.world or (deleted := rows.get(draft, rows.DELETED + rows.digest(row.world[0]))) is None:
        return True
    tenant = rows.find_tenant(draft, row.world[0])
    if row.created_us > decode(deleted, _TIME) and (tenant is None or tenant.state != "deleting"):
        return True
    # The name of a deleted tenant is not logged.
    _log.warning(
        "The token whose sha256 begins %s does not work: its tenant was deleted, and its line in the file of tokens "
        "has no created_at after the deletion ended. Delete the line, and make a new one with worlddb token.",
        hashed.hex()[:16],
    )
    return False
