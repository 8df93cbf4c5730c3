"""Runs any sentence-transformers model, named "torch:NAME" or "torch:FOLDER", on a GPU where there is one."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from worlddb.inputs.values import clean_text
from worlddb.models import hub
from worlddb.models.files import UNPINNED, Pin, locate, unstated_prompts
from worlddb.models.objects import unit_rows, within_limit
from worlddb.models.runtime import loading, running

PREFIX = "torch:"

_log = logging.getLogger("worlddb")

_REMEDY = "Check the name, and that the extra is installed: pip install 'worlddb[torch]'."


class _TorchModel:
    """Loaded when it is first needed. A failure is not remembered, so the next call tries again."""

    def __init__(self, spec: str, argument: str, device: str, kind: str) -> None:
        self._location, self.source = locate(spec.removeprefix(PREFIX), argument)
        self.name = PREFIX + self._location
        self._device, self._kind = device, kind
        self._model: Any = None
        self._revision: str | None = None
        # Its tokenizer keeps state between the steps of a call.
        self._lock = threading.Lock()

    def _loaded(self) -> Any:
        if self._model is None:
            with loading(self.name, _REMEDY):
                if self._model is None:
                    self._model = self._load()
        return self._model

    def _load(self) -> Any:
        if self.source == "folder" and not os.path.isdir(self._location):  # noqa: PTH112 (never raises)
            raise FileNotFoundError("there is no such folder, and a hub name has the form owner/model")
        hub.disable_telemetry()
        import sentence_transformers

        # It moves to the GPU with its first call, where running out of memory is handled.
        load = partial(
            getattr(sentence_transformers, self._kind), self._location, device="cpu", trust_remote_code=False
        )
        if self._revision is not None:
            # The hub may have dropped it. The digest then tells whether the main branch will do.
            with suppress(OSError, ValueError):
                return load(revision=self._revision)
        model = load()
        config = hub.cached(self._location, None, "config.json") if self.source == "hub" else None
        self._revision = config.parent.name if config else None
        return model

    def _run(self, call: Callable[..., Any]) -> Any:
        """`call` takes the model, and the keywords that every one of its methods does."""
        self._loaded()
        import torch

        with self._lock, running(self.name):
            model = self._model
            if self._device != "cpu" and torch.cuda.is_available():
                try:
                    return call(model.to("cuda"), show_progress_bar=False)
                except torch.OutOfMemoryError as error:
                    _log.warning("The GPU ran out of memory, so the CPU ran %s for this call. %s", self.name, error)
                    is_broken = False
                except RuntimeError as error:
                    # Such as a build of torch with no kernels for this card.
                    _log.warning("The GPU failed, so the CPU runs %s from now on: %s", self.name, error)
                    is_broken = True
                if is_broken:
                    # After most CUDA errors the weights cannot be copied back.
                    self._device, model = "cpu", self._load()
                    self._model = model
                else:
                    model.to("cpu")
                    torch.cuda.empty_cache()
            return call(model, show_progress_bar=False)


class TorchEmbedder(_TorchModel):
    def __init__(self, spec: str, device: str, pin: Pin = UNPINNED) -> None:
        super().__init__(spec, "embedder", device, "SentenceTransformer")
        self._dimensions: int | None = None
        self._revision = pin.revision if self.source == "hub" else None

    def pinned(self, pin: Pin) -> "TorchEmbedder":
        return TorchEmbedder(self.name, self._device, pin)

    def pin(self) -> Pin:
        return Pin(self.digest(), self._revision)

    def dimensions(self) -> int | None:
        return self._dimensions

    def digest(self) -> str:
        """Of the weights as loaded, so that it is the same for every format of file."""
        weights, digest = self._loaded().state_dict(), blake3()
        with self._lock:
            for name in sorted(weights, key=lambda name: name.split(".")[2:]):
                digest.update(weights[name].float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def reads_whole(self, passage: str) -> bool:
        model = self._loaded()
        with self._lock, running(self.name):
            return within_limit(model, passage)

    def embed_passages(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, "encode_document", "passage")

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(texts, "encode_query", "query")

    def _embed(self, texts: Sequence[str], method: str, role: str) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self._dimensions or 0), np.float32)
        prompt = None if any(self._loaded().prompts.values()) else unstated_prompts(self._location).get(role)
        cleaned = list(map(clean_text, texts))
        output = self._run(lambda model, **keywords: getattr(model, method)(cleaned, prompt=prompt, **keywords))
        vectors = unit_rows(output, self.name)
        self._dimensions = vectors.shape[1]
        return vectors


class TorchCrossEncoder(_TorchModel):
    def __init__(self, spec: str, device: str) -> None:
        super().__init__(spec, "reranker", device, "CrossEncoder")

    def __call__(self, question: str, passages: list[str]) -> Any:
        """Return log-odds, which the model's own activation might turn into probabilities."""
        pairs = [(clean_text(question), clean_text(passage)) for passage in passages]
        return self._run(lambda model, **keywords: model.predict(pairs, activation_fn=lambda raw: raw, **keywords))
