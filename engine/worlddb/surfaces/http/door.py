"""Who may call the server: a request's origin and its token."""

import ipaddress
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from worlddb.remote.access import Access, Forbidden
from worlddb.surfaces.http.tokens import Tokens
from worlddb_ledger import Error, InvalidInput, Unavailable

_log = logging.getLogger("worlddb")

# With their names in lower case.
Headers = Mapping[bytes, bytes]

_ANYONE = Access()


class Refused(Exception):
    def __init__(self, status: int, error: Error, retry_after_s: int | None = None) -> None:
        self.status, self.error, self.retry_after_s = status, error, retry_after_s


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Door:
    """The event loop calls it for each request, so it must be quick."""

    def __init__(self, tokens: Tokens | None) -> None:
        self._tokens = tokens

    def admit(self, headers: Headers) -> Access:
        is_same_origin, is_local = _origin(headers.get(b"host", b""), headers.get(b"origin"))
        # With no token to ask for, a page could otherwise come in by pointing a name of its own at this machine.
        if not is_same_origin or (self._tokens is None and not is_local):
            raise Refused(
                403, Forbidden("A page from another origin may not call this server, nor use another name for it.")
            )
        if self._tokens is None:
            return _ANYONE
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        try:
            access = self._tokens.access_of(token.strip()) if scheme.lower() == "bearer" else None
        except InvalidInput as error:
            _log.error("%s", error)
            raise Refused(503, Unavailable("The server cannot read its tokens. Its log has the cause.")) from None
        if access is None:
            raise Refused(401, Forbidden("The token is missing or unknown. Pass one that worlddb token gave."))
        return access

    def enter(self, access: Access) -> None:
        """A call begins. Unless this raises `Refused`, `leave` follows."""

    def leave(self, access: Access, status: int) -> None:
        pass


@lru_cache(64)
def _origin(host: bytes, origin: bytes | None) -> tuple[bool, bool]:
    """Whether the request is from this server's own pages or from no page, and whether it names loopback."""
    named = host.decode("latin-1")
    try:
        is_same = urlsplit(f"//{named}" if origin is None else origin.decode("latin-1")).netloc == named
        return is_same, is_loopback(urlsplit(f"//{named}").hostname or "")
    except ValueError:
        return False, False
