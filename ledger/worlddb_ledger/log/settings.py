"""The keys of the settings: all that a store keeps outside its log. docs/format.md gives their values."""


class Setting:
    """One that ends in a space is a prefix.

    Before adding one, see whether a copy, a standby or a renumbering must treat it apart. Each lists those here.
    """

    # Of this folder's files.
    SEGMENT = b"segment "
    UNPURGED = b"unpurged "
    PURGED = b"purged"
    # Format 1 noted the vectors of an unfinished commit.
    VECTORS_AHEAD = b"vectors ahead"

    # Of pruning.
    RETAIN_LOG = b"retain log"
    HORIZON = b"horizon"
    NUMBERING = b"numbering "

    # Of vectors.
    EMBEDDER = b"embedder"
    SPARE_EMBEDDER = b"spare embedder"
    SPACES = b"spaces"

    # What holds back expiry.
    CLOCK_READING = b"clock reading"
    CLOCK_JUMP = b"clock jump"
    UNWRITTEN_BACKUP = b"unwritten backup"

    # Of consolidation and ranking.
    CONSOLIDATED = b"consolidated"
    EXTRACTING_AGAIN = b"extracting again"
    HAS_INFERRED = b"has inferred"
    USE = b"use "

    # What makes a repeated write or restore change nothing.
    RECEIPT = b"receipt "
    RESTORED = b"restored "

    # Of a server. Only these hold text: the names of tenants and tokens.
    SERVER = b"server "
    EPOCHS = b"epochs"
    STANDBY = b"standby"

    # Of syncing.
    SYNC_AT = b"sync at "
    SYNC_BY = b"sync by "
    SYNC_FLIPS = b"sync flips "
    SYNC_FIRST = b"sync first "
    SYNC_ALSO = b"sync also "
    SYNC_STAND_IN = b"sync stand-in "
