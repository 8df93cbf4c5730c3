"""What happened, and what held when. These names are the ledger's whole interface."""

from worlddb_ledger.copying import copy_ledger, copy_rows, rows_to_copy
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
from worlddb_ledger.folder import FORMAT_VERSION, Folder
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.batches import Batch, read_batches, read_columns
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.entries import (
    HIDDEN_LINKS,
    INFERRED,
    MEMORIES,
    PLACES,
    REGISTERED_LINKS,
    Cause,
    Change,
    EdgeEntry,
    EndEntry,
    Entry,
    EraseEntry,
    FactEntry,
    Kind,
    Link,
    NodeEntry,
    Progress,
    RetractEntry,
    Task,
    TaskEntry,
    nodes_named,
)
from worlddb_ledger.log.frozen import frozen_reader
from worlddb_ledger.log.journal import Bookmark, Settings
from worlddb_ledger.log.merkle import HASH_BYTES, TREE, Subtrees, sibling_spans
from worlddb_ledger.log.moments import BEGINNING, DAY_US, FOREVER, Moment
from worlddb_ledger.log.numbering import Renumbered
from worlddb_ledger.log.reader import Reader, vector_key
from worlddb_ledger.log.records import (
    ENTRY,
    MARK_BYTES,
    NONCE_BYTES,
    Body,
    Commit,
    Content,
    Erased,
    Stored,
    Tip,
    contents_of,
    could_correct,
    decode,
    encode,
    make_mark,
    nonces,
)
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.log.values import Scalar, Value, entity_in, entity_key
from worlddb_ledger.migrations import check_sound, write_aside
from worlddb_ledger.opening import open_ledger
from worlddb_ledger.proofs.log_audit import LogAudit
from worlddb_ledger.proofs.portable import PROOF_VERSION, Head, Proof, Step, holds
from worlddb_ledger.proofs.table_audit import find_differences, repair_tables
from worlddb_ledger.proofs.world_hash_audit import find_hash_problem
from worlddb_ledger.proofs.world_hashes import WorldHashes
from worlddb_ledger.pruning.forgetting import keep_stubs_named
from worlddb_ledger.pruning.steps import prune_step
from worlddb_ledger.replaying import Shipped, check_continues, replay, ship
from worlddb_ledger.rocks.families import Family, Row, Source
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.rocks.tuning import Buffers
from worlddb_ledger.segments.parcels import OutOfReach, Parcel
from worlddb_ledger.segments.purging import purge_ledger
from worlddb_ledger.segments.vectors import SealedVectors
from worlddb_ledger.segments.writing import stretches
from worlddb_ledger.series import Series, copy_series, series_of
from worlddb_ledger.state import periods, tables
from worlddb_ledger.state.containment import containers
from worlddb_ledger.state.definitions import is_single, own_definition
from worlddb_ledger.state.draft_graph import DraftGraph
from worlddb_ledger.state.graph import ABOUT, LINKS, Graph, closure
from worlddb_ledger.state.identities import add_alias, alias_numbers, aliases_of, kind_of, named
from worlddb_ledger.state.periods import Period
from worlddb_ledger.state.proposals import proposal_mark
from worlddb_ledger.state.stubs import is_spent
from worlddb_ledger.state.tables import (
    INCOMING,
    OUTGOING,
    STARTS,
    THREE_NUMBERS,
    TIME_BIAS,
    pack,
    pack_time,
    unpack,
)
from worlddb_ledger.state.timelines import Timeline, retired_at
from worlddb_ledger.state.vectors import (
    DEFAULT_SPACE,
    SPAN_BYTES,
    Dtype,
    EmbedderRecord,
    Metric,
    SpaceRecord,
    Spare,
    all_spaces,
    pack_attachment,
    pack_each,
    read_attachments,
    read_embedder,
    read_generation,
    read_rows,
    read_spaces,
    read_spare,
    served_spaces,
    space_numbered,
    unpack_attachments,
    unpurged_nodes,
    unused_space,
    write_embedder,
    write_space,
    write_spare,
)
from worlddb_ledger.state.worlds import ROOT, Place, Worlds
from worlddb_ledger.system.files import folder_bytes, replacing, sync_logs, sync_path
from worlddb_ledger.system.gil import LIGHT, callers, sharing_gil, yield_gil
from worlddb_ledger.system.progress import OnProgress, no_progress
from worlddb_ledger.system.slices import slices
from worlddb_ledger.system.threads import Seats, start_thread, uninterrupted, usable_cores

