"""The one interface through which text becomes vectors, whatever the caller named as the model."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from worlddb.models.files import DEFAULT_MODEL
from worlddb.models.objects import ObjectEmbedder
from worlddb.models.onnx import OnnxEmbedder
from worlddb_ledger.errors import InvalidInput

__all__ = ["DEFAULT_MODEL", "Embedder", "make_embedder"]

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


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

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit row for each text that is to be stored."""

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit row for each text that is searched for."""


def make_embedder(spec: object) -> Embedder:
    """Return the embedder for a hub name, a folder or an object, without loading or fetching anything.

    A string is a hub name when it has the form `owner/model` and no such folder exists.
    """
    if isinstance(spec, OnnxEmbedder | ObjectEmbedder):
        return spec
    if not isinstance(spec, str | os.PathLike):
        return ObjectEmbedder(spec)
    name = os.fsdecode(spec)
    if not name.strip() or "\0" in name:
        raise InvalidInput(f"embedder {name!r} names no model. Pass a hub name, a folder, an object or None.")
    if isinstance(spec, str) and _HUB_NAME.fullmatch(name) and not os.path.isdir(name):  # noqa: PTH112 (never raises)
        return OnnxEmbedder(name, "hub")
    return OnnxEmbedder(str(Path(os.path.realpath(os.path.expanduser(name)))), "folder")  # noqa: PTH111 (never raises)
