"""WorldDB: an embedded memory engine for AI agents. The names here are the whole public interface."""

from worlddb.api.database import Database, open
from worlddb.api.edge_types import EdgeType
from worlddb.api.query import Query
from worlddb.api.transaction import Transaction
from worlddb.api.world import World
from worlddb.consolidate.passes import Consolidation
from worlddb.models.extractors import LLMExtractor
from worlddb.results import (
    Document,
    Edge,
    Entity,
    Evidence,
    Fact,
    Head,
    Hit,
    Identity,
    Merge,
    MergeStatus,
    Node,
    Page,
    Period,
    Reason,
    Recall,
    Receipt,
    State,
    Stats,
    Status,
    Subgraph,
)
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
    "Consolidation",
    "Database",
    "Document",
    "Edge",
    "EdgeType",
    "Entity",
    "Error",
    "Evidence",
    "Fact",
    "Head",
    "Hit",
    "Identity",
    "InvalidInput",
    "LLMExtractor",
    "Merge",
    "MergeStatus",
    "Node",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "Period",
    "Query",
    "Reason",
    "Recall",
    "Receipt",
    "Rejected",
    "State",
    "Stats",
    "Status",
    "StoreCorrupt",
    "StoreLocked",
    "Subgraph",
    "Transaction",
    "Unavailable",
    "World",
    "open",
]
