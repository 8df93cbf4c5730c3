"""Deletes a tenant: shuts it out in one write, and then erases it in commits that others' writes can pass between."""

from functools import partial

from msgspec.structs import replace
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.requests import EraseAll
from worlddb.upkeep.tenants import metering, rows
from worlddb.upkeep.tenants.managing import no_tenant
from worlddb.upkeep.tenants.messages import DeleteTenant
from worlddb.upkeep.tenants.rows import TenantRow
from worlddb.write.commit import commit
from worlddb.write.erase.cascade import Erasure
from worlddb.write.erase.erasure import EraseWorld
from worlddb.write.writer import Outcome, Writer
from worlddb_ledger import Cause, Draft, Unavailable

_NODES_PER_COMMIT = 256


def delete_tenant(store: Store, request: DeleteTenant) -> int:
    """Return how many memories were erased."""
    row, erased = shut_out(store, request), 0
    # Shows the writes that got in just before.
    store.commit(lambda _: None)
    view = store.view()
    if (world := store.worlds.find(store.ledger, (row.name,), view.tip.node_count)) is not None:
        memories = view.tagged(Tag.MEMBER.of(world.number)) - view.erased()
        # It would keep the files that a purge replaces.
        del view
        for end in range(len(memories), _NODES_PER_COMMIT, -_NODES_PER_COMMIT):
            if store.jobs.closing.is_set():
                raise Unavailable("The store is closing. The tenant is shut out: delete it again to erase the rest.")
            store.view()
            erased += store.commit(partial(_erase, store, memories[end - _NODES_PER_COMMIT : end]))[0]
        metering.forget(store, world.number)
    last = _EraseTheRest(store, row)
    last.prepare()
    return erased + commit(store, [last]).erased


def shut_out(store: Store, request: DeleteTenant) -> TenantRow:
    """A world may be deleted that is no tenant yet, since a file that the store has never seen may have its tokens."""

    def build(draft: Draft) -> TenantRow:
        name = request.tenant
        if (row := rows.find_tenant(draft, name)) is None:
            if store.worlds.find(draft, (name,), draft.node_count) is None:
                raise no_tenant(name)
            row = rows.new_tenant(store, name)
        if row.state == "deleting":
            return row
        for hashed, token in rows.tokens(draft).items():
            if token.world[:1] == (name,):
                rows.revoke(draft, hashed, token)
        rows.put(draft, rows.DELETED + rows.digest(name), store.ledger.clock_us())
        return rows.put_tenant(draft, replace(row, state="deleting"))

    return rows.change(store, build)


def _erase(store: Store, nodes: BitMap, draft: Draft) -> int:
    return Erasure(Writer(store, draft, ()), Cause.ASKED).run(nodes)


class _EraseTheRest(EraseWorld):
    def __init__(self, store: Store, row: TenantRow) -> None:
        super().__init__(store, EraseAll((row.name,)))
        self._row = row

    def apply(self, writer: Writer) -> Outcome:
        # Another call may have finished first, and the name may be a new tenant's by now.
        if rows.find_tenant(writer.draft, self._row.name) == self._row:
            # So that there is an erasure even if it stored nothing: its purge takes the rows out of the files.
            self.store.worlds.ensure(writer.draft, self.world)
            super().apply(writer)
            rows.put(writer.draft, rows.TENANT + rows.digest(self._row.name), None)
        return []
