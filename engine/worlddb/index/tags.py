"""Tags: 64-bit keys for the sets of nodes that reads intersect, such as a world's members or the nodes of a type."""

from enum import IntEnum
from functools import lru_cache

from blake3 import blake3


class Tag(IntEnum):
    # By number.
    MEMBER = 1  # memories, by each world around them
    STRUCTURE = 2  # other nodes, likewise
    KIND = 3
    TIMELINE = 4  # facts, by their stored timeline
    TIMELINE_OF = 5  # stored timelines, by their subject
    ABOUT = 6  # facts, by each entity that they name
    DAY = 7  # nodes, by each day that their text mentions
    MONTH = 8  # likewise, for longer spans
    DATED = 9  # nodes whose text mentions any date
    TURN = 10  # all turns of conversations
    TURN_IN = 11  # turns, by their session, or their world if they have none
    SUMMARY = 12  # all summaries that consolidation wrote
    SUMMARY_OF = 13  # those, by their world and then, in the lowest byte, their level
    SUMMARY_IN = 14  # likewise by their home, with 0 for summaries of facts
    START = 15  # nodes, by about the second of their `at` or, if they have none, of their recording
    # By name.
    TYPE = 16
    SESSION = 17
    SPEAKER_TERM = 18
    PREDICATE = 19  # stored timelines
    NAME = 20  # entities and aliases
    MENTION = 21  # nodes, by their speaker and each name in their text
    SPEAKER = 22
    ROLE = 23
    VALUE = 24  # facts, by their world and a value that could be a name

    def of(self, number: int) -> int:
        """Exact, not hashed: no choice of text can make a node a member of another world."""
        return self << 56 | number

    def named(self, name: str) -> int:
        return self << 56 | name_hash(name)


@lru_cache(maxsize=4096)
def name_hash(name: str) -> int:
    return int.from_bytes(blake3(name.encode()).digest(7))
