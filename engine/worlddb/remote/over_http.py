"""Carries calls to `worlddb serve`."""

import re
import socket
from urllib.parse import urlsplit

from worlddb import limits
from worlddb.limits import check_limit
from worlddb.remote.client import Busy
from worlddb_ledger.errors import InvalidInput, Unavailable

ROUTE, MEDIA_TYPE = "/v1/call", "application/vnd.worlddb+msgpack"

_CONNECT_S = 10
_VISIBLE_ASCII = re.compile("[!-~]+")


class HttpTransport:
    """It uses no proxy and follows no redirect, so the token goes only where it was meant to."""

    def __init__(self, url: object, token: object) -> None:
        try:
            self.url = parts = urlsplit(url.strip() if isinstance(url, str) else "")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or "@" in parts.netloc or not _VISIBLE_ASCII.fullmatch(parts.geturl()):
            raise InvalidInput("The address must be like http://127.0.0.1:7411, with no password in it.")
        self.where, self.headers = parts.netloc, {"Content-Type": MEDIA_TYPE}
        if token is not None:
            if not isinstance(token, str) or not _VISIBLE_ASCII.fullmatch(token.strip()):
                raise InvalidInput("The token must be a string of ASCII characters with no spaces. Copy it again.")
            self.headers["Authorization"] = f"Bearer {token.strip()}"

    def connect(self) -> "_Connection":
        return _Connection(self)


class _Connection:
    def __init__(self, transport: HttpTransport) -> None:
        from http import client

        self._transport, self._failure = transport, client.HTTPException
        kind = client.HTTPSConnection if transport.url.scheme == "https" else client.HTTPConnection
        self._http = kind(transport.url.netloc, timeout=_CONNECT_S)
        self._http.connect()
        # A call may take hours, so it has no time limit. The system notices a peer that has gone.
        self._http.timeout = None
        self._http.sock.settimeout(None)
        self._http.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def exchange(self, call: bytes) -> bytes:
        check_limit(len(call), limits.SERVER_BODY_BYTES, "Bytes in a call over HTTP", "Split it.")
        try:
            self._http.request("POST", self._transport.url.path.rstrip("/") + ROUTE, call, self._transport.headers)
            response = self._http.getresponse()
            body = response.read()
        except self._failure as error:
            raise ConnectionError(type(error).__name__) from error
        if response.status == 429:
            raise Busy("it is too busy")
        if response.getheader("Content-Type") == MEDIA_TYPE:
            return body
        if response.status >= 500:
            raise ConnectionError(f"HTTP {response.status}")
        raise Unavailable(f"{self._transport.where} gave HTTP {response.status}, and is no WorldDB. Check the address.")

    def close(self) -> None:
        self._http.close()
