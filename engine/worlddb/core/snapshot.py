"""`Snapshot`: the store as of one commit, which is all that a read is given."""

from collections.abc import Callable
from typing import NamedTuple

from worlddb.core.device import Device
from worlddb.core.edge_registry import Registry
from worlddb.core.usage import Usage
from worlddb.index.cache import Caches
from worlddb.index.vectors.ann import Ann, Method
from worlddb.index.vectors.space import Space
from worlddb.index.view import View
from worlddb.models.embedding import Embedding
from worlddb.models.rerankers import Reranker
from worlddb.models.verifiers import Verifier
from worlddb_kernels import Kernels
from worlddb_ledger import Ledger, Worlds


class Snapshot(NamedTuple):
    """It never changes, so a read takes no lock. The ledger may be further on, and reads cut it off at `view.tip`."""

    view: View
    ledger: Ledger
    worlds: Worlds
    # The model whose queries may be compared with the view's vectors.
    embedding: Embedding
    # Shared with other snapshots. Each entry says what it was made from, so no commit has to clear any.
    caches: Caches
    device: Device
    reranker: Reranker | None
    verifier: Verifier | None
    half_life_us: int | None
    uses: Usage
    edge_types: Registry
    # Builds the index that a search's `plan` insists on.
    forced_ann: Callable[[Space, Method], Ann | None]

    @property
    def kernels(self) -> Kernels:
        return self.device.cpu
