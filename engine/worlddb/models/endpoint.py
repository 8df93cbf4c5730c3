"""Posts JSON to a model's HTTP endpoint, within bounds on time, retries and size, and keeps the key to itself."""

import random
import re
import time
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import SplitResult

import msgspec

from worlddb_ledger import Error, Unavailable

REPLY_BYTES = 4 << 20

_FIRST_WAIT_S = 0.5
_BACKOFF_MAX_S = 8.0
_RETRY_AFTER_MAX_S = 60.0
_PASSING = frozenset({408, 409, 429, *range(500, 600)}) - {501}
# Services use these for faults of the input, of the settings and of the account alike.
_UNCLEAR = frozenset({400, 413, 422})
# These come as 400 and 429 too. A mere rate limit may mention billing or a quota, so those words tell nothing.
_OUT_OF_CREDIT = re.compile(
    r"insufficient.(quota|balance|credits|funds)|credit.balance.(is too low|exhausted)|spend(ing)?.(limit|cap)"
    r"|api usage limits|billing_(hard_limit|not_active|error)|budget has been exceeded",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content.(filter|policy|management)|moderation|invalid_prompt", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context.(length|window|size|limit|too long)|(prompt|input) is too long|input token count|too many (input )?tokens"
    r"|max_new_tokens|maximum (model|prompt) length",
    re.IGNORECASE,
)
_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
_REMEDIES = {
    **dict.fromkeys(range(300, 400), "Redirects are not followed: give the final address as base_url."),
    **dict.fromkeys((401, 403), "Check api_key."),
    **dict.fromkeys(_UNCLEAR, "Check the account, the model's name, its context length and options."),
    404: "Check base_url and the model's name.",
}


class Unanswered(Error):
    """The endpoint works, but gave no usable answer to this input. Another input may do."""


class BadRequest(Unanswered):
    """The endpoint refused the request, and did not make plain whether the input is at fault."""

    # All of the server's words. They may hold the key, so they are for matching only.
    said = ""


class TooLong(BadRequest):
    """The request does not fit the model's context. A smaller one may."""


class Unusable(Unavailable):
    """No request will succeed until someone mends the account or the settings."""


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
        # A compressed reply could not be bounded before it was unpacked.
        fixed = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "worlddb"}
        self._headers = {**fixed, **headers}

    def post(self, body: object) -> bytes:
        """Raises `Unanswered` if the fault may lie with this request, and `Unavailable` if it does not."""
        import httpx

        data, attempt = msgspec.json.encode(body), 0
        while True:
            wait_s = min(_FIRST_WAIT_S * 2 ** min(attempt, 8), _BACKOFF_MAX_S) * random.uniform(0.75, 1)
            try:
                reply = self._exchange(data)
            except (OSError, httpx.HTTPError) as error:
                fault: Error = Unavailable(
                    f"{self.host} gave no reply: {self.quote(str(error))}. Check base_url and timeout_s."
                )
            except (ValueError, ImportError, httpx.InvalidURL):
                # Their words would repeat an address, which may hold a secret.
                raise Unusable(f"{self.host} cannot be called. Check base_url and the proxy variables.") from None
            else:
                if reply.status == 200:
                    return reply.body
                if type(fault := self._fault(reply, data)) is not Unavailable:
                    raise fault
                wait_s = max(wait_s, _seconds(reply.retry_after))
            if attempt == self._retries or wait_s > _RETRY_AFTER_MAX_S:
                raise fault
            time.sleep(wait_s)
            attempt += 1

    def quote(self, said: str) -> str:
        """The server's words, fit for a log. Some servers repeat the key that they refuse."""
        return repr((said.replace(self._key, "[key]") if self._key else said)[:300])

    def _fault(self, reply: _Reply, sent: bytes) -> Error:
        """A plain `Unavailable` may pass by itself."""
        status, said = reply.status, reply.body.decode(errors="replace")
        words = f"{self.host} answered {status}: {self.quote(said)}."
        # An error may quote the request, and so whatever a user said.
        if (credit := _OUT_OF_CREDIT.search(said)) and credit[0].encode() not in sent:
            return Unusable(f"{words} Add credit to the account, or raise its limit.")
        if status in (400, 403) and _FILTERED.search(said):
            return Unanswered(f"{words} Try another model.")
        message = f"{words} {_REMEDIES.get(status, 'Check the service and the account, and try later.')}"
        # llama.cpp reports a full context as 500.
        is_too_long = status == 413 or (status in (*_UNCLEAR, 500) and _TOO_LONG.search(said))
        if is_too_long or status in _UNCLEAR:
            refusal = TooLong(message) if is_too_long else BadRequest(message)
            refusal.said = said
            return refusal
        return Unavailable(message) if status in _PASSING else Unusable(message)

    def _exchange(self, data: bytes) -> _Reply:
        """A bare transport follows no redirect, which would carry the key elsewhere, and does not log the address."""
        import ssl

        import httpx

        deadline = time.monotonic() + self._timeout_s
        timeout = {"timeout": httpx.Timeout(self._timeout_s).as_dict()}
        request = httpx.Request("POST", self._url.geturl(), headers=self._headers, content=data, extensions=timeout)
        # The system's certificates, and not httpx's own.
        trusted = ssl.create_default_context() if self._url.scheme == "https" else False
        with (
            httpx.HTTPTransport(verify=trusted, proxy=self._proxy()) as transport,
            closing(transport.handle_request(request)) as response,
        ):
            body = bytearray()
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > REPLY_BYTES:
                    raise Unanswered(f"{self.host} sent more than {REPLY_BYTES:,} bytes. Lower max_tokens.")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            return _Reply(response.status_code, response.headers.get("Retry-After", ""), bytes(body))

    def _proxy(self) -> str | None:
        from urllib.request import getproxies, proxy_bypass

        if _LOOPBACK.fullmatch(self._url.hostname or "") or proxy_bypass(self.host):
            return None
        proxy = getproxies().get(self._url.scheme)
        return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date."""
    from email.utils import parsedate_to_datetime

    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 0.0
