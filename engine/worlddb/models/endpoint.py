"""Posts JSON to a model's HTTP endpoint, within bounds on time, retries and size, and keeps the key to itself."""

import random
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult

import msgspec

from worlddb_ledger.errors import Error, Unavailable

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

REPLY_BYTES = 4 << 20

_FIRST_WAIT_S = 0.5
_BACKOFF_MAX_S = 8.0
_RETRY_AFTER_MAX_S = 60.0
_PASSING = frozenset({408, 409, 429, *range(500, 600)}) - {501}
_ABOUT_THE_REQUEST = frozenset({400, 413, 422})
# These come as 429 too, but waiting does not help.
_OUT_OF_CREDIT = re.compile(rb"insufficient_quota|credit_balance_exhausted|spend_limit_reached")
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
_REMEDIES = {
    **dict.fromkeys(range(300, 400), "Redirects are not followed: give the final address as base_url."),
    **dict.fromkeys((401, 403), "Check api_key."),
    **dict.fromkeys(_ABOUT_THE_REQUEST, "Check the model's name, its context length and options."),
    404: "Check base_url and the model's name.",
}


class Unanswered(Error):
    """The endpoint works, but gave no usable answer to this input. Another input may do."""


class _Reply(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class Endpoint:
    def __init__(
        self, url: SplitResult, headers: Mapping[str, str], key: str | None, *, timeout_s: float, retries: int
    ) -> None:
        self.host = url.netloc
        self._url, self._key, self._timeout_s, self._retries = url, key, timeout_s, retries
        self._headers = {"Content-Type": "application/json", "User-Agent": "worlddb", **headers}

    def post(self, body: object) -> bytes:
        """Raises `Unanswered` if the fault lies with this request, and `Unavailable` if it does not."""
        from http.client import HTTPException

        data, attempt = msgspec.json.encode(body), 0
        while True:
            wait_s = min(_FIRST_WAIT_S * 2 ** min(attempt, 8), _BACKOFF_MAX_S) * random.uniform(0.75, 1)
            try:
                reply = self._exchange(data)
            except (OSError, HTTPException) as error:
                fault = f"{self.host} gave no reply: {self.quote(str(error))}. Check base_url and timeout_s."
            else:
                if reply.status == 200:
                    return reply.body
                remedy = _REMEDIES.get(reply.status, "Check the service and the account, and try later.")
                fault = (
                    f"{self.host} answered {reply.status}: {self.quote(reply.body.decode(errors='replace'))}. {remedy}"
                )
                if reply.status in _ABOUT_THE_REQUEST:
                    raise Unanswered(fault)
                if reply.status not in _PASSING or _OUT_OF_CREDIT.search(reply.body):
                    raise Unavailable(fault)
                wait_s = max(wait_s, _seconds(reply.retry_after))
            if attempt == self._retries or wait_s > _RETRY_AFTER_MAX_S:
                raise Unavailable(fault)
            time.sleep(wait_s)
            attempt += 1

    def quote(self, said: str) -> str:
        """The server's words, fit for a log. Some servers repeat the key that they refuse."""
        return repr((said.replace(self._key, "[key]") if self._key else said)[:300])

    def _exchange(self, data: bytes) -> _Reply:
        from urllib.request import Request

        deadline = time.monotonic() + self._timeout_s
        request = Request(self._url.geturl(), data, self._headers)
        with self._opener().open(request, timeout=self._timeout_s) as response:
            body = bytearray()
            while chunk := response.read1(1 << 16):
                body += chunk
                if len(body) > REPLY_BYTES:
                    raise Unanswered(f"{self.host} sent more than {REPLY_BYTES:,} bytes. Lower max_tokens.")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if response.length:
                raise ConnectionError("the connection closed in mid-reply")
            return _Reply(response.status, response.headers.get("Retry-After", ""), bytes(body))

    def _opener(self) -> "OpenerDirector":
        """It has no handler for redirects, which would carry the key to another host."""
        from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler

        opener = OpenerDirector()
        opener.add_handler(HTTPSHandler() if self._url.scheme == "https" else HTTPHandler())
        if not _LOOPBACK.fullmatch(self._url.hostname or ""):
            opener.add_handler(ProxyHandler())
        return opener


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date."""
    from email.utils import parsedate_to_datetime

    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0.0