__all__ = [
    "ABOUT",
    "BEGINNING",
    "DAY_US",
    "DEFAULT_SPACE",
    "ENTRY",
    "FOREVER",
    "FORMAT_VERSION",
    "HASH_BYTES",
    "HIDDEN_LINKS",
    "INCOMING",
    "INFERRED",
    "LIGHT",
    "LINKS",
    "MARK_BYTES",
    "MEMORIES",
    "NONCE_BYTES",
    "OUTGOING",
    "PLACES",
    "PROOF_VERSION",
    "REGISTERED_LINKS",
    "ROOT",
    "SPAN_BYTES",
    "STARTS",
    "THREE_NUMBERS",
    "TIME_BIAS",
    "TREE",
    "Batch",
    "Body",
    "Bookmark",
    "Buffers",
    "Cause",
    "Change",
    "Commit",
    "Content",
    "Draft",
    "DraftGraph",
    "Dtype",
    "EdgeEntry",
    "EmbedderRecord",
    "EndEntry",
    "Entry",
    "EraseEntry",
    "Erased",
    "Error",
    "FactEntry",
    "Family",
    "Folder",
    "Graph",
    "Head",
    "InvalidInput",
    "Kind",
    "Ledger",
    "Link",
    "LogAudit",
    "Metric",
    "Moment",
    "NodeEntry",
    "NotFound",
    "OnProgress",
    "OutOfReach",
    "OutcomeUnknown",
    "Parcel",
    "Period",
    "Place",
    "Progress",
    "Proof",
    "Reader",
    "Rejected",
    "Renumbered",
    "RetractEntry",
    "Row",
    "Scalar",
    "SealedVectors",
    "Seats",
    "Series",
    "Setting",
    "Settings",
    "Shipped",
    "Source",
    "SpaceRecord",
    "Spare",
    "Step",
    "Storage",
    "StoreCorrupt",
    "StoreLocked",
    "Stored",
    "Subtrees",
    "Task",
    "TaskEntry",
    "Timeline",
    "Tip",
    "Unavailable",
    "Value",
    "WorldHashes",
    "Worlds",
    "add_alias",
    "alias_numbers",
    "aliases_of",
    "all_spaces",
    "callers",
    "check_continues",
    "check_sound",
    "closure",
    "containers",
    "contents_of",
    "copy_ledger",
    "copy_rows",
    "copy_series",
    "could_correct",
    "decode",
    "encode",
    "entity_in",
    "entity_key",
    "find_differences",
    "find_hash_problem",
    "folder_bytes",
    "frozen_reader",
    "holds",
    "is_single",
    "is_spent",
    "keep_stubs_named",
    "kind_of",
    "make_mark",
    "named",
    "no_progress",
    "nodes_named",
    "nonces",
    "open_ledger",
    "own_definition",
    "pack",
    "pack_attachment",
    "pack_each",
    "pack_time",
    "periods",
    "proposal_mark",
    "prune_step",
    "purge_ledger",
    "read_attachments",
    "read_batches",
    "read_columns",
    "read_embedder",
    "read_generation",
    "read_rows",
    "read_spaces",
    "read_spare",
    "repair_tables",
    "replacing",
    "replay",
    "retired_at",
    "rows_to_copy",
    "series_of",
    "served_spaces",
    "sharing_gil",
    "ship",
    "sibling_spans",
    "slices",
    "space_numbered",
    "start_thread",
    "stretches",
    "sync_logs",
    "sync_path",
    "tables",
    "uninterrupted",
    "unpack",
    "unpack_attachments",
    "unpurged_nodes",
    "unused_space",
    "usable_cores",
    "vector_key",
    "write_aside",
    "write_embedder",
    "write_space",
    "write_spare",
    "yield_gil",
]
