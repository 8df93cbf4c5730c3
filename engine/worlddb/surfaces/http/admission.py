"""Who may call the server, and how much: a request's origin, its token, and its tenant's limits."""

import asyncio
import ipaddress
import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

from worlddb import limits
from worlddb.remote.access import Access, Forbidden
from worlddb.remote.accounts import Account
from worlddb.remote.tenancy import Table, Tenancy
from worlddb.surfaces.http.tokens import TokensFile
from worlddb_ledger import Error, Unavailable

_log = logging.getLogger("worlddb")

# With their names in lower case.
Headers = Mapping[bytes, bytes]

_ANYONE, _OPEN = Access(), Table({}, False)
# A tenant that has been quiet may make this many seconds' calls at once.
_BURST_S = 1.0
_PROMOTION_POLL_S = 1.0


class Refused(Exception):
    def __init__(self, status: int, error: Error, retry_after_s: int | None = None) -> None:
        self.status, self.error, self.retry_after_s = status, error, retry_after_s


class _Unknown(Refused):
    pass


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Admission:
    """The event loop calls it for each request, so it takes no lock and reads no file."""

    def __init__(
        self, tenancy: Tenancy | None = None, file: TokensFile | None = None, *, always_asks: bool = False
    ) -> None:
        """One that `always_asks` wants a token even while the store has none."""
        self._tenancy, self._file, self._always_asks = tenancy, file, always_asks
        self._closing = threading.Event()
        self._reload: asyncio.Future[None] | None = None
        if tenancy is not None:
            tenancy.begin(file.listed if file else None)
            threading.Thread(target=self._keep_up, args=(tenancy,), name="worlddb-tenants", daemon=True).start()

    def close(self) -> None:
        self._closing.set()

    async def admit(self, headers: Headers) -> Access:
        """It waits only for a token that it does not know, which may have been put in the file a moment ago."""
        try:
            return self._admit(headers)
        except _Unknown:
            if self._file is None or self._tenancy is None:
                raise
        # A reload that is under way may have begun too early. All who wait share the next.
        for _ in range(1 if self._reload is None or self._reload.done() else 2):
            if self._reload is None or self._reload.done():
                self._reload = asyncio.get_running_loop().run_in_executor(None, self._file.reload, self._tenancy)
            # The thread that watches the file meets the same fault, and logs it.
            with suppress(Error):
                await asyncio.shield(self._reload)
        return self._admit(headers)

    def enter(self, access: Access) -> None:
        """A call begins. Unless this raises `Refused`, `leave` follows."""
        if (account := access.account) is None:
            return
        allowed, now = account.row.limits, time.monotonic()
        if account.under_way >= allowed.calls:
            raise _too_many(account, f"has {account.under_way:,} calls under way")
        paid_at = max(account.paid_at, now) + 1 / allowed.rate
        if (early_s := paid_at - now - _BURST_S) > 1e-6:
            raise _too_many(account, f"has made {allowed.rate:,} calls a second", early_s)
        account.paid_at, account.calls, account.under_way = paid_at, account.calls + 1, account.under_way + 1

    def hold(self, access: Access, size: int) -> None:
        """A call has sent that many more bytes. They count even if this raises, until it is told their negative."""
        if (account := access.account) is not None:
            account.body_bytes += size
            if size > 0 and account.body_bytes > limits.TENANT_BODY_BYTES:
                raise _too_many(account, f"has {limits.TENANT_BODY_BYTES:,} bytes in calls under way")

    def leave(self, access: Access) -> None:
        if (account := access.account) is not None:
            account.under_way -= 1

    def _admit(self, headers: Headers) -> Access:
        table = _OPEN if self._tenancy is None else self._tenancy.table
        is_open = not (table.needs_tokens or self._always_asks)
        is_same_origin, is_local = _origin(headers.get(b"host", b""), headers.get(b"origin"))
        # With no token to ask for, a page could otherwise come in by pointing a name of its own at this machine.
        if not is_same_origin or (is_open and not is_local):
            raise Refused(
                403, Forbidden("A page from another origin may not call this server, nor use another name for it.")
            )
        if is_open:
            return _ANYONE
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        access = table.tokens.get(sha256(token.strip()).digest()) if scheme.lower() == b"bearer" else None
        if access is None or (grant := access.grant) is None:
            if self._file is not None and self._file.is_broken:
                raise _Unknown(503, Unavailable("The server cannot read its tokens. Its log has the cause."))
            raise _Unknown(401, Forbidden("The token is missing or unknown. Ask the server's operator for one."))
        try:
            grant.check()
        except Forbidden as error:
            if grant.is_expired():
                raise Refused(401, error) from None
            if grant.account is not None:
                grant.account.refusals += 1
            raise Refused(403, error) from None
        return access

    def _keep_up(self, tenancy: Tenancy) -> None:
        if self._file is not None:
            threading.Thread(
                target=self._file.watch, args=(tenancy, self._closing), name="worlddb-tokens", daemon=True
            ).start()
        while tenancy.is_standby():
            if self._closing.wait(_PROMOTION_POLL_S):
                return
        try:
            tenancy.finish_deletions()
        except Error as error:
            _log.warning("A tenant is shut out, but not yet erased. Delete it again. %r", error)


def _too_many(account: Account, cause: str, wait_s: float = 1.0) -> Refused:
    account.refusals += 1
    error = Unavailable(f"This tenant {cause}, which is its limit, and nothing was done. Try again shortly.")
    return Refused(429, error, math.ceil(wait_s))


@lru_cache(64)
def _origin(host: bytes, origin: bytes | None) -> tuple[bool, bool]:
    """Whether the request is from this server's own pages or from no page, and whether it names loopback."""
    named = host.decode("latin-1")
    try:
        is_same = urlsplit(f"//{named}" if origin is None else origin.decode("latin-1")).netloc == named
        return is_same, is_loopback(urlsplit(f"//{named}").hostname or "")
    except ValueError:
        return False, False
