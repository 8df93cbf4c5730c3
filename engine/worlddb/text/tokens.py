"""Estimates how many tokens a language model will count in a text, with no tokenizer."""

import string
import zlib

import numpy as np
from numpy.typing import NDArray

# Costs are whole sixteenths of a token, so that they add up exactly.
_TOKEN = 16
# The low half of Adler-32 is one more than the sum of the bytes, for this many costs. NumPy takes far longer to start.
_ADLER_COSTS_MAX = 4000
_PAIR = np.dtype("<u2")

# The letters that often follow each letter in English. Vocabularies seldom break a word between such a pair.
_FOLLOWERS = """a:bcdfgiklmnprstuvwyz b:aeiloruy c:acehiklortu d:adeiorsuy e:acdefgilmnpqrstvwxy f:aefilortu g:aehilorsu
    h:aeiot i:abcdefgklmnoprstvz j:eou k:eis l:adefilopstuy m:abeimopsuy n:acdefgiklnostuvy o:abcdfgiklmnoprstuvwy
    p:aehiloprstu q:u r:acdegiklmnorstuvy s:acehikopstuy t:acehilorstuy u:abcdegilmnprst v:aeio w:aehinos x:aceipt
    y:eios z:e"""


def estimate_tokens(text: str) -> int:
    """Return an estimate that errs high for most text. It is not a bound.

    Joining two texts with a line break costs at most one token more than the two do apart.
    """
    # Starting as if after a line break is what makes lines add up.
    data = b"\n" + text.encode(errors="replace")
    costs = _COSTS.take(np.ndarray(len(data) - 1, _PAIR, data, 0, (1,)))
    total = (zlib.adler32(costs.data) & 0xFFFF) - 1 if len(data) <= _ADLER_COSTS_MAX else int(costs.sum(dtype=np.int64))
    return -(-total // _TOKEN)


def _pair_costs() -> NDArray[np.uint8]:
    """Return the cost of each byte, given the byte before it, at the index `256 * byte + before`."""
    # No byte-level tokenizer spends more than a token on a byte, and several do spend that on each digit.
    costs = np.full((256, 256), _TOKEN, np.uint8)

    def price(before: bytes | range, following: bytes | range, sixteenths: int) -> None:
        costs[np.ix_(list(following), list(before))] = sixteenths

    lower, upper = string.ascii_lowercase.encode(), string.ascii_uppercase.encode()
    for first, _, *followers in _FOLLOWERS.encode().split():
        costs[followers, first] = 1
        price(bytes([first]).upper(), bytes(followers), 2)
        price(bytes([first]).upper(), bytes(followers).upper(), 7)
    # A space joins the word or the sign after it, but not a digit or another space.
    price(b" ", lower + upper + string.punctuation.encode(), 0)
    price(b"'", b"dlmrstv", 2)
    # The first byte of a character tells its script. The common ones have pieces longer than a byte.
    trailing = range(0x80, 0xC0)
    price(b"\xd0\xd1\xd8\xd9", trailing, 4)  # Cyrillic, Arabic
    price(b"\xce\xcf\xd7", trailing, 8)  # Greek, Hebrew
    price(b"\xe2", b"\x80", 0)  # dashes and quotation marks
    price(b"\xe3", range(0x80, 0x84), 0)  # kana and their punctuation
    price(range(0xE4, 0xEA), trailing, 8)  # Han
    price(b"\xe0", b"\xa4\xa5\xb8\xb9", 0)  # Devanagari, Thai
    price(b"\xf0", b"\x9f", 0)  # emoji
    return costs.ravel()


_COSTS = _pair_costs()
