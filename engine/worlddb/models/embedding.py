"""Binds a store to its one embedder, so that vectors of two models are never compared."""

from collections.abc import Sequence
from enum import Enum
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from worlddb.models.batching import Batcher
from worlddb.models.embedders import DEFAULT_MODEL, Embedder, make_embedder, pin_of, pinned
from worlddb.models.files import Pin
from worlddb_ledger import (
    Draft,
    Dtype,
    EmbedderRecord,
    InvalidInput,
    Reader,
    SpaceRecord,
    Unavailable,
    read_embedder,
    sharing_gil,
    slices,
    usable_cores,
    write_embedder,
)

# A model's vectors have length 1, so rounding them moves a cosine by less than 0.0005.
EMBEDDED_DTYPE: Dtype = "float16"

# A larger call would hold up the others in its batch.
_GATHERED_TEXTS, _GATHERED_CHARACTERS = 16, 1024
# A model that serves one call at a time is given a server's large call in parts of this many.
_PART_TEXTS = 256


class Default(Enum):
    """Stands for the store's own embedder, or the default model in a new store."""

    DEFAULT = "DEFAULT"

    def __repr__(self) -> str:
        return self.value


class Embedding:
    """One generation's model. Give `record` for a generation that is not yet the store's."""

    def __init__(
        self, reader: Reader, chosen: Embedder | Default | None, device: str, record: EmbedderRecord | None = None
    ) -> None:
        # Set once the store has gone on to another generation.
        self.is_replaced = False
        self._reader, self._device = reader, device
        self._chosen = chosen
        self.batchers: dict[bool, Batcher[Sequence[str], NDArray[np.float32]]] = {}
        # Of the model as it was found here, once that has been checked against the record.
        self._pin: Pin | None = None
        self._model = make_embedder(DEFAULT_MODEL) if isinstance(chosen, Default) else chosen
        self.record = EmbedderRecord(self._model.name, self._model.source) if self._model else EmbedderRecord()
        self._stored = record
        if record is not None:
            self.record = record
        elif (stored := read_embedder(reader)) is not None:
            self._take(stored)

    @property
    def has_model(self) -> bool:
        return self.record.name is not None

    def refresh(self) -> None:
        """Read the store's record, which its first commit writes and its first vectors complete."""
        if self._stored is not None and self._stored.dimensions is not None:
            return
        stored = read_embedder(self._reader)
        if stored is not None and stored != self._stored and stored.generation == self.record.generation:
            self._take(stored)

    def supply(self, model: Embedder) -> None:
        """Take the store's own object, if it was not passed to `open`."""
        self._model = self._model or model

    def gather(self) -> None:
        """From now on, the small calls of threads that arrive together reach the model as one."""
        self.batchers = {
            are_queries: Batcher(partial(self._embed_all, are_queries), usable_cores()) for are_queries in (False, True)
        }

    def passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(False, texts)

    def queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(True, texts)

    def check_dimensions(self, dimensions: int, record: EmbedderRecord | None = None) -> None:
        expected = (record or self.record).dimensions or (self._model and self._model.dimensions())
        if expected and dimensions != expected:
            raise InvalidInput(
                f"The vector has {dimensions} dimensions, and this store's have {expected}. Use the same model for "
                "all of them, or put these in a named space. A new store opened with embedder=None takes vectors of "
                "any one size."
            )

    def enter(self, draft: Draft, dimensions: int | None, dtype: Dtype = EMBEDDED_DTYPE) -> SpaceRecord:
        """Record the embedder with the commit that first needs it. The first vectors settle the space's `dtype`."""
        settled = self._stored if self._stored is not None and self._stored.dimensions else None
        found = settled or read_embedder(draft)
        record = found or self.record
        if dimensions is not None:
            self.check_dimensions(dimensions, record)
            if record.dimensions is None:
                record = replace(record, dimensions=dimensions, dtype=record.dtype or dtype)
            if (pin := self._pin) and record.digest in (None, pin.digest) and record.revision is None:
                record = replace(record, **pin._asdict())
        if record != found and record != read_embedder(draft):
            write_embedder(draft, record)
        return record.space

    def _take(self, stored: EmbedderRecord) -> None:
        model, pin = self._model, self._pin
        if isinstance(self._chosen, Default) and stored.name != self.record.name:
            model = make_embedder(stored.name, self._device) if stored.source in ("hub", "folder") else None
            pin = None
        if model and (pin is None or stored.digest not in (None, pin.digest)):
            model, pin = pinned(model, Pin(stored.digest, stored.revision, stored.files)), None
        if not isinstance(self._chosen, Default):
            _check_same(stored, self._chosen and model)
        self._model, self._pin = model, pin
        self.record = self._stored = stored

    def model(self) -> Embedder:
        if self._model is None:
            raise Unavailable(f"This store embeds with the object {self.record.name}. Pass it to open as embedder=.")
        if self._pin is None:
            pin = pin_of(self._model)
            if self.record.digest not in (None, pin.digest):
                raise Unavailable(
                    f"The weights of {self._model.name} are not those that this store was written with. "
                    "Pass a folder that holds the earlier ones as embedder=, or call db.reembed with these."
                )
            self._pin = pin
        return self._model

    def _embed(self, are_queries: bool, texts: Sequence[str]) -> NDArray[np.float32]:
        if self.batchers and len(texts) <= _GATHERED_TEXTS and sum(map(len, texts)) <= _GATHERED_CHARACTERS:
            return self.batchers[are_queries](texts)
        if not self.batchers or len(texts) <= _PART_TEXTS:
            return self._embed_all(are_queries, [texts])[0]
        parts = sharing_gil(slices(texts, _PART_TEXTS), 1)
        return np.concatenate([self._embed_all(are_queries, [part])[0] for part in parts])

    def _embed_all(self, are_queries: bool, calls: list[Sequence[str]]) -> list[NDArray[np.float32]]:
        embed = self.model().embed_queries if are_queries else self.model().embed_passages
        vectors = embed([text for texts in calls for text in texts])
        self.check_dimensions(vectors.shape[1])
        return [vectors] if len(calls) == 1 else np.split(vectors, np.cumsum([len(texts) for texts in calls[:-1]]))


def record_of(model: Embedder, dimensions: int, generation: int, dtype: Dtype) -> EmbedderRecord:
    pin = pin_of(model)
    return EmbedderRecord(
        model.name, model.source, dimensions=dimensions, generation=generation, dtype=dtype, **pin._asdict()
    )


def _check_same(stored: EmbedderRecord, chosen: Embedder | None) -> None:
    if chosen is None:
        same = stored.name is None
    elif stored.name == chosen.name:
        same = stored.dimensions is None or chosen.dimensions() in (None, stored.dimensions)
    else:
        # A folder may hold a copy of the model, as on a robot with no network.
        same = chosen.source == "folder" and stored.digest is not None and stored.digest == chosen.digest()
    if not same:
        size = f" ({stored.dimensions} dimensions)" if stored.dimensions else ""
        raise InvalidInput(
            f"This store was written with the embedder {stored.name}{size}, and cannot be opened with another "
            f"({chosen and chosen.name}). Leave embedder out to use the store's own. "
            "To change models, open it that way and call db.reembed(embedder)."
        )
