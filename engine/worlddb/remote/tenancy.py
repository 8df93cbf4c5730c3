"""A server's table of tokens and tenants. It follows the ledger's rows, and is read with no lock."""

import threading
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from worlddb.dispatch.executor import LocalExecutor
from worlddb.remote.access import Access
from worlddb.remote.accounts import Account, Grant
from worlddb.remote.standby import Standby
from worlddb.requests import Request
from worlddb.upkeep.standby.messages import server_settings
from worlddb.upkeep.tenants import messages, rows
from worlddb.upkeep.tenants.deleting import delete_tenant, shut_out
from worlddb.upkeep.tenants.mirroring import Listed, mirror
from worlddb_ledger import NotFound, Settings, decode


class Table(NamedTuple):
    # By the hash of each token.
    tokens: dict[bytes, Access]
    needs_tokens: bool


class Tenancy:
    """It does nothing until `begin`, since only a server over HTTP has tenants."""

    def __init__(self, executor: LocalExecutor) -> None:
        self._executor, self._lock, self._has_begun = executor, threading.RLock(), False
        self.table = Table({}, True)
        self._rows: Settings = {}
        # What the server's file lists, if it has one.
        self._listed: Listed | None = None
        # Each by its row's key.
        self._accounts: dict[bytes, Account] = {}
        self._known: dict[bytes, tuple[rows.TokenRow, Access]] = {}

    def begin(self, listed: Listed | None) -> None:
        self._has_begun, self._listed = True, listed
        if isinstance(self._executor, Standby):
            self._executor.watch_server_rows(self._take)
        self.take_file(listed)

    def take_file(self, listed: Listed | None) -> bool:
        """Return whether the ledger has it now. A standby's does not, until it is promoted."""
        with self._lock:
            # First, so that a line's removal waits for no writer, and needs no disk.
            if listed is not self._listed:
                self._listed = listed
                self._take(self._rows)
        if self.is_standby():
            return False
        self._executor.use(mirror, listed)
        self._read()
        return True

    def finish_deletions(self) -> None:
        """Those that a crash or a failover has cut short."""
        for account in [] if self.is_standby() else list(self._accounts.values()):
            if account.row.state == "deleting":
                with suppress(NotFound):
                    self._executor.use(delete_tenant, messages.DeleteTenant(account.row.name))
                self._read()

    def run(self, request: Request) -> Any:
        """For the calls about tenants and tokens."""
        try:
            if isinstance(request, messages.DeleteTenant):
                # Its reads end now, and not when the erasing does.
                self._executor.use(shut_out, request)
                self._read()
            result = self._executor.run(request)
        finally:
            if isinstance(request, messages.CHANGES):
                self._read()
        return list(map(self._with_calls, result)) if isinstance(result, list) else self._with_calls(result)

    def is_standby(self) -> bool:
        return isinstance(self._executor, Standby) and not self._executor.is_promoted

    def _with_calls(self, result: object) -> object:
        if isinstance(result, messages.Tenant) and (own := self._accounts.get(rows.TENANT + rows.digest(result.name))):
            return replace(result, calls=own.calls, refusals=own.refusals + own.refused_commits + own.refused_buffers)
        return result

    def _read(self) -> None:
        if self._has_begun and not self.is_standby():
            with self._lock:
                self._take(self._executor.use(lambda store, _: server_settings(store.ledger), None))

    def _take(self, settings: Settings) -> None:
        with self._lock:
            accounts, tokens = dict[bytes, Account](), dict[bytes, rows.TokenRow]()
            for key, value in settings.items():
                is_same = value == self._rows.get(key)
                if value is not None and key.startswith(rows.TENANT):
                    accounts[key] = self._accounts[key] if is_same else self._account(key, value)
                elif value is not None and key.startswith(rows.TOKEN):
                    known = self._known.get(hashed := key[len(rows.TOKEN) :])
                    tokens[hashed] = known[0] if is_same and known else decode(value, rows.TOKEN_ROW)
            is_guarded, listed = rows.GUARDED in settings or rows.FILE in settings, self._listed
            if listed is not None and not self.is_standby():
                tokens = {key: row for key, row in tokens.items() if not row.from_file or listed.get(key) == row}
            elif listed is not None and not is_guarded:
                # A standby's own file counts only where its primary would let anyone in.
                tokens = dict(listed)
            self._rows, self._accounts = settings, accounts
            self._publish(tokens, is_guarded or listed is not None)

    def _account(self, key: bytes, value: bytes) -> Account:
        row, account = decode(value, rows.TENANT_ROW), self._accounts.get(key)
        if account is None or account.row.nonce != row.nonce:
            return Account(row)
        if account.row.limits != row.limits:
            account.paid_at = 0.0
        account.row = row
        return account

    def _publish(self, tokens: dict[bytes, rows.TokenRow], needs_tokens: bool) -> None:
        earlier, known = self._known, {}
        for hashed, row in tokens.items():
            if (same := earlier.get(hashed)) is None or same[0] != row or self._lacks_account(same[1]):
                account = self._accounts.get(rows.TENANT + rows.digest(row.world[0])) if row.world else None
                same = row, Access(row.world, row.can_write, grant=Grant(hashed, account, row.expires_us))
            known[hashed] = same
        self._known, self.table = known, Table({key: each[1] for key, each in known.items()}, needs_tokens)
        for hashed, each in earlier.items():
            if known.get(hashed) is not each and each[1].grant is not None:
                each[1].grant.is_revoked = True

    def _lacks_account(self, access: Access) -> bool:
        """As a token of a standby's own file does, until the standby is promoted."""
        return bool(access.world) and access.account is None and not self.is_standby()
