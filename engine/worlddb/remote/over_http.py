"""Carries calls to `worlddb serve`."""

import re
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from worlddb import limits
from worlddb.limits import check_limit
from worlddb.remote import wire
from worlddb.remote.client import NotSent, RateLimited
from worlddb_ledger import Error, InvalidInput, Unavailable

ROUTE, MEDIA_TYPE = "/v1/call", "application/vnd.worlddb+msgpack"

_CONNECT_S = 10
_VISIBLE_ASCII = re.compile("[!-~]+")


class HttpTransport:
    """A bare transport uses no proxy and follows no redirect, so the token goes only where it was meant to."""

    def __init__(self, url: object, token: object, token_option: str = "token=") -> None:
        """`token_option` is how the caller gives a token."""
        import ssl

        import httpx

        try:
            parts = urlsplit(url.strip() if isinstance(url, str) else "")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            self.url = httpx.URL(f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}{ROUTE}")
        except (ValueError, httpx.InvalidURL):
            is_usable = False
        if not is_usable or "@" in parts.netloc or not _VISIBLE_ASCII.fullmatch(parts.geturl()):
            raise InvalidInput(
                "The address must be like http://127.0.0.1:7411, with no password in it. For a folder, use open."
            )
        self.token_option = token_option
        self.where, self.headers = parts.netloc, {"Content-Type": MEDIA_TYPE}
        # The system's certificates, and not httpx's own.
        self.trusted = ssl.create_default_context() if parts.scheme == "https" else False
        if token is not None:
            if not isinstance(token, str) or not _VISIBLE_ASCII.fullmatch(token.strip()):
                raise InvalidInput("The token must be a string of ASCII characters with no spaces. Copy it again.")
            self.headers["Authorization"] = f"Bearer {token.strip()}"

    def connect(self) -> "_Connection":
        return _Connection(self)


class _Connection:
    def __init__(self, transport: HttpTransport) -> None:
        import httpx

        self._transport = transport
        # A call may take hours, so it has no time limit. The system notices a peer that has gone.
        self._timeouts = {"timeout": httpx.Timeout(None, connect=_CONNECT_S).as_dict()}
        self._http = httpx.HTTPTransport(
            verify=transport.trusted, socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        )

    def exchange(self, call: bytes) -> bytes:
        import httpx

        check_limit(len(call), limits.SERVER_BODY_BYTES, "Bytes in a call over HTTP", "Split it.")
        to = self._transport
        request = httpx.Request("POST", to.url, headers=to.headers, content=call, extensions=self._timeouts)
        try:
            response = self._http.handle_request(request)
            body = response.read()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NotSent(str(error)) from error
        except httpx.HTTPError as error:
            raise ConnectionError(type(error).__name__) from error
        if response.status_code == 429:
            raise _rate_limited(response.headers, body)
        if response.headers.get("Content-Type") == MEDIA_TYPE:
            if response.status_code == 401:
                try:
                    wire.decode_reply(body)
                except Error as error:
                    raise type(error)(f"{error} Give it with {to.token_option}.") from None
            return body
        if response.status_code >= 500:
            raise ConnectionError(f"HTTP {response.status_code}")
        raise Unavailable(f"{to.where} gave HTTP {response.status_code}, and is no WorldDB. Check the address.")

    def close(self) -> None:
        self._http.close()


def _rate_limited(headers: Mapping[str, str], body: bytes) -> RateLimited:
    """A proxy may be the one that refuses."""
    cause, wait = "It has too many calls.", headers.get("Retry-After", "")
    try:
        if headers.get("Content-Type") == MEDIA_TYPE:
            wire.decode_reply(body)
    except Error as error:
        cause = str(error)
    return RateLimited(cause, max(1.0, float(wait)) if wait.isdecimal() else 1.0)
