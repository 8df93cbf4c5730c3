"""Creates, lists and changes tenants and their tokens."""

import re

from msgspec.structs import asdict, replace

from worlddb.core.store import Store
from worlddb.inputs.values import as_path, show_path
from worlddb.upkeep.tenants import messages, rows
from worlddb.upkeep.tenants.messages import Limits, Tenant, Token
from worlddb.upkeep.tenants.metering import measure
from worlddb.upkeep.tenants.rows import TenantRow, TokenRow
from worlddb_ledger import Draft, Moment, NotFound, Reader, Rejected, sharing_gil

_ID_BYTES = 8


def create_tenant(store: Store, request: messages.CreateTenant) -> Tenant:
    def build(draft: Draft) -> TenantRow:
        if rows.find_tenant(draft, request.tenant) is not None:
            _standing(draft, request.tenant)
            raise Rejected(f"There is a tenant {request.tenant!r} already. Choose another name, or delete that one.")
        return rows.put_tenant(draft, rows.new_tenant(store, request.tenant, request.limits))

    return _tenant(store, rows.change(store, build))


def limit_tenant(store: Store, request: messages.LimitTenant) -> Tenant:
    def build(draft: Draft) -> TenantRow:
        row = _standing(draft, request.tenant)
        given = {name: value for name, value in asdict(request.limits).items() if value is not None}
        limits = replace(Limits() if request.is_afresh else row.limits, **given)
        return rows.put_tenant(draft, replace(row, limits=limits))

    return _tenant(store, rows.change(store, build))


def suspend_tenant(store: Store, request: messages.SuspendTenant) -> Tenant:
    def build(draft: Draft) -> TenantRow:
        state = "suspended" if request.is_suspended else "active"
        return rows.put_tenant(draft, replace(_standing(draft, request.tenant), state=state))

    return _tenant(store, rows.change(store, build))


def get_tenant(store: Store, request: messages.GetTenant) -> Tenant:
    store.tip()
    name = "/".join(request.world)
    if len(request.world) != 1 or (row := rows.find_tenant(store.ledger, name)) is None:
        raise no_tenant(name)
    return _tenant(store, row)


def list_tenants(store: Store, request: messages.ListTenants) -> list[Tenant]:
    store.tip()
    return [_tenant(store, row) for row in sharing_gil(sorted(rows.tenants(store.ledger), key=lambda row: row.name))]


def create_token(store: Store, request: messages.CreateToken) -> Token:
    secret, now = rows.new_secret(), store.ledger.clock_us()
    world = () if request.tenant is None else as_path((request.tenant, *request.inside))
    expires_us = None if request.max_age_us is None else now + request.max_age_us
    row = TokenRow(request.name, world, request.can_write, now, expires_us)

    def build(draft: Draft) -> None:
        if request.tenant is not None:
            _standing(draft, request.tenant)
        rows.put(draft, rows.TOKEN + rows.digest(secret), row)
        rows.put(draft, rows.GUARDED, True)

    rows.change(store, build)
    return replace(_token(rows.digest(secret), row), secret=secret)


def list_tokens(store: Store, request: messages.ListTokens) -> list[Token]:
    store.tip()
    if request.tenant is not None and rows.find_tenant(store.ledger, request.tenant) is None:
        raise no_tenant(request.tenant)
    found = sorted(rows.tokens(store.ledger).items(), key=lambda each: (each[1].world, each[1].created_us))
    return [_token(*each) for each in found if request.tenant is None or each[1].world[:1] == (request.tenant,)]


def revoke_token(store: Store, request: messages.RevokeToken) -> Token:
    def build(draft: Draft) -> Token:
        is_id = re.fullmatch(f"[0-9a-fA-F]{{{2 * _ID_BYTES}}}", given := request.token_id.strip())
        for hashed, row in rows.tokens(draft, bytes.fromhex(given)).items() if is_id else ():
            rows.revoke(draft, hashed, row)
            return _token(hashed, row)
        # What was given may be a secret, so it is not repeated.
        raise NotFound("No token has that id. Take the id from the list of tokens: it is not the secret.")

    return rows.change(store, build)


def no_tenant(name: str) -> NotFound:
    return NotFound(f"There is no tenant {name!r}. Check the name against the list of tenants, or create it.")


def _standing(reader: Reader, name: str) -> TenantRow:
    if (row := rows.find_tenant(reader, name)) is None:
        raise no_tenant(name)
    if row.state == "deleting":
        raise Rejected(f"The tenant {name!r} is being deleted. Wait for that, or delete it again to finish.")
    return row


def _tenant(store: Store, row: TenantRow) -> Tenant:
    meter, created_at = measure(store, row.name), Moment(row.created_us).to_datetime()
    limits = row.limits.rate, row.limits.calls, row.limits.max_bytes
    return Tenant(row.name, row.state, created_at, *limits, meter.memories, meter.total)


def _token(hashed: bytes, row: TokenRow) -> Token:
    created_at = Moment(row.created_us).to_datetime()
    expires_at = None if row.expires_us is None else Moment(row.expires_us).to_datetime()
    world = show_path(row.world)
    return Token(hashed[:_ID_BYTES].hex(), row.name, world, row.can_write, created_at, expires_at, row.from_file)
