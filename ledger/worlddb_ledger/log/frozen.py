"""A view of the ledger that no later write changes, read afresh from its files."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from worlddb_ledger.errors import Unavailable
from worlddb_ledger.log.reader import Reader
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.segments.layers import Layers


class _Frozen(Reader):
    @property
    def places_era(self) -> int:
        return 0


@contextmanager
def frozen_reader(ledger_folder: Path) -> Iterator[Reader]:
    """A follower that never catches up. It shares no cache with the store, so it meets damage that a cache hides."""
    with ExitStack() as resources:
        try:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        except OSError as error:
            raise Unavailable(f"Cannot make a temporary folder: {error.strerror}. Check TMPDIR.") from error
        storage = Storage(ledger_folder, follow_in=scratch)
        resources.callback(storage.close)
        # It catches up only here, if the owner has just replaced a segment.
        layers = Layers(storage, ledger_folder, storage.catch_up)
        layers.reread()
        yield _Frozen(layers)
