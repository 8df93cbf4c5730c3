"""The table of verbs: what each request does, what handles it, who may send it, and which public methods make it.

The executor, the sockets, HTTP, the command, MCP and the awaitable twins all read it, and refuse what it lacks.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, get_type_hints

from worlddb import limits, requests
from worlddb.core.snapshot import Snapshot
from worlddb.core.store import Store
from worlddb.dispatch.edge_handlers import register_edge_type
from worlddb.inputs.values import as_count, as_json, as_text
from worlddb.jobs import pruning
from worlddb.models.embedders import make_embedder
from worlddb.read import nodes, search
from worlddb.read.composed.world_search import search_worlds
from worlddb.read.facts import documents, holding, identity_page, merges, timeline_reads
from worlddb.read.graph.edges import list_edges
from worlddb.read.graph.query import run_query
from worlddb.read.inspection import beliefs, browsing, conflicts, standing, subjects
from worlddb.read.overview.changes import changes_since
from worlddb.read.overview.profile import profile
from worlddb.read.select import listing, rows
from worlddb.results import Receipt
from worlddb.upkeep import (
    backup,
    changes,
    consolidating,
    export,
    hashes,
    optimize,
    proving,
    reembed,
    restore,
    stats,
    verify,
)
from worlddb.upkeep.backups.making import add_backup
from worlddb.upkeep.conflicts import Settle, SettleConflict
from worlddb.upkeep.standby import messages as standby
from worlddb.upkeep.standby.applying import promote
from worlddb.upkeep.standby.copies import send_page
from worlddb.upkeep.standby.primary import send_parcel
from worlddb.upkeep.syncing import messages, receiving, sending, streams
from worlddb.upkeep.tenants import managing
from worlddb.upkeep.tenants import messages as tenancy
from worlddb.upkeep.tenants.deleting import delete_tenant
from worlddb.write.amendments import AmendNode
from worlddb.write.documents import PutDocument
from worlddb.write.endings import RetireNode, RetractNode
from worlddb.write.erase.erasure import EraseNodes, EraseWorld
from worlddb.write.erase.retention import SetRetention
from worlddb.write.events import AddEvents, check_keys
from worlddb.write.facts import AssertClaims, DefinePredicate
from worlddb.write.graph.links import ChangeLinksWrite
from worlddb.write.groups import AddGroupsWrite
from worlddb.write.identity.entities import EnsureEntityWrite
from worlddb.write.identity.merges import DecideMergeWrite
from worlddb.write.vectors import define_space
from worlddb.write.writer import Write
from worlddb_ledger import FOREVER, InvalidInput, Moment


class Effect(Enum):
    READ = auto()
    ADD = auto()
    # Stores a new version in an old one's place, each time that it is called.
    REPLACE = auto()
    # Changes what holds of what is stored. A repeat changes nothing more.
    CHANGE = auto()
    ERASE = auto()
    # Works on the store over many commits, or on its files.
    MAINTAIN = auto()


class Sender(Enum):
    """Who may send a request."""

    # It shows nothing but the log's length and hashes.
    ANYONE = auto()
    # A token that reaches every world that it names. One that names none is about the whole store.
    TOKEN = auto()
    # It names a file.
    THIS_MACHINE = auto()
    # It holds code, or an open file.
    THIS_PROCESS = auto()


@dataclass(frozen=True)
class Verb:
    request: type[requests.Request]
    # A `Write`, which is part of one commit, or a function of the request and either a snapshot or the store.
    handler: Callable[[Any, Any], Any]
    effect: Effect
    # The methods of `World`, and as "db.name" those of `Database`, with spaces between.
    methods: str = ""
    _: KW_ONLY
    sender: Sender = Sender.TOKEN
    # Whether a request names a file or a cluster, and so must come from this machine whatever `sender` says.
    names_place: Callable[[Any], bool] = lambda _: False
    # Whether an edge handler's context may make this write.
    in_handlers: bool = False
    # The methods' arguments that hold a model or name a place, and so have no place in JSON.
    withheld: str = ""
    # A server's checks of the request's fields, where it has none of that name, or another is needed.
    checks: Mapping[str, Callable[[Any, str], Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.commits and self.effect in (Effect.READ, Effect.MAINTAIN):
            raise TypeError(f"{self.request.__name__} is handled by a Write. Give it the effect of one.")

    @cached_property
    def commits(self) -> bool:
        """Such a verb can join a transaction."""
        return isinstance(self.handler, type) and issubclass(self.handler, Write)

    @cached_property
    def run(self) -> Callable[[Store, Any], Any]:
        """For a verb that does not commit."""
        if Snapshot not in get_type_hints(self.handler).values():
            return self.handler
        return lambda store, request: self.handler(store.snapshot(_latest_known_at(request)), request)

    @cached_property
    def reply(self) -> Any:
        """The type that the handler says it returns."""
        handler: Any = self.handler
        reply = get_type_hints(handler.result if self.commits else handler)["return"]
        return Receipt if self.commits and reply is object else reply


def verb_of(request: requests.Request) -> Verb:
    try:
        return VERBS[type(request)]
    except KeyError:
        raise InvalidInput(f"There is no verb for a {type(request).__name__}. Give it a row in verbs.py.") from None


def _latest_known_at(request: Any) -> int | None:
    latest = None
    for each in getattr(request, "searches", (request,)):
        if hasattr(each, "filter") and isinstance(known_at := each.filter.known_at, Moment):
            latest = known_at.us if latest is None else max(latest, known_at.us)
    return latest


def _register_edge_type(store: Store, request: requests.RegisterEdgeType) -> None:
    register_edge_type(store, request, {kind: verb.handler for kind, verb in VERBS.items() if verb.in_handlers})


def _names_local_model(request: requests.Reembed | requests.Consolidate) -> bool:
    return request.embedder is not None and make_embedder(request.embedder).source != "hub"


_TABLE = [
    Verb(requests.Add, AddEvents, Effect.ADD, "add", in_handlers=True),
    Verb(requests.AddGroups, AddGroupsWrite, Effect.ADD, "add_table", withheld="table"),
    Verb(requests.Define, DefinePredicate, Effect.ADD, "define"),
    Verb(requests.AssertFacts, AssertClaims, Effect.ADD, "assert_fact assert_facts", in_handlers=True),
    Verb(requests.EnsureEntity, EnsureEntityWrite, Effect.ADD, "entity"),
    Verb(
        requests.Put,
        PutDocument,
        Effect.REPLACE,
        "put",
        checks={"value": lambda value, what: as_json(value, what, limits.METADATA_DEPTH)},
    ),
    Verb(requests.Amend, AmendNode, Effect.REPLACE, "amend"),
    Verb(requests.Retire, RetireNode, Effect.CHANGE, "retire", in_handlers=True),
    Verb(requests.Retract, RetractNode, Effect.CHANGE, "retract", in_handlers=True),
    Verb(requests.ChangeLinks, ChangeLinksWrite, Effect.CHANGE, "link link_many unlink", in_handlers=True),
    Verb(requests.DecideMerge, DecideMergeWrite, Effect.CHANGE, "accept_merge reject_merge undo_merge"),
    Verb(requests.Erase, EraseNodes, Effect.ERASE, "erase"),
    Verb(requests.EraseAll, EraseWorld, Effect.ERASE, "erase_all"),
    Verb(requests.Retain, SetRetention, Effect.ERASE, "retain"),
    # Reads of a world.
    Verb(requests.Search, search.search, Effect.READ, "search search_many"),
    Verb(requests.SearchAcross, search.search_across, Effect.READ, "db.search_many"),
    Verb(requests.SearchWorlds, search_worlds, Effect.READ, "search_worlds"),
    Verb(requests.Ask, proving.recall_with_proofs, Effect.READ, "recall"),
    Verb(requests.Get, nodes.get, Effect.READ, "get"),
    Verb(requests.GetByPrefix, nodes.get_by_prefix, Effect.READ, "get"),
    Verb(requests.GetByKey, nodes.get_by_key, Effect.READ, "get"),
    Verb(requests.GetDocument, documents.get_document, Effect.READ, "get"),
    Verb(requests.GetVersions, documents.get_versions, Effect.READ, "versions"),
    Verb(requests.GetState, timeline_reads.state, Effect.READ, "state"),
    Verb(requests.GetHistory, timeline_reads.history, Effect.READ, "history"),
    Verb(requests.ListFacts, holding.list_facts, Effect.READ, "facts"),
    Verb(requests.GetProfile, profile, Effect.READ, "profile"),
    Verb(requests.GetChangesSince, changes_since, Effect.READ, "changes_since"),
    Verb(requests.GetIdentity, identity_page.identity, Effect.READ, "identity"),
    Verb(requests.ListMerges, merges.list_merges, Effect.READ, "merges"),
    Verb(requests.ListWorlds, listing.list_worlds, Effect.READ, "worlds"),
    Verb(requests.List, listing.list_page, Effect.READ, "list"),
    Verb(requests.ListRows, rows.list_rows, Effect.READ, "to_arrow"),
    Verb(requests.Count, listing.count, Effect.READ, "count"),
    Verb(requests.GetEdges, list_edges, Effect.READ, "edges"),
    Verb(requests.RunQuery, run_query, Effect.READ, "query"),
    Verb(requests.GetWorldHash, hashes.world_hash, Effect.READ, "hash"),
    Verb(requests.Prove, proving.prove, Effect.READ, "db.prove"),
    # A sync, whose method sends these to two stores.
    Verb(messages.Meet, streams.meet, Effect.READ, checks=messages.CHECKS),
    Verb(messages.Send, sending.send, Effect.READ, "sync_to", withheld="other", checks=messages.CHECKS),
    Verb(messages.Receive, receiving.receive, Effect.MAINTAIN, checks=messages.CHECKS),
    # The store as a whole.
    Verb(requests.GetHead, stats.head, Effect.READ, "db.head", sender=Sender.ANYONE),
    Verb(
        requests.ProveConsistency, proving.prove_consistency, Effect.READ, "db.prove_consistency", sender=Sender.ANYONE
    ),
    Verb(requests.GetChanges, changes.changes, Effect.READ, "db.changes"),
    Verb(requests.GetStats, stats.stats, Effect.READ, "db.stats"),
    Verb(requests.Verify, verify.verify, Effect.READ, "db.verify"),
    Verb(requests.DefineSpace, define_space, Effect.ADD, "db.define_space"),
    Verb(requests.RetainLog, pruning.retain_log, Effect.MAINTAIN, "db.retain_log"),
    Verb(requests.Optimize, optimize.optimize, Effect.MAINTAIN, "db.optimize"),
    Verb(requests.Rebuild, verify.rebuild, Effect.MAINTAIN, "db.rebuild"),
    Verb(requests.Reembed, reembed.reembed, Effect.MAINTAIN, "db.reembed", names_place=_names_local_model),
    Verb(
        requests.Consolidate,
        consolidating.consolidate,
        Effect.MAINTAIN,
        "db.consolidate",
        withheld="extractor summarizer embedder ray ray_workers ray_gpus",
        names_place=lambda request: request.cluster is not None or _names_local_model(request),
    ),
    Verb(
        requests.AddBackup,
        add_backup,
        Effect.MAINTAIN,
        "db.backup",
        withheld="path to",
        names_place=lambda request: request.place is not None,
        checks={"place": as_text, "keep": as_count},
    ),
    # A server's tenants and tokens.
    *(
        Verb(request, handler, effect, methods, checks=tenancy.CHECKS)
        for request, handler, effect, methods in (
            (tenancy.CreateTenant, managing.create_tenant, Effect.ADD, "db.create_tenant"),
            (tenancy.ListTenants, managing.list_tenants, Effect.READ, "db.tenants"),
            (tenancy.GetTenant, managing.get_tenant, Effect.READ, "db.tenant"),
            (tenancy.LimitTenant, managing.limit_tenant, Effect.CHANGE, "db.limit_tenant"),
            (tenancy.SuspendTenant, managing.suspend_tenant, Effect.CHANGE, "db.suspend_tenant db.resume_tenant"),
            (tenancy.DeleteTenant, delete_tenant, Effect.MAINTAIN, "db.delete_tenant"),
            (tenancy.CreateToken, managing.create_token, Effect.ADD, "db.create_token"),
            (tenancy.ListTokens, managing.list_tokens, Effect.READ, "db.tokens"),
            (tenancy.RevokeToken, managing.revoke_token, Effect.CHANGE, "db.revoke_token"),
        )
    ),
    # Between a standby and its primary.
    Verb(standby.GetParcel, send_parcel, Effect.READ, checks={"asked": lambda value, _: value}),
    Verb(standby.GetPage, send_page, Effect.READ, checks={"page": partial(as_count, limit=FOREVER, least=0)}),
    Verb(standby.Promote, promote, Effect.MAINTAIN, sender=Sender.THIS_MACHINE),
    # Files and code.
    Verb(requests.Backup, backup.backup, Effect.READ, sender=Sender.THIS_MACHINE),
    Verb(requests.Export, export.export, Effect.READ, "export", sender=Sender.THIS_MACHINE),
    Verb(requests.Restore, restore.restore, Effect.MAINTAIN, "import_file", sender=Sender.THIS_MACHINE),
    Verb(export.ExportStream, export.export_stream, Effect.READ, sender=Sender.THIS_PROCESS),
    Verb(restore.RestoreStream, restore.restore_stream, Effect.MAINTAIN, sender=Sender.THIS_PROCESS),
    Verb(
        requests.RegisterEdgeType,
        _register_edge_type,
        Effect.MAINTAIN,
        "register_edge_type",
        sender=Sender.THIS_PROCESS,
    ),
    # For imports, MCP and the explorer.
    Verb(requests.GetModels, stats.models, Effect.READ, sender=Sender.THIS_MACHINE),
    Verb(requests.HasKey, nodes.has_key, Effect.READ),
    Verb(requests.CheckKeys, check_keys, Effect.READ),
    Verb(optimize.FinishIndexes, optimize.finish_indexes, Effect.MAINTAIN),
    Verb(Settle, SettleConflict, Effect.CHANGE, checks={"retracts": lambda value, _: value}),
    Verb(browsing.InspectWorld, browsing.inspect_world, Effect.READ),
    Verb(browsing.InspectNames, browsing.inspect_names, Effect.READ),
    Verb(browsing.InspectTurns, browsing.inspect_turns, Effect.READ),
    Verb(requests.InspectNodes, standing.inspect_nodes, Effect.READ),
    Verb(requests.InspectSubject, subjects.inspect_subject, Effect.READ),
    Verb(requests.InspectBeliefs, beliefs.inspect_beliefs, Effect.READ),
    Verb(requests.InspectNeighbours, subjects.inspect_neighbours, Effect.READ),
    Verb(requests.InspectConflicts, conflicts.inspect_conflicts, Effect.READ),
    Verb(requests.InspectCommits, changes.inspect_commits, Effect.READ),
]
VERBS = {verb.request: verb for verb in _TABLE}
