"""`reembed`: fills the next generation of vectors with another model, switches to it, and deletes the last.

Where there was no model, the last generation is the caller's, and is kept as a named space.
"""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from worlddb.core.capacity import check_capacity
from worlddb.core.store import Store
from worlddb.index.view import View
from worlddb.jobs.consolidation.workers import Workers, result_of
from worlddb.models.embedders import Embedder, make_embedder
from worlddb.models.embedding import EMBEDDED_DTYPE, Embedding, record_of
from worlddb.models.spaces import in_type_of, keep_as_original
from worlddb.requests import Reembed
from worlddb.write.items import attachments
from worlddb_ledger import (
    MEMORIES,
    Draft,
    InvalidInput,
    Ledger,
    OnProgress,
    Reader,
    Rejected,
    Spare,
    Tip,
    Unavailable,
    no_progress,
    read_embedder,
    read_spare,
    write_embedder,
    write_spare,
)

# A batch ends at whichever comes first. It is the most that a crash makes us embed twice.
_BATCH_NODES = 256
_BATCH_CHARACTERS = 1 << 18


def reembed(store: Store, request: Reembed) -> None:
    store.check_writable()
    if request.embedder is None:
        raise InvalidInput("reembed needs a model. Pass a hub name, a folder or an object.")
    model = make_embedder(request.embedder, store.device.choice)
    try:
        if model.source == "hub":
            model.digest()
    except Unavailable as error:
        # The hub has answered, so trying again cannot help.
        if isinstance(error.__cause__, FileNotFoundError):
            raise InvalidInput(str(error)) from None
        raise
    reembed_with(store, model, request.progress or no_progress)


def is_embedded_by(store: Store, model: Embedder) -> bool:
    """Whether a switch to that model is complete."""
    record = store.embedding.record
    return (record.name, record.digest) == (model.name, model.digest()) and read_spare(store.ledger) is None


def reembed_with(store: Store, model: Embedder, progress: OnProgress, workers: Workers | None = None) -> None:
    """`workers` have the same model, and embed all but what is written while they work."""
    if store.reembedding.locked():
        raise Rejected("This store is being embedded again already. Wait for that call to return.")
    with store.reembedding:
        _reembed(store, model, progress, workers)


def _reembed(store: Store, model: Embedder, progress: OnProgress, workers: Workers | None) -> None:
    ledger = store.ledger
    # Read under the lock, which first settles a write whose outcome was unknown.
    spare = ledger.maintain(read_spare)
    store.follow_embedder()
    current = store.embedding.record
    dimensions = model.dimensions() or model.embed_passages(["How long is a vector?"]).shape[1]
    # A model's space that was defined as float32, or has the caller's vectors too, stays so.
    dtype = current.dtype if current.name is not None and current.dtype else EMBEDDED_DTYPE
    target = record_of(model, dimensions, current.generation + 1, dtype)
    if spare is not None and spare.embedder != target:
        _delete_spare(ledger, progress)
        if spare.embedder.generation < current.generation and current == replace(target, generation=current.generation):
            # The same call was cut short after its switch.
            store.embedding.supply(model)
            return
        spare = None
    filling = _Filling(ledger, Embedding(ledger, model, store.device.choice, target), spare.cursor if spare else 0)
    filled = filling.catch_up(progress, workers)

    def switch(view: View, draft: Draft) -> None:
        filling.finish(draft)
        earlier = read_embedder(draft) or current
        write_embedder(draft, target)
        if earlier.name is None and earlier.dimensions:
            keep_as_original(draft, earlier.space)
            write_spare(draft, None)
        else:
            write_spare(draft, Spare(earlier, draft.node_count))
        check_capacity(draft, view)

    def go_over(view: View, use_view: Callable[[], None]) -> None:
        # Projecting took a while, and writes went on.
        filling.catch_up(no_progress)
        store.switch_embedder(filling.embedding, partial(switch, view), use_view)

    store.index.replace(View(generation=target.generation), filled, go_over)
    _delete_spare(ledger, progress)


class _Filling:
    """Gives the nodes their next vectors, in the order of their numbers."""

    def __init__(self, ledger: Ledger, embedding: Embedding, cursor: int) -> None:
        self._ledger, self.embedding, self._cursor = ledger, embedding, cursor

    def catch_up(self, progress: OnProgress, workers: Workers | None = None) -> Tip:
        """Follow the writers for as long as that gains on them, and return the tip that is filled."""
        while True:
            tip = self._ledger.durable
            behind = tip.node_count - self._cursor
            for batch, end in self._embedded(self._ledger, tip.node_count, workers):
                self._ledger.maintain(partial(self._store, batch, end))
                self._cursor = end
                progress("embedding", end, tip.node_count)
            if not 0 < self._ledger.durable.node_count - self._cursor < behind:
                return tip

    def finish(self, draft: Draft) -> None:
        """Embed the rest while writes wait, so that a busy writer cannot put the switch off for ever."""
        for batch, end in self._embedded(draft, draft.node_count, None):
            self._attach(draft, batch)
            self._cursor = end

    def _store(self, batch: dict[int, bytes], end: int, draft: Draft) -> None:
        self._attach(draft, batch)
        write_spare(draft, Spare(self.embedding.record, end))

    def _embedded(self, reader: Reader, until: int, workers: Workers | None) -> Iterator[tuple[dict[int, bytes], int]]:
        """Yield the attachments of each next few nodes, and the number after them."""
        batches, embed = _batches(reader, self._cursor, until), self.embedding.passages
        fits = self.embedding.model().reads_whole
        here = ((label, attachments(embed, fits, texts) if texts else ()) for label, texts in batches)
        for (numbers, end), packed in here if workers is None else workers.map("embed", batches):
            yield {number: each for number, (each, _) in zip(numbers, result_of(packed), strict=True)}, end

    def _attach(self, draft: Draft, batch: dict[int, bytes]) -> None:
        space = self.embedding.record.space
        for number, attachment in batch.items():
            # It may have been erased while the model ran.
            if draft.node(number).body is not None:
                draft.attach_vectors(space.number, number, in_type_of(space, attachment))


def _batches(reader: Reader, end: int, until: int) -> Iterator[tuple[tuple[list[int], int], list[str]]]:
    while end < until:
        texts: dict[int, str] = {}
        stop, characters = min(until, end + _BATCH_NODES), 0
        while end < stop and characters < _BATCH_CHARACTERS:
            stored = reader.node(end)
            if stored.body is not None and stored.entry.kind in MEMORIES and (text := stored.content().text):
                texts[end] = text
                characters += len(text)
            end += 1
        yield (list(texts), end), list(texts.values())


def _delete_spare(ledger: Ledger, progress: OnProgress) -> None:
    def delete(draft: Draft) -> None:
        if (spare := read_spare(draft)) is not None:
            draft.drop_vectors(spare.embedder.generation)
            write_spare(draft, None)

    progress("deleting", 0, 1)
    ledger.maintain(delete)
    progress("deleting", 1, 1)
