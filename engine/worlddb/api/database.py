"""`Database`: an open store, in this process or behind a server."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, cast, get_args

from worlddb import limits, requests
from worlddb.api.arguments import (
    as_cluster,
    as_destination,
    as_duration_us,
    as_head,
    as_model,
    as_progress,
    check_models,
)
from worlddb.api.searches import as_searches
from worlddb.api.transaction import Transaction
from worlddb.api.world import World, no_such_method
from worlddb.dispatch.executor import Executor
from worlddb.inputs.values import WorldPath, as_batch, as_count, as_id, as_name, as_path
from worlddb.jobs.consolidation.passes import Consolidation
from worlddb.models.extractors import Extractor
from worlddb.models.summarizers import Summarizer
from worlddb.results import Head, Hit, Report, Stats
from worlddb.upkeep.changes import Commit
from worlddb.upkeep.tenants import messages as tenancy
from worlddb.upkeep.tenants.messages import Tenant, Token, as_limits, as_tenant
from worlddb_ledger import Dtype, InvalidInput, Metric, OnProgress, Proof


class Database:
    """An open store. Any thread of the process may use it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    if not TYPE_CHECKING:
        __getattr__ = no_such_method

    def world(self, path: WorldPath = "") -> World:
        """Return the world at `path`, such as "acme/nia", or the root if it is left out.

        Give a tuple when a segment holds a slash. The world is created by its first write.
        """
        return World(self._executor.run, as_path(path))

    def transaction(self) -> Transaction:
        """Return a transaction, whose writes are stored all or none.

        Use it as `with db.transaction() as tx:`, and write through `tx.world(path)`.
        """
        return Transaction(self._executor)

    def search_many(self, searches: Iterable[Mapping[str, Any]]) -> list[list[Hit]]:
        """Run searches in any worlds as one batch. Each is a dict of `world` and the arguments of `World.search`."""
        batch = as_searches(as_batch(searches, "searches"))
        hits: list[list[Hit]] = self._executor.run(requests.SearchAcross(batch))
        return hits

    def head(self) -> Head:
        """Return the last commit's number and the Merkle root of the log. Keep one elsewhere, to verify against."""
        head: Head = self._executor.run(requests.GetHead())
        return head

    def prove(self, id: str, *, head: Head | None = None) -> Proof:
        """Return a proof that the node, with its content, is in the log at `head`, or at the latest one."""
        proof: Proof = self._executor.run(requests.Prove(as_id(id), None if head is None else as_head(head, "head")))
        return proof

    def prove_consistency(self, earlier: Head, *, head: Head | None = None) -> Proof:
        """Return a proof that the log has only been added to since the head `earlier`.

        The proof reaches up to `head`, or the latest one.
        """
        later = None if head is None else as_head(head, "head")
        proof: Proof = self._executor.run(requests.ProveConsistency(as_head(earlier, "earlier"), later))
        return proof

    def verify(self, since: Head | None = None, *, progress: OnProgress | None = None) -> Report:
        """Check the whole store for damage, and that its log continues from the head `since`.

        `progress(step, done, total)` is called as it goes. Space that a purge frees meanwhile comes back only when it
        returns.
        """
        request = requests.Verify(None if since is None else as_head(since, "since"), as_progress(progress))
        report: Report = self._executor.run(request)
        return report

    def changes(self, since: int | Head = 0) -> Iterator[Commit]:
        """Yield the commits after `since`, in order, until there are no more."""
        return self._changes(as_count(since.tx if isinstance(since, Head) else since, "since", 2**63, least=0))

    def backup(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        to: str | os.PathLike[str] | None = None,
        keep: int | None = None,
    ) -> Head:
        """Back up the store while writes go on, and return the backup's head.

        `path` is a new folder for a whole copy, which opens as a store. `to` is a folder or "s3://bucket/prefix" that
        holds `Backups`, and is sent only what has changed; `keep` then drops all but that many. With neither, a server
        backs up to the place that it was started with.
        """
        folder, place, count = as_destination(path, to, keep)
        head: Head = (
            self._executor.run(requests.AddBackup(place, count)).head
            if folder is None
            else self._executor.run(requests.Backup(folder))
        )
        return head

    def define_space(
        self, name: str, *, metric: str = "cosine", dtype: str = "float32", dimensions: int | None = None
    ) -> None:
        """Say how a vector space compares ("cosine", "dot" or "l2") and stores ("float32" or "float16") its vectors.

        It is optional, and comes before the space's first vector. `dimensions` fixes their length at once.
        """
        if not isinstance(metric, str) or metric not in get_args(Metric):
            raise InvalidInput(f"metric is {metric!r}. Use 'cosine', 'dot' or 'l2'.")
        if not isinstance(dtype, str) or dtype not in get_args(Dtype):
            raise InvalidInput(f"dtype is {dtype!r}. Use 'float32' or 'float16'.")
        length = None if dimensions is None else as_count(dimensions, "dimensions", limits.DIMENSIONS)
        self._executor.run(
            requests.DefineSpace(as_name(name, "name"), cast(Metric, metric), cast(Dtype, dtype), length)
        )

    def reembed(self, embedder: object, *, progress: OnProgress | None = None) -> None:
        """Embed every memory with another model, and then switch to it. If it is cut short, call it again.

        `progress(step, done, total)` is called between batches, with "embedding" or "deleting". Raise from it to stop.
        A call with another model starts over.
        """
        self._executor.run(requests.Reembed(as_model(embedder), as_progress(progress)))

    def stats(self) -> Stats:
        """Return the store's counts, its size on disk, and the work that waits or has failed."""
        stats: Stats = self._executor.run(requests.GetStats())
        return stats

    def consolidate(
        self,
        *,
        dry_run: bool = False,
        extractor: Extractor | None = None,
        summarizer: Summarizer | None = None,
        embedder: object = None,
        ray: str | None = None,
        ray_workers: int | None = None,
        ray_gpus: float = 0,
        progress: OnProgress | None = None,
    ) -> Consolidation:
        """Extract facts from what is new, infer edges, find contradictions, summarize and apply retention.

        It takes all that is new, whatever its age. A model that is given does again what another did. `ray` is the
        address of a cluster to run the models on. If it is cut short, call it again.

        A dry run calls no model, so of the models' work it counts only the events to read and the summaries of level 1.
        """
        check_models(extractor, summarizer)
        cluster = as_cluster(ray, ray_workers, ray_gpus)
        request = requests.Consolidate(
            bool(dry_run), extractor, summarizer, as_model(embedder), cluster, as_progress(progress)
        )
        report: Consolidation = self._executor.run(request)
        return report

    def retain_log(self, max_age: timedelta | None) -> None:
        """Keep only the last `max_age` of the log of commits, or all of it for None. What is not erased stays."""
        self._executor.run(requests.RetainLog(as_duration_us(max_age, "max_age", may_be_zero=True)))

    def optimize(self) -> None:
        """Apply retention, remove erased bytes from the files and merge the indexes, all without delay.

        It does so even where retention waits after a jump of the clock.
        """
        self._executor.run(requests.Optimize())

    def rebuild(self) -> None:
        """Make every index again from the ledger, which needs no model. Reads go on meanwhile."""
        self._executor.run(requests.Rebuild())

    def create_tenant(
        self,
        name: str,
        *,
        calls_per_second: int | None = None,
        concurrent_calls: int | None = None,
        max_bytes: int | None = None,
    ) -> Tenant:
        """Create a tenant: a top-level world with its own tokens and limits on a server.

        A limit that is left out has its default.
        """
        request = tenancy.CreateTenant(as_tenant(name), as_limits(calls_per_second, concurrent_calls, max_bytes))
        tenant: Tenant = self._executor.run(request)
        return tenant

    def tenants(self) -> list[Tenant]:
        """Return every tenant, with its limits and its usage, in the order of their names."""
        tenants: list[Tenant] = self._executor.run(tenancy.ListTenants())
        return tenants

    def tenant(self, name: str) -> Tenant:
        """Return one tenant's limits and usage. Its own token may ask."""
        tenant: Tenant = self._executor.run(tenancy.GetTenant((as_name(name, "The tenant's name"),)))
        return tenant

    def limit_tenant(
        self,
        name: str,
        *,
        calls_per_second: int | None = None,
        concurrent_calls: int | None = None,
        max_bytes: int | None = None,
        reset: bool = False,
    ) -> Tenant:
        """Change a tenant's limits. Those left out stay or, with `reset`, go back to their defaults."""
        given = as_limits(calls_per_second, concurrent_calls, max_bytes)
        tenant: Tenant = self._executor.run(tenancy.LimitTenant(as_name(name, "The tenant's name"), given, bool(reset)))
        return tenant

    def suspend_tenant(self, name: str) -> Tenant:
        """Refuse the tenant's tokens, and keep its data."""
        tenant: Tenant = self._executor.run(tenancy.SuspendTenant(as_name(name, "The tenant's name"), True))
        return tenant

    def resume_tenant(self, name: str) -> Tenant:
        """Let a suspended tenant's tokens work again."""
        tenant: Tenant = self._executor.run(tenancy.SuspendTenant(as_name(name, "The tenant's name"), False))
        return tenant

    def delete_tenant(self, name: str) -> int:
        """Revoke the tenant's tokens, erase its world for good, and return how many memories that had."""
        erased: int = self._executor.run(tenancy.DeleteTenant(as_name(name, "The tenant's name")))
        return erased

    def create_token(
        self,
        name: str,
        *,
        tenant: str | None = None,
        inside: WorldPath = "",
        root: bool = False,
        write: bool = False,
        expires_in: timedelta | None = None,
    ) -> Token:
        """Make a token for a `tenant`, or a world `inside` it, or with `root` for the whole store.

        Its secret is shown only now. From the first token on, the store's server needs tokens.
        """
        if bool(root) == (tenant is not None) or (root and as_path(inside)):
            raise InvalidInput("Say what the token reaches: give either a tenant, or root for the whole store.")
        age_us = as_duration_us(expires_in, "expires_in")
        if expires_in is not None:
            limits.check_limit(expires_in.days, limits.TOKEN_DAYS - 1, "Days in expires_in", "Leave it out for never.")
        owner = None if tenant is None else as_name(tenant, "tenant")
        request = tenancy.CreateToken(as_name(name, "The token's name"), owner, as_path(inside), bool(write), age_us)
        token: Token = self._executor.run(request)
        return token

    def tokens(self, *, tenant: str | None = None) -> list[Token]:
        """Return every token, or one tenant's, without their secrets."""
        request = tenancy.ListTokens(None if tenant is None else as_name(tenant, "tenant"))
        tokens: list[Token] = self._executor.run(request)
        return tokens

    def revoke_token(self, token_id: str) -> Token:
        """End the token with that id for good, even if a file of tokens still lists it."""
        token: Token = self._executor.run(tenancy.RevokeToken(as_name(token_id, "token_id")))
        return token

    def close(self) -> None:
        """Let the calls under way finish, and release the store."""
        self._executor.close()

    def _changes(self, since: int) -> Iterator[Commit]:
        is_afresh = not since
        while page := self._executor.run(requests.GetChanges(since, is_afresh)):
            yield from page
            since = page[-1].tx
