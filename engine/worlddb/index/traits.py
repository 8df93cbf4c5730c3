"""What ranking needs to know of a node without reading its text."""

import re
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import name_hash
from worlddb_kernels.turns import TRAITS, Style, Voice
from worlddb_ledger import Content, Kind, NodeEntry, sharing_gil

_VOICES = {"user": Voice.USER, "assistant": Voice.ASSISTANT, "tool": Voice.TOOL}
_PERSON = re.compile(r"\b(?:(i|my|me|we|our)|your?)\b")
_DIGIT = re.compile(r"\d")
# Enough of a long text to tell its manner by.
_SAMPLE_CHARACTERS = 2000


# What neighbouring nodes mostly have in common: kind, home, type (None once erased), session, speaker and role.
Likeness = tuple[Kind, int | None, str | None, str | None, str | None, str | None]


def likeness_of(entry: NodeEntry, content: Content | None) -> Likeness:
    if content is None:
        return entry.kind, entry.home, None, None, None, None
    return entry.kind, entry.home, content.type, content.session, content.speaker, content.role


def voice_of(likeness: Likeness) -> Voice:
    kind, *_, speaker, role = likeness
    return _VOICES.get(role or "", Voice.PEER) if (speaker or role) and kind is Kind.EVENT else Voice.NONE


def traits_of(distinct: Sequence[Likeness], alike: Array, contents: Sequence[Content]) -> Array:
    """Node `i` is like `distinct[alike[i]]`."""
    traits = np.array(list(map(_shared_traits, distinct)), TRAITS)[alike]
    traits["gist"] = np.frombuffer(b"".join([gist_of(each.text) for each in contents]), "<u8")
    traits["style"] = np.array([_has_digit(each.text) for each in contents]) * int(Style.HAS_DIGIT)
    if len(turns := np.flatnonzero(traits["voice"])):
        asks, person = zip(*(_manner(contents[turn].text) for turn in sharing_gil(turns.tolist(), 64)), strict=True)
        traits["style"][turns] |= np.array(asks, np.uint8) * np.uint8(Style.ASKS)
        traits["person"][turns] = person
    return traits


def _shared_traits(likeness: Likeness) -> tuple[int, ...]:
    _, home, _, _, speaker, _ = likeness
    voice = voice_of(likeness)
    return name_hash(speaker) if speaker and voice else 0, 0, home or 0, voice, 0, 0


def gist_of(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


def _manner(text: str) -> tuple[bool, int]:
    """Whether a turn asks, and its `person`."""
    pronouns = _PERSON.findall(text[:_SAMPLE_CHARACTERS].lower())
    first = len(pronouns) - pronouns.count("")
    return text.rstrip().endswith(("?", "？", "؟")), 100 * (2 * first - len(pronouns)) // (len(pronouns) + 1)


def _has_digit(text: str) -> bool:
    if text.isascii():
        return len(text.encode().translate(None, b"0123456789")) < len(text)
    return _DIGIT.search(text) is not None
