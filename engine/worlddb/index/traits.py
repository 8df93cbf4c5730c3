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
# Enough of a long text to tell its manner by.
_SAMPLE_CHARACTERS = 2000


def voice_of(entry: NodeEntry, content: Content) -> Voice:
    if entry.kind is not Kind.EVENT or not (content.speaker or content.role):
        return Voice.NONE
    return _VOICES.get(content.role or "", Voice.PEER)


def traits_of(entry: NodeEntry, content: Content, has_date: bool) -> tuple[int, int, int, int, int]:
    text, voice = content.text, voice_of(entry, content)
    style = Style.HAS_DIGIT * bool(_DIGIT.search(text)) | Style.HAS_DATE * has_date
    if voice is Voice.NONE:
        return 0, entry.home or 0, voice, style, 0
    pronouns = _PERSON.findall(text[:_SAMPLE_CHARACTERS].lower())
    first = len(pronouns) - pronouns.count("")
    style |= Style.ASKS * text.rstrip().endswith(("?", "？", "؟"))
    speaker = name_hash(content.speaker) if content.speaker else 0
    return speaker, entry.home or 0, voice, style, 100 * (2 * first - len(pronouns)) // (len(pronouns) + 1)
