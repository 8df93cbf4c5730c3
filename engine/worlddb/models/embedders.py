"""The one interface through which text becomes vectors, whatever the caller named as the model."""

import os
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from worlddb.models.files import DEFAULT_MODEL, MULTILINGUAL_MODEL, MULTILINGUAL_PIN, Pin, locate
from worlddb.models.objects import ObjectEmbedder
from worlddb.models.onnx import OnnxEmbedder
from worlddb.models.torch_models import PREFIX, TorchEmbedder

__all__ = ["DEFAULT_MODEL", "Embedder", "make_embedder", "pin_of", "pinned"]


class Embedder(Protocol):
    """Safe to share between threads. Each method raises `Unavailable` when the model cannot be used."""

    @property
    def name(self) -> str:
        """What the store records, and compares when it is opened."""

    @property
    def source(self) -> Literal["hub", "folder", "object"]: ...

    def dimensions(self) -> int | None:
        """Return the length of a vector, or None while only running the model could tell."""

    def digest(self) -> str | None:
        """Return the BLAKE3 of the weights, fetching them if need be, or None for an object."""

    def reads_whole(self, passage: str) -> bool:
        """Whether it is within the model's limit, so far as that is known."""

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit row for each text that is to be stored."""

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit row for each text that is searched for."""


def make_embedder(spec: object, device: str = "auto") -> Embedder:
    """Return the embedder for a preset, a hub name, a folder or an object, without loading or fetching anything."""
    if isinstance(spec, OnnxEmbedder | ObjectEmbedder | TorchEmbedder):
        return spec
    if isinstance(spec, str) and spec.startswith(PREFIX):
        return TorchEmbedder(spec, device)
    if not isinstance(spec, str | os.PathLike):
        return ObjectEmbedder(spec)
    if spec == "multilingual" and not os.path.isdir(spec):  # noqa: PTH112 (never raises)
        return OnnxEmbedder(MULTILINGUAL_MODEL, "hub", MULTILINGUAL_PIN)
    return OnnxEmbedder(*locate(spec, "embedder"))


def pin_of(model: Embedder) -> Pin:
    """What a store must record to find this model again. It fetches the files if need be."""
    return model.pin() if isinstance(model, OnnxEmbedder | TorchEmbedder) else Pin(model.digest())


def pinned(model: Embedder, pin: Pin) -> Embedder:
    """The same model as it was when `pin` was taken, if that can still be had. Its digest tells."""
    return model.pinned(pin) if pin.digest and isinstance(model, OnnxEmbedder | TorchEmbedder) else model
