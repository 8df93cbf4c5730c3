"""The calls about tenants and tokens, and their replies."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from worlddb import limits
from worlddb.inputs.values import as_count, as_name, as_path
from worlddb.requests import Path, Request
from worlddb_ledger import DAY_US, InvalidInput

State = Literal["active", "suspended", "deleting"]


class Tenant(Struct, frozen=True):
    """A world directly inside the root, with its limits and its usage. The calls are those since the server started."""

    name: str
    state: State
    created_at: datetime
    calls_per_second: int
    concurrent_calls: int
    max_bytes: int | None
    memories: int
    stored_bytes: int
    calls: int = 0
    refusals: int = 0


class Token(Struct, frozen=True):
    """Only `create_token` gives the `secret`, which is what a client sends."""

    id: str
    name: str
    world: str | tuple[str, ...]
    write: bool
    created_at: datetime
    expires_at: datetime | None
    from_file: bool
    secret: str | None = None


class Limits(Struct, frozen=True):
    """None is the default."""

    calls_per_second: int | None = None
    concurrent_calls: int | None = None
    max_bytes: int | None = None

    @property
    def rate(self) -> int:
        return self.calls_per_second or limits.TENANT_CALLS_PER_SECOND

    @property
    def calls(self) -> int:
        return self.concurrent_calls or limits.TENANT_CALLS


class CreateTenant(Request, frozen=True):
    tenant: str
    limits: Limits


class LimitTenant(Request, frozen=True):
    tenant: str
    limits: Limits
    is_afresh: bool


class SuspendTenant(Request, frozen=True):
    tenant: str
    is_suspended: bool


class DeleteTenant(Request, frozen=True):
    tenant: str


class GetTenant(Request, frozen=True):
    """It names the tenant's world, so that the tenant's own token may send it."""

    world: Path


class ListTenants(Request, frozen=True):
    pass


class CreateToken(Request, frozen=True):
    """With no tenant it reaches the whole store."""

    name: str
    tenant: str | None
    inside: tuple[str, ...]
    can_write: bool
    max_age_us: int | None


class ListTokens(Request, frozen=True):
    tenant: str | None


class RevokeToken(Request, frozen=True):
    token_id: str


# After these a server reads its tenants again.
CHANGES = (CreateTenant, LimitTenant, SuspendTenant, DeleteTenant, CreateToken, RevokeToken)
REQUESTS = (*CHANGES, GetTenant, ListTenants, ListTokens)


def as_tenant(value: object, what: str = "The tenant's name") -> str:
    if "/" in (name := as_name(value, what)):
        raise InvalidInput(f"{what} is {name!r}. A tenant is a world directly inside the root: leave out the slash.")
    return name


def as_limits(calls_per_second: object, concurrent_calls: object, max_bytes: object) -> Limits:
    return Limits(
        None if calls_per_second is None else as_count(calls_per_second, "calls_per_second", 10**9),
        None if concurrent_calls is None else as_count(concurrent_calls, "concurrent_calls", limits.SERVER_CALLS),
        None if max_bytes is None else as_count(max_bytes, "max_bytes", 2**62, least=0),
    )


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "tenant": as_name,
    "token_id": as_name,
    "limits": lambda given, _: as_limits(given.calls_per_second, given.concurrent_calls, given.max_bytes),
    "inside": lambda path, _: as_path(path),
    "max_age_us": partial(as_count, limit=limits.TOKEN_DAYS * DAY_US),
    **dict.fromkeys(("is_suspended", "can_write", *Limits.__struct_fields__), lambda value, _: value),
}
