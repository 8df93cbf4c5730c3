"""Tags: 64-bit keys for the sets of nodes that reads intersect, such as a world's members or the nodes of a type."""

from enum import IntEnum
from functools import lru_cache

from blake3 import blake3


class Tag(IntEnum):
    # By number.
    MEMBER = 1
    INNER_WORLD = 2
    KIND = 3
    # By name.
    TYPE = 4
    SESSION = 5
    SPEAKER_TERM = 6

    def of(self, number: int) -> int:
        """Exact, not hashed: no choice of text can make a node a member of another world."""
        return self << 56 | number

    def named(self, name: str) -> int:
        return self << 56 | name_hash(name)


@lru_cache(maxsize=4096)
def name_hash(name: str) -> int:
    return int.from_bytes(blake3(name.encode()).digest(7))
