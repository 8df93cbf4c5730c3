"""The ledger's settings that hold tenants and tokens. Keys hold only hashes, since RocksDB copies keys to its logs."""

import secrets
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import TypeVar

import msgspec
from msgspec import Struct

from worlddb.core.store import Store
from worlddb.upkeep.standby.messages import SERVER_STAMP
from worlddb.upkeep.tenants.messages import Limits, State
from worlddb_ledger import Draft, Reader, Setting, decode, encode

T = TypeVar("T")

# By the hash of the name: a tenant, and when one of that name was last deleted.
TENANT, DELETED = Setting.SERVER + b"tenant ", Setting.SERVER + b"deleted "
# By the hash of the secret: a token, and the mark of a revoked one that a file may still list.
TOKEN, REVOKED = Setting.SERVER + b"token ", Setting.SERVER + b"revoked "
# With either, a server needs tokens. The first stays once one has been created, and the second holds the epoch in
# which a file of tokens was last read.
GUARDED, FILE = Setting.SERVER + b"guarded", Setting.SERVER + b"file"


class TenantRow(Struct, frozen=True, array_like=True):
    name: str
    # Tells it from an earlier tenant of that name.
    nonce: bytes
    created_us: int
    state: State = "active"
    limits: Limits = Limits()


class TokenRow(Struct, frozen=True, array_like=True):
    name: str
    world: tuple[str, ...]
    can_write: bool
    created_us: int
    expires_us: int | None = None
    from_file: bool = False


TENANT_ROW, TOKEN_ROW = msgspec.msgpack.Decoder(TenantRow), msgspec.msgpack.Decoder(TokenRow)


def digest(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()


def new_secret() -> str:
    return "wdb_" + secrets.token_urlsafe(32)


def new_tenant(store: Store, name: str, limits: Limits = Limits()) -> TenantRow:  # noqa: B008 (frozen)
    return TenantRow(name, secrets.token_bytes(16), store.ledger.clock_us(), limits=limits)


def get(reader: Reader, key: bytes) -> bytes | None:
    return reader.setting(key)


def find_tenant(reader: Reader, name: str) -> TenantRow | None:
    return None if (row := get(reader, TENANT + digest(name))) is None else decode(row, TENANT_ROW)


def tenants(reader: Reader) -> Iterator[TenantRow]:
    return (decode(row, TENANT_ROW) for _, row in reader.settings_under(TENANT))


def tokens(reader: Reader, start: bytes = b"") -> dict[bytes, TokenRow]:
    """By their hashes."""
    rows = reader.settings_under(TOKEN + start)
    return {start + rest: decode(row, TOKEN_ROW) for rest, row in rows}


def put(draft: Draft, key: bytes, value: object) -> None:
    """None deletes the row. The new stamp is what sends the change to a standby."""
    draft.changed_settings.update(
        {key: None if value is None else encode(value), SERVER_STAMP: secrets.token_bytes(16)}
    )


def put_tenant(draft: Draft, row: TenantRow) -> TenantRow:
    put(draft, TENANT + digest(row.name), row)
    return row


def revoke(draft: Draft, hashed: bytes, row: TokenRow) -> None:
    put(draft, TOKEN + hashed, None)
    if row.from_file:
        put(draft, REVOKED + hashed, True)


def change(store: Store, build: Callable[[Draft], T]) -> T:
    store.check_writable()
    return store.ledger.maintain(build)
