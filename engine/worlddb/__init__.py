"""WorldDB: an embedded memory engine for AI agents. The names here are the whole public interface."""

from worlddb.api.database import Database, open
from worlddb.api.world import World
from worlddb.results import Evidence, Head, Hit, Node, Page, Reason, Recall, Receipt, Stats, Status
from worlddb_ledger.errors import (
    Error,
    InvalidInput,
    NotFound,
    OutcomeUnknown,
    Rejected,
    StoreCorrupt,
    StoreLocked,
    Unavailable,
)

__all__ = [
    "Database",
    "Error",
    "Evidence",
    "Head",
    "Hit",
    "InvalidInput",
    "Node",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "Reason",
    "Recall",
    "Receipt",
    "Rejected",
    "Stats",
    "Status",
    "StoreCorrupt",
    "StoreLocked",
    "Unavailable",
    "World",
    "open",
]
