"""What a server holds in memory of each tenant and each token, and the check that it puts on their commits."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from worlddb.core.store import Store
from worlddb.upkeep.tenants import rows
from worlddb.upkeep.tenants.metering import measure
from worlddb_ledger import Draft, Rejected


class Forbidden(Rejected):
    """The token does not allow the call."""


@dataclass(slots=True, eq=False)
class Account:
    row: rows.TenantRow
    # Only the event loop changes these.
    calls: int = 0
    refusals: int = 0
    under_way: int = 0
    body_bytes: int = 0
    # The calls so far are paid for at this time, at the tenant's rate.
    paid_at: float = -math.inf
    # Under a limit on bytes its commits take turns, so that each is measured against all before it.
    committing: threading.Lock = field(default_factory=threading.Lock)
    refused_commits: int = 0
    # Under the gateway's lock.
    refused_buffers: int = 0


@dataclass(slots=True, eq=False)
class Grant:
    """A token. The operator's have no account."""

    hashed: bytes
    account: Account | None
    expires_us: int | None
    is_revoked: bool = False

    def is_expired(self) -> bool:
        return self.expires_us is not None and time.time_ns() // 1000 >= self.expires_us

    def check(self) -> None:
        """A call may wait long after it was let in, so this is asked again when it runs."""
        if self.is_revoked:
            raise _revoked()
        if self.is_expired():
            raise Forbidden("The token has expired. Ask the server's operator for another.")
        if self.account is not None and self.account.row.state != "active":
            raise Forbidden("This tenant is suspended. Ask the server's operator to resume it.")

    def guard(
        self, store: Store, commit: Callable[[Callable[[Draft], Any]], Any], build: Callable[[Draft], Any]
    ) -> Any:
        def checked(draft: Draft) -> Any:
            # Under the writers' lock, and from the ledger, so that no commit comes after a revocation.
            if rows.get(draft, rows.TOKEN + self.hashed) is None:
                raise _revoked()
            self.check()
            return build(draft)

        if (account := self.account) is None or (most := account.row.limits.max_bytes) is None:
            return commit(checked)

        def limited(draft: Draft) -> Any:
            result = checked(draft)
            if (growth := meter.growth(draft)) > 0 and meter.total + growth > most:
                account.refused_commits += 1
                raise Rejected(
                    f"This tenant stores {meter.total:,} bytes, and {growth:,} more would pass its limit of {most:,}. "
                    "Nothing was stored. Erase some memories, or ask the server's operator for more room."
                )
            return result

        with account.committing:
            meter = measure(store, account.row.name)
            return commit(limited)


def _revoked() -> Forbidden:
    return Forbidden("The token has been revoked, and nothing was done. Ask the server's operator for another.")
