"""WorldDB: an embedded memory engine for AI agents. The names here are the whole public interface."""

from worlddb.api.awaitable import AsyncDatabase, AsyncQuery, AsyncTransaction, AsyncWorld
from worlddb.api.backups import Backups
from worlddb.api.database import Database
from worlddb.api.edge_types import EdgeType
from worlddb.api.opening import connect, open
from worlddb.api.proofs import check_proof
from worlddb.api.query import Query
from worlddb.api.transaction import Transaction
from worlddb.api.world import World
from worlddb.jobs.consolidation.passes import Consolidation
from worlddb.models.extractors import LLMExtractor
from worlddb.models.summarizers import LLMSummarizer
from worlddb.models.verifiers import LLMVerifier
from worlddb.results import (
    Backup,
    Document,
    Edge,
    Entity,
    Evidence,
    Fact,
    Head,
    Hit,
    Identity,
    Imported,
    JobStatus,
    Merge,
    MergeStatus,
    Node,
    NodeStatus,
    NodeWithVectors,
    Page,
    Period,
    Reason,
    Recall,
    Receipt,
    Report,
    SpaceStats,
    StandbyStatus,
    State,
    Stats,
    Status,
    Subgraph,
    Synced,
    WorldHit,
)
from worlddb.upkeep.changes import Change, Commit
from worlddb.upkeep.tenants.messages import Tenant, Token
from worlddb_ledger import (
    Error,
    InvalidInput,
    NotFound,
    OutcomeUnknown,
    Proof,
    Rejected,
    StoreCorrupt,
    StoreLocked,
    Unavailable,
)

__all__ = [
    "AsyncDatabase",
    "AsyncQuery",
    "AsyncTransaction",
    "AsyncWorld",
    "Backup",
    "Backups",
    "Change",
    "Commit",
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
    "Imported",
    "InvalidInput",
    "JobStatus",
    "LLMExtractor",
    "LLMSummarizer",
    "LLMVerifier",
    "Merge",
    "MergeStatus",
    "Node",
    "NodeStatus",
    "NodeWithVectors",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "Period",
    "Proof",
    "Query",
    "Reason",
    "Recall",
    "Receipt",
    "Rejected",
    "Report",
    "SpaceStats",
    "StandbyStatus",
    "State",
    "Stats",
    "Status",
    "StoreCorrupt",
    "StoreLocked",
    "Subgraph",
    "Synced",
    "Tenant",
    "Token",
    "Transaction",
    "Unavailable",
    "World",
    "WorldHit",
    "check_proof",
    "connect",
    "open",
]
