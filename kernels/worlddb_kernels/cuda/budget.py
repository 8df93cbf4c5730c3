"""How the device's memory is shared out."""

from typing import NamedTuple


class Budget(NamedTuple):
    rows_bytes: int
    scopes_bytes: int
    # For each of: the two channels, a streamed slab, and rows on their way there. Pooling and assigning get two.
    work_bytes: int

    @classmethod
    def of(cls, total_bytes: int) -> "Budget":
        # A scope's place is counted in 32 bits.
        scopes_bytes, work_bytes = min(total_bytes // 8, 8 << 30), min(total_bytes // 24, 512 << 20)
        return cls(total_bytes - scopes_bytes - 6 * work_bytes, scopes_bytes, work_bytes)
