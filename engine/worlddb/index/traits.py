"""What ranking needs to know of a node without reading its text."""

import re
from enum import IntEnum

import numpy as np

from worlddb.index.tags import name_hash
from worlddb_ledger.entries import Kind, NodeEntry
from worlddb_ledger.records import Content


class Voice(IntEnum):
    """Who a turn of a conversation is from."""

    NONE = 0  # not a turn: a note, a fact, a document
    PEER = 1  # a named speaker, or a role other than the three below
    USER = 2
    ASSISTANT = 3
    TOOL = 4


class Style(IntEnum):
    """Bits."""

    ASKS = 1
    HAS_DIGIT = 2
    HAS_DATE = 4


# `person` runs from -100, all "you", to 100, all "I".
TRAITS = np.dtype([("speaker", "<u8"), ("home", "<u4"), ("voice", "u1"), ("style", "u1"), ("person", "i1")])

_VOICES = {"user": Voice.USER, "assistant": Voice.ASSISTANT, "tool": Voice.TOOL}
_PERSON = re.compile(r"\b(?:(i|my|me|we|our)|your?)\b")
_DIGIT = re.compile(r"\d")
_HAS_DIGIT, _HAS_DATE = int(Style.HAS_DIGIT), int(Style.HAS_DATE)
# Enough of a long text to tell its manner by.
_SAMPLE_CHARACTERS = 2000


def voice_of(entry: NodeEntry, content: Content) -> Voice:
    if not (content.speaker or content.role) or entry.kind is not Kind.EVENT:
        return Voice.NONE
    return _VOICES.get(content.role or "", Voice.PEER)


def traits_of(entry: NodeEntry, content: Content, has_date: bool) -> tuple[int, int, int, int, int]:
    text = content.text
    style = (_HAS_DIGIT if _has_digit(text) else 0) | (_HAS_DATE if has_date else 0)
    if not (content.speaker or content.role) or not (voice := voice_of(entry, content)):
        return 0, entry.home or 0, 0, style, 0
    pronouns = _PERSON.findall(text[:_SAMPLE_CHARACTERS].lower())
    first = len(pronouns) - pronouns.count("")
    style |= Style.ASKS * text.rstrip().endswith(("?", "？", "؟"))
    speaker = name_hash(content.speaker) if content.speaker else 0
    return speaker, entry.home or 0, voice, style, 100 * (2 * first - len(pronouns)) // (len(pronouns) + 1)


def _has_digit(text: str) -> bool:
    if text.isascii():
        return len(text.encode().translate(None, b"0123456789")) < len(text)
    return _DIGIT.search(text) is not None
